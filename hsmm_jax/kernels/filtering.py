"""What is known on each day from the days up to it.

The mass in a state is what still waits in its queue, plus the sojourns begun in this block that
have survived. Nothing is subtracted, so small probabilities keep their relative precision.

A second pass adds back all that underflow could have lost. Where the two agree on every day, the
result is `certified`.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hsmm_jax.kernels.blocks import Block, join_days, scan_blocks, split_days
from hsmm_jax.kernels.chain import Chain
from hsmm_jax.kernels.semirings import LOG_ZERO, LOGARITHMIC, Semiring, with_infinities
from hsmm_jax.kernels.smoothing import AGREEMENT
from hsmm_jax.kernels.sweep import Front, Sweep


class Filtered(NamedTuple):
    """From a subject's first impossible day on, nothing here has a meaning."""

    probabilities: Array  # [day, state, subject]; 0 past a subject's end
    log_predictive: Array  # [day, subject]: of the day's data, given the days before
    entering: Array  # [day, state, subject]: log P(a sojourn begins | the days before)
    leaving: Array  # [day, state, subject]: log P(a sojourn ends | the days so far)
    certified: Array  # [subject]


def filter_days(
    ring: Semiring, chain: Chain, log_emissions: Array, lengths: Array, log_gates: Array | None = None
) -> Filtered:
    """`chain` must be normalised. `log_gates` weigh the sojourns that begin on each day."""
    lower, upper = Sweep(ring, chain), Sweep(ring, chain, upper_bound=True)
    blocks, day, tiles = split_days(log_emissions, ring.block), np.arange(ring.block), lower.tiles
    survivors = ring.tail_sums(lower.pmfs).swapaxes(0, 1)[day[:, None] - day]  # as `Sweep.within`

    def occupy(sweep: Sweep, front: Front, emissions: Array, gates: Array | None) -> tuple[Front, Array, tuple]:
        after, mass = sweep.advance(front, emissions, gates)
        later = [
            ring.total(front.queue[first + 1 : last + 1].reshape(-1, len(lengths)))
            if last > first
            else jnp.full(len(lengths), ring.zero)
            for first, last in zip(tiles.first, np.flatnonzero(tiles.is_last), strict=True)
        ]
        waiting = ring.sum([ring.tail_sums(front.queue[tiles.first]).swapaxes(0, 1), jnp.stack(later)])
        begun = ring.times(mass.opened, survivors).swapaxes(0, 1)
        return after, ring.sum([ring.times(waiting, mass.decay), *begun]), (mass.entering, mass.leaving)

    def step(carry: tuple, block: Block, gates: Block | None) -> tuple[tuple, tuple[Array, ...]]:
        front, bound, previous, excess, certified = carry
        emissions, log_scale = block.emissions(ring, lengths)
        weights = None if gates is None else ring.from_log(gates.log_emissions)
        front, occupied, (entering, leaving) = occupy(lower, front, emissions, weights)
        totals = ring.total(occupied.swapaxes(0, 1))
        observed, logs = block.days[:, None] < lengths, ring.to_log(totals)
        if ring is not LOGARITHMIC:
            bound, most, _ = occupy(upper, bound, emissions, weights)
            gap = excess + ring.to_log(ring.total(most.swapaxes(0, 1)) + ring.floor) - logs
            certified &= ((abs(gap) < AGREEMENT) | ~observed).all(0)
            excess += ring.to_log(bound.total / front.total)
        before = jnp.concatenate([previous[None], logs[:-1]])
        probabilities = jnp.where(
            logs[:, None] < LOG_ZERO / 2, jnp.nan, ring.to_probability(ring.divide(occupied, totals[:, None]))
        )
        return (front, bound, logs[-1] - ring.to_log(front.total), excess, certified), (
            jnp.where(observed[:, None], probabilities, 0.0),
            jnp.where(observed, with_infinities(logs - before + log_scale), 0.0),
            ring.to_log(entering) - before[:, None],
            ring.to_log(leaving) - logs[:, None],
        )

    front, zeros = lower.start(len(lengths)), jnp.zeros(len(lengths))
    start = front, front, zeros, zeros, zeros == 0
    gates = None if log_gates is None else split_days(log_gates, ring.block)
    (*_, certified), history = scan_blocks(step, start, blocks, lengths, gates, differentiable=ring.differentiable)
    return Filtered._make([*(join_days(part, len(log_emissions)) for part in history), certified])
