"""A study's importance-sampled likelihood, in rounds of draws. More rounds need no more memory or compiling."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.special import expit

from latent_core.compute import tuned_jit
from mrss_jax import kernels
from mrss_jax.batched import Batched, as_keys
from mrss_jax.components.layout import Layout
from mrss_jax.kernels import Design, Outcomes, Proposal
from mrss_jax.kernels.importance import BLOCK
from mrss_jax.posterior import Posterior

ROUND = 64  # draws per subject
_TRIAL = range(2**30, 2**30 + 4)  # No estimate uses the rounds that chose the windows.
# Shares of effective draws. A skewed random effect also lowers them, and windows would hide it, so they come last.
_DEGENERATE, _HEALTHY = 0.05, 0.25


class Sampled(NamedTuple):
    """Every array ends in a subject axis."""

    loglik: np.ndarray
    scores: np.ndarray  # [named parameter, subject], or with no rows if they were not asked for
    error: np.ndarray  # of `loglik`
    effective_size: np.ndarray
    tail: np.ndarray  # [draw, subject]: the largest log weights
    rounds: int = 1

    @np.errstate(invalid="ignore")  # A failure stays NaN.
    def joined(self, other: "Sampled", *, is_pooled: bool = False) -> "Sampled":
        """Likelihoods are averaged, unless the rounds share one normaliser, which makes their logs add up."""
        rounds, logs = self.rounds + other.rounds, [own.loglik + np.log(own.rounds) for own in (self, other)]
        mine = self.rounds / rounds if is_pooled else expit(logs[0] - logs[1])
        theirs = 1 - mine
        return Sampled(
            mine * self.loglik + theirs * other.loglik if is_pooled else np.logaddexp(*logs) - np.log(rounds),
            mine * self.scores + theirs * other.scores,
            np.hypot(mine * self.error, theirs * other.error),
            1 / (mine**2 / self.effective_size + theirs**2 / other.effective_size),
            np.sort(np.concatenate([self.tail, other.tail]), 0)[-ROUND:],
            rounds,
        )


class Sampler:
    """Draws from a proposal made at `values`. It stays as it is, so the estimate is smooth in the parameters."""

    def __init__(
        self, batched: Batched, values: np.ndarray, seed: int, *, with_scores: bool, size: int = ROUND
    ) -> None:
        """Rounds of a larger `size` spend less on their filter passes."""
        self._size = size
        self._batched, self._seed, self._with_scores = batched, seed, with_scores
        self.proposals = Posterior(batched, values).proposals
        # Two windows that span a series leave it whole. Each subject keeps the longest with healthy weights.
        blocks = -(-batched.study.panel.lengths // BLOCK)
        self.windows = 2 ** np.ceil(np.log2(blocks / 2).clip(0)).astype(int)
        shrinks, least = self.windows > 1, _DEGENERATE
        while shrinks.any():
            trial = reduce(Sampled.joined, (self.one_round(values, number) for number in _TRIAL))
            shrinks &= (self.windows > 1) & (trial.effective_size < least * len(_TRIAL) * size)
            self.windows[shrinks], least = self.windows[shrinks] // 2, _HEALTHY
        self.n_windowed = int((2 * self.windows < blocks).sum())

    def __call__(self, values: np.ndarray, rounds: Sequence[int], *, with_scores: bool = True) -> Sampled:
        if not self.n_windowed or len(rounds) == 1:
            return reduce(Sampled.joined, (self.one_round(values, number, None, with_scores) for number in rounds))
        # Each window must pool its own weights over the rounds, so a first pass finds their totals.
        totals = ([own[-1] for own in self._run(values, number, None, with_scores=False)] for number in rounds)
        summed, count = reduce(lambda one, other: [*map(np.logaddexp, one, other)], totals), len(rounds)
        pooled = [own - np.log(count) for own in summed]
        parts = (self.one_round(values, number, pooled, with_scores) for number in rounds)
        return reduce(partial(Sampled.joined, is_pooled=True), parts)

    def one_round(
        self, values: np.ndarray, number: int, pooled: Sequence[Any] | None = None, with_scores: bool = True
    ) -> Sampled:
        study, found = self._batched.study, self._run(values, number, pooled, with_scores and self._with_scores)
        loglik, scores, *rest = map(self._batched.by_subject, list(zip(*found, strict=True))[:-1])
        return Sampled(loglik, study.parameters.scores(scores, study.groups) if len(scores) else scores, *rest)  # type: ignore[arg-type]

    def _run(self, values: np.ndarray, number: int, pooled: Sequence[Any] | None, with_scores: bool) -> list[Any]:
        batched, flat = self._batched, self._batched.study.parameters.to_flat(values)
        each = batched.seeds(self._seed, number), self.proposals, [self.windows[lanes] for lanes in batched.lanes]
        return batched.map(
            _sampled, flat, *each, pooled or [None] * len(batched.plan), size=self._size, with_scores=with_scores
        )


def rounds_for(draws: int, size: int = ROUND) -> int:
    return -(-draws // size)


@partial(tuned_jit, static=["layout", "size", "with_scores"])
def _sampled(
    flat: Array,
    design: Design,
    outcomes: Outcomes,
    seeds: Array,
    proposal: Proposal,
    windows: Array,
    pooled: Array | None,
    *,
    layout: Layout,
    size: int,
    with_scores: bool,
) -> tuple[Array, ...]:
    def total(copies: Array) -> tuple[Array, kernels.SampledLikelihood]:
        system = layout.system(copies, design, outcomes)
        sampled = kernels.sampled_likelihood(as_keys(seeds), system, outcomes, size, proposal, windows, pooled)
        return sampled.log_likelihood.sum(), sampled

    scores, sampled = jax.grad(total, has_aux=True)(flat) if with_scores else (flat[:0], total(flat)[1])
    return (
        sampled.log_likelihood,
        scores,
        sampled.error,
        sampled.effective_size,
        sampled.log_weights,
        sampled.log_totals,
    )
