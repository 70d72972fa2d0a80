"""Best paths, without back-pointers.

The forward pass keeps only the best score on entering and on leaving each state. Walking back, a
sojourn began on the first day whose entering score accounts for the score at its end.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from hsmm_jax.kernels.blocks import Block, join_days, scan_blocks, split_days
from hsmm_jax.kernels.chain import Chain, checked
from hsmm_jax.kernels.semirings import BEST_PATH, log_survivors
from hsmm_jax.kernels.sweep import Front, Sweep
from latent_core.errors import InputError
from latent_core.single_kernel import single_kernel


class BestPath(NamedTuple):
    states: Array  # [day, subject]; -1 past a subject's end, and where no path is possible
    score: Array  # [subject]


def viterbi(chain: Chain, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> BestPath:
    """The likeliest path, and its joint log-probability with the data."""
    chain, table, days = checked(chain, log_emissions, lengths)
    return _best_path(chain, log_survivors(chain.sojourns), table, days)


def most_correct_path(
    chain: Chain, log_emissions: ArrayLike, probabilities: ArrayLike, lengths: ArrayLike | None = None
) -> BestPath:
    """The possible path with the most expected correct days, given `state_probabilities`, and that number."""
    chain, table, days = checked(chain, log_emissions, lengths)
    if jnp.shape(probabilities) != table.shape:
        raise InputError(f"probabilities must have the shape of log_emissions, {table.shape}")
    allowed, survivors = jax.tree.map(
        lambda logs: jnp.where(logs > -jnp.inf, 0.0, -jnp.inf), (chain, log_survivors(chain.sojourns))
    )
    return _best_path(allowed, survivors, jnp.where(table > -jnp.inf, probabilities, -jnp.inf), days)


class _Walk(NamedTuple):
    """The sojourn being traced back, for each subject."""

    state: Array
    target: Array  # the best score at its end
    earned: Array  # its emissions so far
    days: Array  # its days so far
    censored: Array
    complete: Array


@jax.jit
def _best_path(chain: Chain, survivors: Array, scores: Array, lengths: Array) -> BestPath:
    """No weight of `chain` or `survivors` may be positive."""
    sweep, blocks = Sweep(BEST_PATH, chain), split_days(scores, BEST_PATH.block)
    days, _, subjects = scores.shape

    def step(front: Front, block: Block) -> tuple[Front, tuple[Array, ...]]:
        emissions, shift = block.emissions(BEST_PATH, lengths)
        front, best = sweep.advance(front, emissions)
        return front, (best.entering, best.leaving, shift)

    _, (entering, leaving, shifts) = scan_blocks(step, sweep.start(subjects), blocks, lengths, differentiable=True)
    final = _final_scores(survivors[:, :days], scores, join_days(shifts, days), join_days(entering, days), lengths)
    score = jnp.where(lengths > 0, final.max(0) + shifts.sum((0, 1)), 0.0)

    # The comparisons in BEST_PATH pass over NaN, so an invalid chain is caught here.
    laws = jax.tree.leaves(chain)
    score = jnp.where(jnp.isnan(sum(law.reshape(-1, law.shape[-1]).sum(0) for law in laws)), jnp.nan, score)

    weights = jnp.stack([chain.sojourns, survivors])
    nothing, yes = jnp.zeros(subjects, int), jnp.ones(subjects, bool)
    last = _Walk(final.argmax(0), final.max(0), jnp.zeros(subjects), nothing, censored=yes, complete=~yes)
    transitions, weights, last, blocks, history = lax.stop_gradient(
        (chain.transitions, weights, last, blocks, (entering, leaving, shifts))
    )
    _, states = scan_blocks(
        lambda *inputs: _walk_back(transitions, weights, lengths, *inputs),
        last,
        blocks,
        lengths,
        *history,
        reverse=True,
    )
    found = (jnp.arange(days)[:, None] < lengths) & jnp.isfinite(score)
    return BestPath(jnp.where(found, join_days(states, days), -1), score)


@single_kernel
def _final_scores(survivors: Array, scores: Array, shifts: Array, entering: Array, lengths: Array) -> Array:
    """The best score of a path that is in each state on the last day, [state, subject]."""
    subject = jnp.arange(len(lengths))

    def step(carry: tuple[Array, Array, Array], survivor: Array) -> tuple[tuple[Array, Array, Array], None]:
        day, earned, best = carry
        start = jnp.maximum(day, 0)
        earned += scores[start, :, subject] - shifts[start, subject, None]
        score = entering[start, :, subject] + earned + survivor.T
        return (day - 1, earned, jnp.where((day[:, None] >= 0) & (score > best), score, best)), None

    shape = len(lengths), len(survivors)
    return lax.scan(step, (lengths - 1, jnp.zeros(shape), jnp.full(shape, -jnp.inf)), survivors.swapaxes(0, 1))[0][2].T


@single_kernel
def _walk_back(
    transitions: Array, weights: Array, lengths: Array, walk: _Walk, *block: Block | Array
) -> tuple[_Walk, Array]:
    subject = np.arange(len(lengths))
    own = subject % transitions.shape[-1]  # The chain may be one for all.

    def step(walk: _Walk, row: tuple) -> tuple[_Walk, Array]:
        (day, scores), entering, leaving, shift = row
        arriving = leaving + transitions[:, walk.state, own]
        before, best = jnp.zeros_like(walk.state), arriving[0]
        for other in range(1, len(arriving)):
            before, best = jnp.where(arriving[other] > best, other, before), BEST_PATH.sum([arriving[other], best])

        state = jnp.where(walk.complete, before, walk.state)
        target = jnp.where(walk.complete, leaving[state, subject], walk.target)
        earned = jnp.where(walk.complete, 0.0, walk.earned) + (scores[state, subject] - shift)
        days = jnp.where(walk.complete, 0, walk.days)
        censored = walk.censored & ~walk.complete
        score = entering[state, subject] + earned + weights[censored.astype(int), state, days, own]
        # The forward pass added the same terms, none positive, in another order.
        rounding = 2 * (days + BEST_PATH.block) * jnp.finfo(float).eps * abs(target)
        moved = _Walk(state, target, earned, days + 1, censored, complete=score >= target - rounding)
        return jax.tree.map(lambda new, old: jnp.where(day < lengths, new, old), moved, walk), state

    return lax.scan(step, walk, block, reverse=True)
