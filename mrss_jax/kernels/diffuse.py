"""The exact diffuse start (de Jong 1991): a flat prior on some directions of the first row's drift.

Smoothed means are linear in that drift, and the log-likelihood is quadratic in it. So one more smoother
pass for each direction is enough to integrate it out of the results of a proper start.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from latent_core.compute import add_up
from mrss_jax.kernels.algebra import dot, outer
from mrss_jax.kernels.kalman import Covariances, Means, Readings, kalman_filter, smooth_means
from mrss_jax.kernels.system import System

_ROUNDING = 1e-10  # With this share of its information left, a direction only repeats the earlier ones.


class Direction(NamedTuple):
    """One of the flat directions, made independent of the others given the readings."""

    drift: Array  # [state, subject]: one posterior sd along it, or 0 if the readings say nothing of it
    response: Means  # to that move
    log_sd: Array  # [subject]
    unknown: Array  # [row, state, subject]: its effect on the states if the readings say nothing of it, or else 0


def flat_directions(system: System, readings: Readings) -> list[Direction]:
    if system.diffuse is None:
        return []
    silent = readings._replace(centre=jnp.zeros_like(readings.centre), slope=jnp.zeros_like(readings.slope))
    drifts = system.diffuse.swapaxes(0, 1)
    responses = lax.map(lambda drift: smooth_means(system, kalman_filter(system._replace(drift=drift), silent)), drifts)

    found: list[Direction] = []
    for index, rows in enumerate(drifts):
        alone = Means._make(part[index] for part in responses)
        drift = rows[0] + sum(other.drift * dot(other.drift, alone.pulls[0]) for other in found)
        response = at_best_drift(alone, found)
        information = -dot(drift, response.pulls[0])
        is_known = information > -_ROUNDING * dot(rows[0], alone.pulls[0])
        log_sd = -jnp.log(jnp.where(is_known, information, 1.0)) / 2
        sd = jnp.where(is_known, jnp.exp(log_sd), 0.0)
        scaled = Means._make(part * sd for part in response)
        found.append(Direction(drift * sd, scaled, log_sd, jnp.where(is_known, 0.0, response.states)))
    return found


def at_best_drift(means: Means, directions: list[Direction]) -> Means:
    for direction in directions:
        distance = dot(direction.drift, means.pulls[0])
        means = jax.tree.map(lambda own, response, by=distance: own + by * response, means, direction.response)
    return means


def log_volume(proper: Means, directions: list[Direction]) -> Array:
    """What integrating adds to the log-likelihood, with Durbin and Koopman's constant."""
    terms = [dot(own.drift, proper.pulls[0]) ** 2 / 2 + own.log_sd for own in directions]
    return add_up([jnp.zeros_like(proper.pulls[0, 0]), *terms])


def widened(proper: Covariances, directions: list[Direction]) -> Covariances:
    for states, signals, residuals, pulls in (direction.response for direction in directions):
        proper = Covariances(
            proper.states + outer(states, states),
            proper.signals + signals**2,
            proper.residuals - residuals**2,
            proper.leverage - outer(residuals, states),
            proper.pulls - outer(pulls, pulls),
        )
    return proper
