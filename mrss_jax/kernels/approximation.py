"""The Gaussian model that stands in for the true one, and the states' posterior under it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from mrss_jax.kernels.diffuse import Direction, at_best_drift, flat_directions, log_volume, widened
from mrss_jax.kernels.kalman import (
    Covariances,
    Filtered,
    Means,
    kalman_filter,
    log_evidence,
    smooth_covariances,
    smooth_means,
)
from mrss_jax.kernels.outcomes import Local, Outcomes
from mrss_jax.kernels.system import System


class Belief(NamedTuple):
    """A Gaussian law for each row's states. It is NaN for a subject whose mode was not found."""

    mean: Array  # [row, state, subject]
    covariance: Array  # [row, state, state, subject]
    unknown: Array | None = None  # [row, direction, state, subject]: where a diffuse start has left it flat


class Approximation(NamedTuple):
    local: Local
    filtered: Filtered
    means: Means
    flat: list[Direction]
    log_volume: Array

    @classmethod
    def of(cls, system: System, local: Local) -> "Approximation":
        filtered, flat = kalman_filter(system, local.readings), flat_directions(system, local.readings)
        proper = smooth_means(system, filtered)
        return cls(local, filtered, at_best_drift(proper, flat), flat, log_volume(proper, flat))

    def log_likelihood(self, outcomes: Outcomes) -> Array:
        terms = self.local.log_density + log_evidence(self.local.readings, self.filtered.updates)
        return terms.sum((0, 1)) + outcomes.constant + self.log_volume

    def covariances(self, system: System) -> Covariances:
        return widened(smooth_covariances(system, self.filtered), self.flat)

    def belief(self, system: System) -> Belief:
        unknown = jnp.stack([direction.unknown for direction in self.flat], 1) if self.flat else None
        return Belief(self.means.states, self.covariances(system).states, unknown)
