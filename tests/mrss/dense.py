"""The truth for one subject, by dense algebra on all of their states at once."""

import numpy as np
from scipy import linalg, optimize, special, stats


def prior(transition, drift, noise):
    """The mean and a square root of the covariance of the stacked states, from each row's move."""
    rows, states = drift.shape
    steps = np.eye(rows * states)
    for row in range(1, rows):
        steps[row * states : (row + 1) * states, (row - 1) * states : row * states] = -transition[row]
    variances, axes = np.linalg.eigh(linalg.block_diag(*noise))
    root = axes * np.sqrt(variances.clip(0))
    return np.linalg.solve(steps, drift.ravel()), np.linalg.solve(steps, root)


def log_density(families, values, signals, variances):
    """Each cell's log density, slope and curvature."""
    chance, rate = special.expit(signals), np.exp(signals.clip(max=300))
    laws = {
        "gaussian": (
            stats.norm.logpdf(values, signals, np.sqrt(variances)),
            (values - signals) / variances,
            1 / variances,
        ),
        "bernoulli": (special.log_expit((2 * values - 1) * signals), values - chance, chance * (1 - chance)),
        "poisson": (stats.poisson.logpmf(values, rate), values - rate, rate),
    }
    return [np.select([families == name for name in laws], [law[k] for law in laws.values()]) for k in range(3)]


def laplace(system, families, values):
    """The Laplace log-likelihood, mode and covariance, found over the standardised disturbances."""
    mean, root = prior(system.transition, system.drift, system.noise)
    seen = ~np.isnan(values.ravel())
    loadings = linalg.block_diag(*system.loadings)[seen]
    base, design = loadings @ mean + system.offsets.ravel()[seen], loadings @ root
    cells = np.tile(families, len(values))[seen], values.ravel()[seen]

    def terms(shocks):
        density, slope, curvature = log_density(*cells, base + design @ shocks, system.variances.ravel()[seen])
        hessian = np.eye(len(shocks)) + design.T * curvature @ design
        return shocks @ shocks / 2 - density.sum(), shocks - design.T @ slope, hessian

    shocks = optimize.minimize(
        lambda at: terms(at)[:2], np.zeros(len(mean)), jac=True, hess=lambda at: terms(at)[2], method="trust-exact"
    ).x
    for _ in range(2):
        shocks -= np.linalg.solve(terms(shocks)[2], terms(shocks)[1])
    cost, _, hessian = terms(shocks)
    mode = (mean + root @ shocks).reshape(system.drift.shape)
    return -cost - np.linalg.slogdet(hessian)[1] / 2, mode, root @ np.linalg.solve(hessian, root.T)


def grid_likelihood(values, intercept, persistence, noise, initial_variance):
    """Of binary values as [subject, time], by the forward algorithm on a fine grid of one state."""
    points, total = np.linspace(-24, 24, 321), 0.0
    moves = special.softmax(-((points - persistence * points[:, None]) ** 2) / (2 * noise), 1)
    belief = special.softmax(-(points**2) / (2 * initial_variance + 1e-12))
    for row in values.T:
        belief = belief * special.expit((2 * row[:, None] - 1) * (intercept + points))
        total, belief = total + np.log(belief.sum(1)), belief / belief.sum(1, keepdims=True) @ moves
    return total
