"""What is known of the states from the rows so far.

Each row's posterior is replaced by a Gaussian with its moments before the next is read, so no later
value can leak into a forecast. With only Gaussian outcomes this is the Kalman filter.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mrss_jax.kernels.algebra import apply, flip, product, sandwich
from mrss_jax.kernels.approximation import Belief
from mrss_jax.kernels.outcomes import Outcomes
from mrss_jax.kernels.propagation import smooth_states
from mrss_jax.kernels.system import System


def filter_states(system: System, outcomes: Outcomes, leading: Any = None) -> tuple[Belief, Belief, Belief]:
    """Before each row's values are read, after those of the `leading` outcomes (a mask), and after all."""
    everything = jnp.ones((1, len(outcomes.families)), bool)
    masks = everything if leading is None else jnp.concatenate([jnp.asarray(leading)[None], everything])

    def step(belief: Belief, row: tuple[System, Array, Array | None]) -> tuple[Belief, tuple[Belief, Belief, Belief]]:
        now, values, sizes = row
        before = Belief(
            apply(now.transition, belief.mean) + now.drift,
            sandwich(now.transition, belief.covariance) + now.noise,
            None
            if belief.unknown is None or now.diffuse is None
            else product(belief.unknown, flip(now.transition)) + now.diffuse,
        )
        alone = now._replace(
            transition=0 * now.transition, drift=before.mean, noise=before.covariance, diffuse=before.unknown
        )
        alone, values, sizes = jax.tree.map(lambda part: part[None], (alone, values, sizes))

        def read(mask: Array) -> Belief:
            return smooth_states(
                alone, replace(outcomes, values=jnp.where(mask[:, None], values, jnp.nan), sizes=sizes)
            )

        found = lax.map(read, masks)
        partly, after = (jax.tree.map(lambda part, stage=stage: part[stage, 0], found) for stage in (0, -1))
        return after, (before, before if leading is None else partly, after)

    start = jax.tree.map(lambda part: jnp.zeros_like(part[0]), Belief(system.drift, system.noise, system.diffuse))
    return lax.scan(step, start, (system, outcomes.values, outcomes.sizes))[1]
