"""The Kalman filter and smoothers, taking one outcome at a time (Durbin and Koopman, section 6.4).

No matrix is ever inverted, so state noise, initial variances and observation variances may all be 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from latent_core.single_kernel import single_kernel
from mrss_jax.kernels.algebra import apply, dot, flip, outer, product, sandwich
from mrss_jax.kernels.system import System


class Readings(NamedTuple):
    """Gaussian evidence on each signal less its offset, as [row, outcome, subject].

    At a distance x from `centre`, its log density is (slope x - weight x^2 / 2) / variance. So a
    Gaussian outcome has weight 1, a local approximation has variance 1, and an empty cell has weight 0.
    """

    centre: Array
    slope: Array
    weight: Array
    variance: Array


class Updates(NamedTuple):
    """How each reading changed the state, as [row, outcome, ..., subject]."""

    forecast: Array  # the signal's mean before the reading
    spread: Array  # and its variance
    reach: Array  # [state]: and its covariance with the state
    precision: Array  # of the forecast error
    surprise: Array  # the forecast error, times its precision


class Filtered(NamedTuple):
    mean: Array  # [row, state, subject], given the rows so far
    covariance: Array  # [row, state, state, subject]
    updates: Updates


class Means(NamedTuple):
    """Means given all rows."""

    states: Array  # [row, state, subject]
    signals: Array  # [row, outcome, subject], less their offsets
    residuals: Array  # [row, outcome, subject]: the log-likelihood's slope in each offset
    pulls: Array  # [row, state, subject]: its slope in each drift


class Covariances(NamedTuple):
    """Covariances given all rows."""

    states: Array  # [row, state, state, subject]
    signals: Array  # [row, outcome, subject]
    residuals: Array  # [row, outcome, subject]: the sampling variance of `Means.residuals`
    leverage: Array  # [row, outcome, state, subject]: Cov(signal, state), times the reading's precision
    pulls: Array  # [row, state, state, subject]: the sampling variance of `Means.pulls`


@single_kernel
def kalman_filter(system: System, readings: Readings) -> Filtered:
    def read(state: tuple[Array, Array], cell: tuple[Array, Readings]) -> tuple[tuple[Array, Array], Updates]:
        (mean, covariance), (loading, reading) = state, cell
        reach = apply(covariance, loading)
        forecast, spread = dot(loading, mean), dot(loading, reach)
        scale = 1 / (reading.variance + reading.weight * spread)
        precision = reading.weight * scale
        surprise = (reading.slope + reading.weight * (reading.centre - forecast)) * scale
        state = mean + reach * surprise, covariance - precision * outer(reach, reach)
        return state, Updates(forecast, spread, reach, precision, surprise)

    def step(state: tuple[Array, Array], row: tuple[System, Readings]) -> tuple[tuple[Array, Array], Filtered]:
        (mean, covariance), (now, readings) = state, row
        mean, covariance = apply(now.transition, mean) + now.drift, sandwich(now.transition, covariance)
        # Rounding leaves an asymmetry that no reading removes, and that growing states would amplify.
        covariance = (covariance + flip(covariance)) / 2 + now.noise
        state, updates = lax.scan(read, (mean, covariance), (now.loadings, readings))
        return state, Filtered(*state, updates)

    return lax.scan(step, (jnp.zeros_like(system.drift[0]), jnp.zeros_like(system.noise[0])), (system, readings))[1]


def log_evidence(readings: Readings, updates: Updates) -> Array:
    """Each reading's term of the log-likelihood, without a Gaussian's constant."""
    distance, total = updates.forecast - readings.centre, readings.variance + readings.weight * updates.spread
    fit = (2 * readings.slope - readings.weight * distance) * distance + updates.spread * readings.slope**2
    return (fit / total - jnp.log(total)) / 2


@single_kernel
def smooth_means(system: System, filtered: Filtered) -> Means:
    def unread(pull: Array, cell: tuple[Array, Updates]) -> tuple[Array, tuple[Array, ...]]:
        loading, update = cell
        later = dot(update.reach, pull)
        residual = update.surprise - update.precision * later
        return pull + loading * residual, (update.forecast + later + update.spread * residual, residual)

    def step(pull: Array, row: tuple[System, Filtered]) -> tuple[Array, Means]:
        now, filtered = row
        state = filtered.mean + apply(filtered.covariance, pull)
        pull, cells = lax.scan(unread, pull, (now.loadings, filtered.updates), reverse=True)
        return apply(flip(now.transition), pull), Means._make((state, *cells, pull))

    return lax.scan(step, jnp.zeros_like(filtered.mean[0]), (system, filtered), reverse=True)[1]


@single_kernel
def smooth_covariances(system: System, filtered: Filtered) -> Covariances:
    def unread(
        carry: tuple[Array, Array], cell: tuple[Array, Updates]
    ) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
        (pulls, covariance), (loading, (_, spread, reach, precision, _)) = carry, cell
        pulled = apply(pulls, reach)
        later, kept = dot(reach, pulled), 1 - precision * spread
        residual = precision + precision**2 * later
        leverage = precision * (reach - apply(covariance, pulled))
        half = loading * (residual / 2) - precision * pulled
        carry = (pulls + (outer(loading, half) + outer(half, loading)), covariance + precision * outer(reach, reach))
        return carry, (kept * (spread - kept * later), residual, leverage)

    def step(pulls: Array, row: tuple[System, Filtered]) -> tuple[Array, Covariances]:
        now, (_, covariance, updates) = row
        state = covariance - sandwich(covariance, pulls)
        (pulls, _), cells = lax.scan(unread, (pulls, covariance), (now.loadings, updates), reverse=True)
        earlier = product(flip(now.transition), product(pulls, now.transition))
        return (earlier + flip(earlier)) / 2, Covariances._make((state, *cells, pulls))

    return lax.scan(step, jnp.zeros_like(filtered.covariance[0]), (system, filtered), reverse=True)[1]
