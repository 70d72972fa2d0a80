"""The explicit-duration recursion, a block of days at a time, in any semiring.

With emissions b, sojourn pmfs d and transitions A, the mass that enters and leaves state j is

    leaving[t, j]      = sum over u of  entering[t - u + 1, j] d[j, u] b[t - u + 1, j] ... b[t, j]
    entering[t + 1, k] = sum over j of  leaving[t, j] A[j, k]

Run from the last day to the first with A transposed, the same recursion is the backward pass.

Sojourns in progress wait in a queue, indexed by the days that they have left. It is cut into tiles
of one block each, and a state has only as many tiles as its longest sojourn needs. Within a block
only each state's first tile can leave, so the rest of the queue is touched once per block.

Days beyond a subject's last have emission 1. Since every law sums to 1, that is exactly the
right-censoring of the last sojourn. Subjects lie on the last axis throughout.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hsmm_jax.kernels.chain import Chain
from hsmm_jax.kernels.routes import routes_for
from hsmm_jax.kernels.semirings import LOGARITHMIC, Semiring
from latent_core.single_kernel import single_kernel


class Tiles:
    """Where each state's part of the queue lies."""

    def __init__(self, longest: tuple[int, ...], block: int) -> None:
        counts = np.maximum(-(-(np.array(longest) - 1) // block), 1)
        self.first = np.cumsum(counts) - counts  # [state]
        self.state = np.repeat(np.arange(len(longest)), counts)  # [tile]
        rank = np.arange(counts.sum()) - self.first[self.state]
        self.is_first, self.is_last = rank == 0, rank == counts[self.state] - 1
        self.days_left = rank[:, None] * block + np.arange(1, block + 1)  # [tile, day]


class Front(NamedTuple):
    """All the mass between two blocks. It is divided by `total` when it is next used."""

    queue: Array  # [tile, day, subject]
    entering: Array  # [state, subject]
    total: Array  # [subject]


class Days(NamedTuple):
    """What happened on each day of a block, in units of the mass at its start."""

    entering: Array  # [day, state, subject]
    leaving: Array  # [day, state, subject]
    opened: Array  # [day, day of entry, state, subject]: entries, times the emissions since
    decay: Array  # [day, state, subject]: the factor that applies to the incoming queue


class Sweep:
    """One direction of the recursion for a normalised chain."""

    def __init__(self, ring: Semiring, chain: Chain, *, backward: bool = False, upper_bound: bool = False) -> None:
        self.ring, self.backward, self.upper_bound = ring, backward, upper_bound
        self.pairs = chain.routes
        self.tiles = Tiles(chain.longest, ring.block)
        self.initial = ring.from_log(chain.initial)
        self.transitions = ring.from_log(chain.transitions.swapaxes(0, 1) if backward else chain.transitions)
        self.routes: Any = routes_for(chain.routes, len(chain.longest), backward)
        self.weights = self.routes.weights(ring, self.transitions)
        padding = (0, 0), (0, 2 * ring.block + 1), (0, 0)
        self.pmfs = ring.from_log(jnp.pad(chain.sojourns, padding, constant_values=-jnp.inf))

        day = np.arange(ring.block)
        # [day of exit, day of entry, state, subject]; a negative lag wraps around into the padding.
        self.within = self.pmfs.swapaxes(0, 1)[day[:, None] - day]
        # [tile, lag, subject]: the lengths that lead from some day of this block to some day of the tile.
        self.beyond = self.pmfs[self.tiles.state[:, None], self.tiles.days_left[:, :1] + np.arange(2 * ring.block - 1)]

    def start(self, subjects: int) -> Front:
        ring, tiles = self.ring, self.tiles
        if self.backward:  # Past the end, every future has probability 1.
            queue = ring.tail_sums(self.pmfs)[tiles.state[:, None], tiles.days_left]
            entering = jnp.full_like(self.initial, ring.one)
        else:
            queue, entering = jnp.full((*tiles.days_left.shape, 1), ring.zero), self.initial
        parts = queue, entering, jnp.full(1, ring.one)
        return Front(*(jnp.broadcast_to(part, (*part.shape[:-1], subjects)) for part in parts))

    def advance(self, front: Front, emissions: Array, gates: Array | None = None) -> tuple[Front, Days]:
        """Take one block of emissions, [day, state, subject], in the order of this sweep.

        `gates`, of the same shape, weigh the sojourns that begin on each day.
        """
        ring, tiles = self.ring, self.tiles
        rescale = jnp.broadcast_to(ring.divide(ring.one, front.total), front.entering.shape)
        due = front.queue[tiles.first].swapaxes(0, 1)
        (opened, decay, entering), days = _day_loop(ring, self.routes)(
            self.weights, self.within, emissions, gates, due, rescale, ring.times(front.entering, rescale)
        )

        moved = jnp.pad(front.queue[1:], ((0, 1), (0, 0), (0, 0)), constant_values=ring.zero)
        kept = jnp.where(tiles.is_last[:, None], ring.zero, decay[tiles.state])
        joining = opened.swapaxes(0, 1)[tiles.state]
        terms = [
            ring.times(self.beyond[:, lag : lag + ring.block], joining[:, None, -1 - lag]) for lag in range(ring.block)
        ]
        # Adding all that underflow could have lost makes the pass an upper bound.
        lost = [jnp.array(ring.floor)] if self.upper_bound else []
        queue = ring.sum([ring.times(moved, kept[:, None]), *terms, *lost])
        entering = ring.sum([entering, *lost])
        total = ring.sum([ring.total(queue.reshape(-1, queue.shape[-1])), ring.total(entering)])
        return Front(queue, entering, total), days


_Within = tuple[Array, Array, Array]  # opened, decay and entering, between two days of a block


@cache
def _day_loop(ring: Semiring, routes: Any) -> Callable[..., tuple[_Within, Days]]:
    def loop(
        weights: Any, within: Array, emissions: Array, gates: Array | None, due: Array, decay: Array, entering: Array
    ) -> tuple[_Within, Days]:
        def step(carry: _Within, row: tuple) -> tuple[_Within, Days]:
            opened, decay, entering = carry
            is_today, pmfs, emission, gate, due = row
            entering = entering if gate is None else ring.times(entering, gate)
            opened = ring.times(jnp.where(is_today[:, None, None], entering, opened), emission)
            decay = ring.times(decay, emission)
            leaving = ring.sum([ring.times(due, decay), *ring.times(pmfs, opened)])
            following = routes.follow(ring, weights, leaving)
            return (opened, decay, following), Days(entering, leaving, opened, decay)

        start = jnp.full_like(emissions, ring.zero), decay, entering
        return lax.scan(step, start, (np.eye(ring.block, dtype=bool), within, emissions, gates, due))

    return loop if ring is LOGARITHMIC else single_kernel(loop)
