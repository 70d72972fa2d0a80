"""The step from the mass that leaves each state to the mass that enters the next, over possible transitions only.

Most states have one or two ways in, and are served by that many gathers. The few hubs with more
are summed first, and then count as one more source.
"""

from dataclasses import dataclass
from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array

from hsmm_jax.kernels.semirings import LOGARITHMIC, Semiring

Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Routes:
    """-1 stands for no source."""

    sources: np.ndarray  # [way, state], where the hubs follow the states
    hubs: np.ndarray  # [hub]
    hub_sources: np.ndarray  # [way, hub]

    def weights(self, ring: Semiring, transitions: Array) -> tuple[Array, Array]:
        """From [from, to, subject]."""
        states = len(transitions)

        def of(sources: np.ndarray, targets: np.ndarray) -> Array:
            found = jnp.where(sources[..., None] >= states, ring.one, transitions[sources.clip(0, states - 1), targets])
            return jnp.where(sources[..., None] < 0, ring.zero, found)

        return of(self.sources, np.arange(states)), of(self.hub_sources, self.hubs)

    def follow(self, ring: Semiring, weights: tuple[Array, Array], leaving: Array) -> Array:
        def gather(weights: Array, sources: np.ndarray, mass: Array) -> Array:
            return ring.sum(ring.times(weight, mass[own.clip(0)]) for weight, own in zip(weights, sources, strict=True))

        if len(self.hubs):
            leaving = jnp.concatenate([leaving, gather(weights[1], self.hub_sources, leaving)])
        return gather(weights[0], self.sources, leaving)


class EveryRoute:
    def weights(self, ring: Semiring, transitions: Array) -> tuple[Array, ...]:
        return (transitions,)

    def follow(self, ring: Semiring, weights: tuple[Array, ...], leaving: Array) -> Array:
        if ring is LOGARITHMIC:
            return ring.total(ring.times(weights[0], leaving[:, None]))
        return ring.sum(map(ring.times, weights[0], leaving))


_EVERY = EveryRoute()


@cache
def routes_for(pairs: Pairs | None, states: int, backward: bool) -> Routes | EveryRoute:
    if pairs is None or states <= 24:  # Among few states, plain products are quicker than gathers.
        return _EVERY
    ways = [[pair[backward] for pair in pairs if pair[not backward] == state] for state in range(states)]
    degrees = np.array([len(own) for own in ways])
    most = min(range(1, degrees.max() + 1), key=lambda most: most * states + (degrees > most).sum() * degrees.max())
    hubs = np.flatnonzero(degrees > most)

    def table(lists: list[list[int]], width: int) -> np.ndarray:
        return np.array([[*own, *[-1] * (width - len(own))] for own in lists], int).reshape(-1, width).T

    direct = [[states + int(hubs.searchsorted(state))] if state in hubs else own for state, own in enumerate(ways)]
    return Routes(table(direct, most), hubs, table([ways[hub] for hub in hubs], degrees.max()))


def sparse_pairs(possible: np.ndarray) -> Pairs | None:
    """For `Chain.routes`, if few enough of the transitions, [from, to], are possible for that to pay."""
    return (
        tuple((source, target) for source, target in np.argwhere(possible).tolist()) if possible.mean() < 0.2 else None
    )
