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

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hsmm_jax.kernels.chain import Chain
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
        self.tiles = Tiles(chain.longest, ring.block)
        self.initial = ring.from_log(chain.initial)
        self.transitions = ring.from_log(chain.transitions.swapaxes(0, 1) if backward else chain.transitions)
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
        (opened, decay, entering), days = _day_loop(ring)(
            self.transitions, self.within, emissions, gates, due, rescale, ring.times(front.entering, rescale)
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


@functools.cache
def _day_loop(ring: Semiring) -> Callable[..., tuple[_Within, Days]]:
    def loop(
        transitions: Array,
        within: Array,
        emissions: Array,
        gates: Array | None,
        due: Array,
        decay: Array,
        entering: Array,
    ) -> tuple[_Within, Days]:
        def step(carry: _Within, row: tuple) -> tuple[_Within, Days]:
            opened, decay, entering = carry
            is_today, pmfs, emission, gate, due = row
            entering = entering if gate is None else ring.times(entering, gate)
            opened = ring.times(jnp.where(is_today[:, None, None], entering, opened), emission)
            decay = ring.times(decay, emission)
            leaving = ring.sum([ring.times(due, decay), *ring.times(pmfs, opened)])
            if ring is LOGARITHMIC:
                following = ring.total(ring.times(transitions, leaving[:, None]))
            else:
                following = ring.sum(map(ring.times, transitions, leaving))
            return (opened, decay, following), Days(entering, leaving, opened, decay)

        start = jnp.full_like(emissions, ring.zero), decay, entering
        return lax.scan(step, start, (np.eye(ring.block, dtype=bool), within, emissions, gates, due))

    return loop if ring is LOGARITHMIC else single_kernel(loop)


class Block(NamedTuple):
    """Consecutive days of input. `split_days` stacks these on a first axis."""

    days: Array  # [day]
    log_emissions: Array  # [day, state, subject]

    def emissions(self, ring: Semiring, lengths: Array) -> tuple[Array, Array]:
        """The emissions over each day's largest, and the log of that largest, [day, subject]."""
        logs = jnp.where(self.days[:, None, None] < lengths, self.log_emissions, 0.0)
        largest = lax.stop_gradient(logs.max(1))
        return ring.from_log(logs - jnp.where(largest == -jnp.inf, 0.0, largest)[:, None]), largest


def split_days(log_emissions: Array, block: int) -> Block:
    padded = jnp.pad(log_emissions, ((0, -len(log_emissions) % block), (0, 0), (0, 0)))
    return Block(jnp.arange(len(padded)).reshape(-1, block), padded.reshape(-1, block, *padded.shape[1:]))


def join_days(blocks: Array, days: int) -> Array:
    return blocks.reshape(-1, *blocks.shape[2:])[:days]


def scan_blocks(
    step: Callable[..., Any], start: Any, blocks: Block, lengths: Array, *extra: Any, reverse: bool = False
) -> Any:
    """`lax.scan` of `step(carry, block, *extra)` that gives zeros for blocks past every subject's end.

    So one compiled shape serves batches of any length, and padding costs next to nothing.
    """
    step = jax.jit(step, inline=True)  # Traced once, for both its shape and the loop.
    longest = largest_under_vmap(lengths.max())

    def skip(carry: Any, *inputs: Any) -> Any:
        return carry, jax.tree.map(jnp.zeros_like, jax.eval_shape(step, carry, *inputs)[1])

    def body(carry: Any, inputs: tuple[Any, ...]) -> Any:
        return lax.cond(inputs[0].days[0] < longest, step, skip, carry, *inputs)

    return lax.scan(body, start, (blocks, *extra), reverse=reverse)


@jax.custom_batching.custom_vmap
def largest_under_vmap(value: Array) -> Array:
    """The identity, but under `vmap` one maximum for all, so that `lax.cond` still runs one branch only."""
    return value


@largest_under_vmap.def_vmap
def _(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return largest_under_vmap(value.max(0) if batched[0] else value), False
