"""The forward and backward passes, joined into likelihoods, state probabilities and counts.

The product of the two passes gives the probability that a sojourn begins, or ends, on each day.
State probabilities are the running difference of the two, so their error is absolute, about 1e-14.

Underflow can only lower the forward pass, and the backward pass is built to be an upper bound.
Where their likelihoods agree, nothing that matters was lost, and the result is `certified`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from hsmm_jax.kernels.blocks import Block, join_days, scan_blocks, split_days
from hsmm_jax.kernels.chain import Chain
from hsmm_jax.kernels.counting import Counts, Tally
from hsmm_jax.kernels.semirings import Semiring, with_infinities
from hsmm_jax.kernels.sweep import Front, Sweep

AGREEMENT = 1e-10


class Smoothed(NamedTuple):
    """Where the log-likelihood is not finite, probabilities and counts are NaN."""

    log_likelihood: Array  # [subject]
    probabilities: Array  # [day, state, subject]; 0 past a subject's end
    counts: Counts | None
    certified: Array  # [subject]
    starts: Array | None  # [day, state, subject]: P(a sojourn begins)


class _Backward(NamedTuple):
    front: Front
    weight: Array  # [subject]: turns a product of the two passes into a probability
    staying: Array  # [state, subject]: P(in the state both before and after the block's edge)
    beginning: Array  # [state, subject]: P(a sojourn begins right after the edge)
    tally: Tally | None


def smooth(
    ring: Semiring, chain: Chain, log_emissions: Array, lengths: Array, *, count: bool, starts: bool = False
) -> Smoothed:
    """`chain` must be normalised."""
    forward, backward = Sweep(ring, chain), Sweep(ring, chain, backward=True, upper_bound=True)
    blocks, (days, states, subjects) = split_days(log_emissions, ring.block), log_emissions.shape

    def step_forward(carry: tuple[Front, Array], block: Block) -> tuple[tuple[Front, Array], tuple[Array, ...]]:
        front, loglik = carry
        emissions, log_scale = block.emissions(ring, lengths)
        front, mass = forward.advance(front, emissions)
        loglik += ring.to_log(front.total) + log_scale.sum(0)
        return (front, loglik), (mass.entering, mass.leaving, front.total, log_scale)

    def step_back(
        carry: _Backward, block: Block, entering: Array, leaving: Array, total: Array, log_scale: Array
    ) -> tuple[_Backward, tuple]:
        # Within this step, days run from the block's last to its first.
        emissions, observed = block.emissions(ring, lengths, log_scale)[0], block.days[::-1, None, None] < lengths
        front, future = backward.advance(carry.front, emissions[::-1])
        weight = ring.times(carry.weight, ring.divide(carry.front.total, total))
        entering, leaving = ring.times(entering[::-1], weight), ring.times(leaving[::-1], weight)
        beginning = ring.to_probability(ring.times(entering, future.leaving))
        ending = ring.to_probability(ring.times(leaving, future.entering))

        staying, occupied = carry.staying, []
        for day in range(ring.block):
            occupied.append(staying + ending[day])
            staying = occupied[-1] - beginning[day]
        possible = observed[::-1] & (block.log_emissions > -jnp.inf)
        probabilities = jnp.where(possible, _clip_rounding(jnp.stack(occupied[::-1])), 0.0)
        probabilities = jnp.where(observed[::-1] & ~jnp.isfinite(loglik), jnp.nan, probabilities)

        tally = carry.tally
        if tally is not None:
            days_to_go = lengths - block.days[::-1, None, None]
            tally = tally.add(backward, entering, leaving, future, carry.front.total, days_to_go)
        return _Backward(front, weight, staying, beginning[-1], tally), (
            probabilities,
            beginning[::-1] if starts else None,
        )

    start = forward.start(subjects), jnp.zeros(subjects)
    (end, loglik), history = scan_blocks(step_forward, start, blocks, lengths, differentiable=ring.differentiable)
    loglik = jnp.where(lengths == 0, 0.0, with_infinities(loglik))
    queued = ring.to_probability(ring.divide(end.queue, end.total)).sum(1)
    last = _Backward(
        front=backward.start(subjects),
        weight=jnp.full(subjects, ring.one),
        staying=jax.ops.segment_sum(queued, forward.tiles.state, states, indices_are_sorted=True),
        beginning=jnp.zeros((states, subjects)),
        tally=Tally.empty(backward, subjects) if count else None,
    )
    first, by_day = scan_blocks(
        step_back, last, blocks, lengths, *history, reverse=True, differentiable=ring.differentiable
    )

    # Some sojourn begins on the first day, so this is the ratio of the two passes' likelihoods.
    ratio = first.beginning.sum(0) + ring.to_probability(ring.times(first.weight, jnp.array(ring.floor)))
    certified = (abs(ratio - 1) < AGREEMENT) | (lengths == 0)
    counts = None
    if first.tally is not None:
        counts = first.tally.counts(backward, chain, jnp.where(lengths > 0, first.beginning, 0.0))
        certified &= jnp.isfinite(counts.sojourns.sum((0, 1)) + counts.transitions.sum((0, 1)))
        counts = jax.tree.map(lambda values: jnp.where(jnp.isfinite(loglik), values, jnp.nan), counts)
    probabilities, beginnings = jax.tree.map(lambda blocks: join_days(blocks, days), by_day)
    return Smoothed(loglik, probabilities, counts, certified, beginnings)


def _clip_rounding(probabilities: Array) -> Array:
    """Back into [0, 1], leaving the derivative as it is."""
    return probabilities + jax.lax.stop_gradient(jnp.clip(probabilities, 0.0, 1.0) - probabilities)
