"""The posterior mode of the states, and the Laplace likelihood with its exact gradient.

A Newton step is one smoother pass over the readings that match each outcome's slope and curvature.
The likelihood is that of those readings at the mode. With only Gaussian outcomes it is exact.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from latent_core.compute import add_up, require_float64
from mrss_jax.kernels.algebra import outer, product
from mrss_jax.kernels.approximation import Approximation
from mrss_jax.kernels.diffuse import at_best_drift
from mrss_jax.kernels.kalman import Readings, kalman_filter, smooth_means
from mrss_jax.kernels.outcomes import Outcomes
from mrss_jax.kernels.system import System

# The search ends after a step of this size in the signals, which leaves an error of its square.
TOLERANCE = 1e-5
# For a value and a gradient: the last Newton step squares this, and the likelihood's own correction squares it again.
ROUGH_TOLERANCE = 3e-3
MOST_STEPS = 300


class Posterior(NamedTuple):
    """The Gaussian approximation at the mode. It is NaN for a subject whose mode was not found."""

    log_likelihood: Array  # [subject]
    mode: Array  # [row, state, subject]
    covariance: Array  # [row, state, state, subject]
    signals: Array  # [row, outcome, subject], at the mode


class Scored(NamedTuple):
    log_likelihood: Array  # [subject]
    score: System  # its slope in each of the system's entries
    signals: Array  # [row, outcome, subject], one step nearer the mode
    signal_variance: Array  # [row, outcome, subject]


def _expanded(system: System, outcomes: Outcomes, signals: Array) -> Approximation:
    return Approximation.of(system, outcomes.expand(system, signals))


def find_mode(system: System, outcomes: Outcomes, start: Array | None = None, tolerance: float = TOLERANCE) -> Array:
    """The signals at the mode, by damped Newton steps; NaN for a subject whose search fails.

    Along a step, no curvature grows by more than exp(rise). Shortening the step to log(1 + rise) / rise
    of its length is then sure to raise the posterior (Bach 2010), so no line search is needed.
    """
    system, outcomes, start = lax.stop_gradient((system, outcomes, start))
    guess, approximated = outcomes.guess(system), outcomes.approximated()
    if outcomes.all_gaussian:
        return guess
    tolerance = max(tolerance, 10 * float(jnp.finfo(guess.dtype).eps) ** 0.5)  # for float32
    is_log_concave = np.array([family.is_log_concave for family in outcomes.families])[:, None]

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        signals, _, count = carry
        local, _, means, *_ = _expanded(system, outcomes, signals)
        move = jnp.where(approximated, means.signals - local.readings.centre, 0.0)
        rise = jnp.where(is_log_concave, move * local.growth, abs(move)).max((0, 1))
        return (signals + move * jnp.where(rise > 1, jnp.log1p(rise) / rise, 1.0), abs(move).max((0, 1)), count + 1)

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return (carry[1] > tolerance).any() & (carry[2] < MOST_STEPS)

    start = guess if start is None else jnp.where(jnp.isfinite(start), start, guess)
    signals, size, _ = lax.while_loop(unfinished, step, (start, jnp.full(start.shape[-1], jnp.inf), jnp.array(0)))
    return jnp.where(size <= tolerance, signals, jnp.nan)


def laplace_posterior(system: System, outcomes: Outcomes, start: Array | None = None) -> Posterior:
    """The states given all of a subject's rows. `start` gives signals from which to search."""
    require_float64()
    approximation = _expanded(system, outcomes, differentiable_mode(system, outcomes, start))
    means, covariance = approximation.means, approximation.covariances(system).states
    return Posterior(approximation.log_likelihood(outcomes), means.states, covariance, means.signals + system.offsets)


def differentiable_mode(system: System, outcomes: Outcomes, start: Array | None = None) -> Array:
    """`find_mode`, and one more Newton step: from the mode, that has the mode's own first derivative."""
    signals = find_mode(system, outcomes, start)
    if outcomes.all_gaussian:
        return signals
    return _expanded(system, outcomes, signals).means.signals + system.offsets


