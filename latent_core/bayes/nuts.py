"""NumPyro's NUTS, with the chains on all cores and in short stretches, so that they can be watched and extended."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from numpyro.infer import NUTS

from latent_core.bayes.target import Target
from latent_core.compute import map_batches

STRETCH = 25  # iterations


class Chains:
    """They start from draws of the normal approximation, and are warm once this is built."""

    def __init__(
        self, target: Target, count: int, warmup: int, acceptance: float, seed: int, tick: Callable[[int], Any]
    ) -> None:
        self._target, self._tick = target, tick
        self._settings = acceptance, -(-warmup // STRETCH) * STRETCH
        rng, self._states = np.random.default_rng(seed), []
        for key in rng.integers(2**32, size=(count, 2), dtype=np.uint32):
            candidates = (target.evaluate(size * rng.normal(size=len(target.origin)))[0] for size in (1, 0.5, 0.1, 0))
            point = next(own for own in candidates if np.isfinite(own.value))
            state = _first_state(key, point.position, *self._settings)
            self._states.append(state._replace(potential_energy=np.float64(-point.value), z_grad=-point.gradient))
        self.advance(warmup)

    def advance(self, count: int) -> dict[str, np.ndarray]:
        """Each draw's `position`, and its statistics under ArviZ's names, as [chain, draw, ...]."""
        stretches = []
        for _ in range(-(-count // STRETCH)):
            found = map_batches(
                lambda state: jax.device_get(_advance(self._target, state, *self._settings)), self._states
            )
            self._states = [state for state, _ in found]
            stretches.append(jax.tree.map(lambda *chains: np.stack(chains), *(draws for _, draws in found)))
            self._tick(STRETCH)
        return jax.tree.map(lambda *parts: np.concatenate(parts, 1)[:, :count], *stretches)


def _kernel(potential: Callable[[Array], Array], acceptance: Array) -> NUTS:
    """The Hessian's mass matrix is in the target's axes. Warm-up only rescales those."""
    return NUTS(potential_fn=potential, step_size=0.5, target_accept_prob=acceptance)


@partial(jax.jit, static_argnums=3)
def _first_state(key: Array, position: Array, acceptance: Array, warmup: int) -> Any:
    return _kernel(lambda at: at @ at, acceptance).init(key, warmup, position, (), {})


@partial(jax.jit, static_argnums=3)
def _advance(target: Target, state: Any, acceptance: Array, warmup: int) -> tuple[Any, dict[str, Array]]:
    kernel = _kernel(lambda position: -target.log_density(position)[0], acceptance)
    kernel.init(state.rng_key, warmup, state.z, (), {})  # This only sets the kernel up; the compiler drops its work.

    def step(state: Any, _: None) -> tuple[Any, dict[str, Array]]:
        state = kernel.sample(state, (), {})
        return state, {
            "position": state.z,
            "lp": -state.potential_energy,
            "energy": state.energy,
            "diverging": state.diverging,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
        }

    return lax.scan(step, state, length=STRETCH)
