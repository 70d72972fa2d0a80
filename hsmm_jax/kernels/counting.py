"""Expected counts of transitions and sojourn lengths, gathered along the backward pass."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hsmm_jax.kernels.chain import Chain
from hsmm_jax.kernels.routes import Pairs
from hsmm_jax.kernels.semirings import LOGARITHMIC, Semiring
from hsmm_jax.kernels.sweep import Days, Sweep
from latent_core.single_kernel import single_kernel


class Counts(NamedTuple):
    """The sufficient statistics of EM, and the log-likelihood's gradient in the chain's log laws.

    The censored last sojourn is spread over the lengths that it may finally reach.
    """

    initial: Array  # [state, subject]
    transitions: Array  # [from, to, subject]
    sojourns: Array  # [state, days - 1, subject]


class Tally(NamedTuple):
    """Running sums, which still lack their factor from the chain's own laws."""

    transitions: Array  # [from, to, subject], or [route, subject]
    short: Array  # [days - 1, state, subject]: sojourns that lie within one block
    long: Array  # [tile, day, subject]: sojourns that cross a block's edge
    endings: Array  # [1 + tile, day, subject]: the future given an end so many days past the edge; tile 0 is zero
    next_start: Array  # [state, subject]: the future given a start right after the edge

    @classmethod
    def empty(cls, backward: Sweep, subjects: int) -> "Tally":
        ring, states, queue = backward.ring, len(backward.initial), backward.tiles.days_left.shape
        moves = (states, states) if backward.pairs is None else (len(backward.pairs),)
        return cls(
            transitions=jnp.full((*moves, subjects), ring.zero),
            short=jnp.full((ring.block, states, subjects), ring.zero),
            long=jnp.full((*queue, subjects), ring.zero),
            endings=jnp.full((1 + queue[0], queue[1], subjects), ring.one).at[0].set(ring.zero),
            next_start=jnp.full((states, subjects), ring.zero),
        )

    def add(
        self, backward: Sweep, entering: Array, leaving: Array, future: Days, total: Array, days_to_go: Array
    ) -> "Tally":
        """Count what begins in one block. Its days, on the first axis, run from last to first.

        `entering` and `leaving` are the forward pass's, weighted so that a product with `future` is
        a probability. `total` is the backward pass's scale on arrival at the block.
        """
        ring, tiles = backward.ring, backward.tiles
        block, days = ring.block, np.arange(ring.block)
        transitions, short, crossing, newest = _within_block(ring, backward.pairs)(
            self.transitions, self.short, ring.divide(self.next_start, total), entering, leaving, future, days_to_go
        )

        is_first, cells = tiles.is_first[:, None, None], self.endings.reshape(-1, self.endings.shape[-1])
        crossing, newest = crossing[tiles.state], newest[tiles.state]
        long = [
            jnp.where(
                is_first & (days[:, None] < day),  # These cells belong to the state before.
                ring.zero,
                ring.times(crossing[:, day, None], cells[block - day : len(cells) - day].reshape(self.long.shape)),
            )
            for day in days
        ]

        return Tally(
            transitions=transitions,
            short=short,
            long=ring.sum([self.long, *long]),
            endings=self.endings.at[1:].set(
                jnp.where(is_first, newest, ring.times(self.endings[:-1], future.decay[-1][tiles.state, None]))
            ),
            next_start=future.leaving[-1],
        )

    def counts(self, backward: Sweep, chain: Chain, initial: Array) -> Counts:
        ring, tiles = backward.ring, backward.tiles
        width = backward.pmfs.shape[1]
        short = jnp.pad(self.short, ((0, width - ring.block), (0, 0), (0, 0)), constant_values=ring.zero)
        short = short.swapaxes(0, 1)
        long = jnp.full_like(short, ring.zero).at[tiles.state[:, None], tiles.days_left].set(self.long)
        sojourns = ring.times(ring.sum([short, long]), backward.pmfs)
        moves = self.transitions
        if backward.pairs is not None:
            moves = (
                jnp.full((len(short), len(short), moves.shape[-1]), ring.zero)
                .at[*np.transpose(backward.pairs)]
                .set(moves)
            )
        transitions = ring.times(moves, backward.transitions.swapaxes(0, 1))
        return Counts(
            initial, ring.to_probability(transitions), ring.to_probability(sojourns[:, : chain.sojourns.shape[1]])
        )


@cache
def _within_block(ring: Semiring, pairs: Pairs | None) -> Callable[..., tuple[Array, ...]]:
    """The part of `Tally.add` that is as small as the states, not as large as the queue."""
    source, target = ((slice(None), None), slice(None)) if pairs is None else np.transpose(pairs)
    days = range(ring.block)

    def count(
        transitions: Array,
        short: Array,
        next_start: Array,
        entering: Array,
        leaving: Array,
        future: Days,
        days_to_go: Array,
    ) -> tuple[Array, ...]:
        entering, leaving = (
            jnp.where(days_to_go > 0, entering, ring.zero),
            jnp.where(days_to_go > 1, leaving, ring.zero),
        )
        starts = [next_start, *future.leaving[:-1]]
        moves = [ring.times(leaving[day][source], starts[day][target]) for day in days]
        lags = [
            ring.sum(ring.times(entering[day], future.opened[day, day - lag]) for day in days[lag:]) for lag in days
        ]
        crossing, newest = ring.times(entering, future.decay), future.opened[-1, ::-1]
        return (
            ring.sum([transitions, *moves]),
            ring.sum([short, jnp.stack(lags)]),
            crossing.swapaxes(0, 1),
            newest.swapaxes(0, 1),
        )

    return count if ring is LOGARITHMIC else single_kernel(count)