@partial(jax.custom_jvp, nondiff_argnums=(0,))
@partial(jax.jit, static_argnums=0)
def _likelihood(twice: bool, system: System, outcomes: Outcomes, start: Array | None) -> Array:
    return _expanded(system, outcomes, find_mode(system, outcomes, start)).log_likelihood(outcomes)


@_likelihood.defjvp
@partial(jax.jit, static_argnums=0)
def _(twice: bool, inputs: tuple[System, Outcomes, Array | None], tangents: tuple[System, ...]) -> tuple[Array, Array]:
    signals = differentiable_mode(*inputs) if twice else find_mode(*inputs, ROUGH_TOLERANCE)
    loglik, score, *_ = likelihood_and_score(*inputs[:2], signals)
    changes = tangents[0]._replace(diffuse=None)
    terms = jax.tree.map(
        lambda slope, change: (slope * change).reshape(-1, len(loglik)).sum(0), score._replace(diffuse=None), changes
    )
    return loglik, add_up(jax.tree.leaves(terms))


def laplace_likelihood(system: System, outcomes: Outcomes, start: Array | None = None, *, twice: bool = True) -> Array:
    """Each subject's Laplace log-likelihood; NaN if the mode was not found.

    It is `twice` differentiable in `system`. Without that the gradient is quicker, and a Hessian would be wrong.
    """
    require_float64()
    return _likelihood(twice, system, outcomes, start)


def likelihood_and_score(system: System, outcomes: Outcomes, signals: Array) -> Scored:
    """The likelihood and its gradient, from signals near the mode.

    The gradient is built from the smoothers' output, so reverse mode never has to enter a scan.
    """
    approximation = _expanded(system, outcomes, signals)
    (readings, _, growth), filtered, means, flat, _ = approximation
    spread = approximation.covariances(system)

    # Parameters move the mode, and with it each curvature in the log determinant. `push` is the
    # likelihood's slope in the signals by that route, and `shift` is how the means respond to it.
    push = -readings.weight * growth * spread.signals / 2
    if outcomes.all_gaussian:
        shift = jax.tree.map(jnp.zeros_like, means)
    else:
        pushed = Readings(jnp.zeros_like(push), push, readings.weight, readings.variance)
        shift = smooth_means(system, kalman_filter(system._replace(drift=jnp.zeros_like(system.drift)), pushed))
        shift = at_best_drift(shift, flat)
    pulls, residuals = means.pulls + shift.pulls, means.residuals + shift.residuals
    is_gaussian = ~jnp.isnan(outcomes.values) & ~outcomes.approximated()

    by_shape: Array | float = 0.0
    if outcomes.has_shapes:  # A shape changes the density itself, the mode through its slope, and the curvature.
        change = jax.jvp(
            lambda shapes: outcomes.expand(system._replace(variances=shapes), signals),
            (system.variances,),
            (jnp.ones_like(system.variances),),
        )[1]
        left = means.signals - readings.centre + shift.signals
        by_shape = change.log_density + left * change.readings.slope - spread.signals * change.readings.weight / 2

    proper_pulls = spread.pulls + sum(outer(own.response.pulls, own.response.pulls) for own in flat)
    score = System(
        transition=outer(pulls, _before(means.states))
        + outer(means.pulls, _before(shift.states))
        + sum(outer(own.response.pulls, _before(own.response.states)) for own in flat)
        - product(proper_pulls, product(system.transition, _before(filtered.covariance))),
        drift=pulls,
        noise=(outer(pulls, means.pulls) + outer(means.pulls, shift.pulls) - spread.pulls) / 2,
        loadings=outer(residuals, means.states) + outer(means.residuals, shift.states) - spread.leverage,
        offsets=residuals,
        variances=jnp.where(
            is_gaussian, ((residuals + shift.residuals) * means.residuals - spread.residuals) / 2, by_shape
        ),
        diffuse=jax.tree.map(jnp.zeros_like, system.diffuse),
    )
    # The last term is the first-order effect of the distance that is left to the mode.
    loglik = approximation.log_likelihood(outcomes) + (push * (means.signals - readings.centre)).sum((0, 1))
    return Scored(loglik, score, means.signals + system.offsets, spread.signals)


def _before(rows: Array) -> Array:
    return jnp.pad(rows[:-1], [(1, 0)] + [(0, 0)] * (rows.ndim - 1))
