"""Expected counts of transitions and sojourn lengths, gathered along the backward pass."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hsmm_jax.kernels.chain import Chain
from hsmm_jax.kernels.sweep import Days, Sweep


class Counts(NamedTuple):
    """The sufficient statistics of EM, and the log-likelihood's gradient in the chain's log laws.

    The censored last sojourn is spread over the lengths that it may finally reach.
    """

    initial: Array  # [state, subject]
    transitions: Array  # [from, to, subject]
    sojourns: Array  # [state, days - 1, subject]


class Tally(NamedTuple):
    """Running sums, which still lack their factor from the chain's own laws."""

    transitions: Array  # [from, to, subject]
    short: Array  # [days - 1, state, subject]: sojourns that lie within one block
    long: Array  # [tile, day, subject]: sojourns that cross a block's edge
    endings: Array  # [tile, day, subject]: the future given an end so many days past the edge
    next_start: Array  # [state, subject]: the future given a start right after the edge

    @classmethod
    def empty(cls, backward: Sweep, subjects: int) -> "Tally":
        ring, states, queue = backward.ring, len(backward.initial), backward.tiles.days_left.shape
        return cls(
            transitions=jnp.full((states, states, subjects), ring.zero),
            short=jnp.full((ring.block, states, subjects), ring.zero),
            long=jnp.full((*queue, subjects), ring.zero),
            endings=jnp.full((*queue, subjects), ring.one),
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
        entering = jnp.where(days_to_go > 0, entering, ring.zero)
        leaving = jnp.where(days_to_go > 1, leaving, ring.zero)

        starts = [ring.divide(self.next_start, total), *future.leaving[:-1]]
        moves = [ring.times(leaving[day, :, None], starts[day]) for day in days]
        # A lag that reaches past the block's edge wraps to a day not yet opened, which holds zero.
        short = [ring.times(entering[day], future.opened[day][(day - days) % block]) for day in days]

        earlier = jnp.pad(self.endings[:-1], ((1, 0), (0, 0), (0, 0)), constant_values=ring.zero)
        is_first = tiles.is_first[:, None, None]
        window = jnp.concatenate([jnp.where(is_first, ring.zero, earlier), self.endings], 1)
        crossing = ring.times(entering, future.decay).swapaxes(0, 1)[tiles.state]
        long = [ring.times(crossing[:, day, None], window[:, block - day : 2 * block - day]) for day in days]

        newest = future.opened[-1, ::-1].swapaxes(0, 1)[tiles.state]
        return Tally(
            transitions=ring.sum([self.transitions, *moves]),
            short=ring.sum([self.short, *short]),
            long=ring.sum([self.long, *long]),
            endings=jnp.where(is_first, newest, ring.times(earlier, future.decay[-1][tiles.state, None])),
            next_start=future.leaving[-1],
        )

    def counts(self, backward: Sweep, chain: Chain, initial: Array) -> Counts:
        ring, tiles = backward.ring, backward.tiles
        width = backward.pmfs.shape[1]
        short = jnp.pad(self.short, ((0, width - ring.block), (0, 0), (0, 0)), constant_values=ring.zero)
        short = short.swapaxes(0, 1)
        long = jnp.full_like(short, ring.zero).at[tiles.state[:, None], tiles.days_left].set(self.long)
        sojourns = ring.times(ring.sum([short, long]), backward.pmfs)
        transitions = ring.times(self.transitions, backward.transitions.swapaxes(0, 1))
        return Counts(
            initial, ring.to_probability(transitions), ring.to_probability(sojourns[:, : chain.sojourns.shape[1]])
        )
