"""What is known of the states from the rows so far.

Each row's posterior is replaced by its Gaussian approximation before the next is read, so no later
value can leak into a forecast. With only Gaussian outcomes this is the Kalman filter.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mrss_jax.kernels.algebra import apply, sandwich
from mrss_jax.kernels.laplace import laplace_posterior
from mrss_jax.kernels.outcomes import Outcomes
from mrss_jax.kernels.system import System


class Belief(NamedTuple):
    mode: Array  # [row, state, subject]
    covariance: Array  # [row, state, state, subject]


def filter_states(system: System, outcomes: Outcomes) -> tuple[Belief, Belief]:
    """Before and after each row's values are read."""

    def step(belief: Belief, row: tuple[System, Array, Array | None]) -> tuple[Belief, tuple[Belief, Belief]]:
        now, values, sizes = row
        before = Belief(
            apply(now.transition, belief.mode) + now.drift, sandwich(now.transition, belief.covariance) + now.noise
        )
        alone = now._replace(transition=jnp.zeros_like(now.transition), drift=before.mode, noise=before.covariance)
        alone, values, sizes = jax.tree.map(lambda part: part[None], (alone, values, sizes))
        posterior = laplace_posterior(alone, Outcomes(outcomes.families, values, outcomes.constant, sizes))
        after = Belief(posterior.mode[0], posterior.covariance[0])
        return after, (before, after)

    start = Belief(jnp.zeros_like(system.drift[0]), jnp.zeros_like(system.noise[0]))
    return lax.scan(step, start, (system, outcomes.values, outcomes.sizes))[1]
