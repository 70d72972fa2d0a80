"""A study's importance-sampled likelihood, in rounds of draws. More rounds need no more memory or compiling."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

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

ROUND = 256  # draws per subject
_HEALTHY = ROUND / 5  # effective draws in a round
_TRIAL_ROUND = 2**30  # No estimate uses the draws that chose the windows.


class Sampled(NamedTuple):
    """Every array ends in a subject axis."""

    loglik: np.ndarray
    scores: np.ndarray  # [named parameter, subject], or with no rows if they were not asked for
    error: np.ndarray  # of `loglik`
    effective_size: np.ndarray
    rounds: int = 1

    @np.errstate(invalid="ignore")  # A failure stays NaN.
    def joined(self, other: "Sampled") -> "Sampled":
        rounds, logs = self.rounds + other.rounds, [own.loglik + np.log(own.rounds) for own in (self, other)]
        mine, theirs = expit(logs[0] - logs[1]), expit(logs[1] - logs[0])
        return Sampled(
            np.logaddexp(*logs) - np.log(rounds),
            mine * self.scores + theirs * other.scores,
            np.hypot(mine * self.error, theirs * other.error),
            1 / (mine**2 / self.effective_size + theirs**2 / other.effective_size),
            rounds,
        )


class Sampler:
    """Draws from a proposal made at `values`. It stays as it is, so the estimate is smooth in the parameters."""

    def __init__(self, batched: Batched, values: np.ndarray, seed: int, *, with_scores: bool) -> None:
        self._batched, self._seed, self._with_scores = batched, seed, with_scores
        self._proposals = Posterior(batched, values).proposals
        # Two windows that span a series leave it whole. Each subject keeps the longest with healthy weights.
        blocks = -(-batched.study.panel.lengths // BLOCK)
        self._windows = 2 ** np.ceil(np.log2(blocks / 2).clip(0)).astype(int)
        while (shrinks := self._windows > 1).any():
            shrinks &= self.one_round(values, _TRIAL_ROUND).effective_size < _HEALTHY
            if not shrinks.any():
                break
            self._windows[shrinks] //= 2
        self.n_windowed = int((2 * self._windows < blocks).sum())

    def __call__(self, values: np.ndarray, rounds: Sequence[int]) -> Sampled:
        return reduce(Sampled.joined, (self.one_round(values, number) for number in rounds))

    def one_round(self, values: np.ndarray, number: int) -> Sampled:
        batched, table = self._batched, self._batched.study.parameters
        each = batched.seeds(self._seed, number), self._proposals, [self._windows[lanes] for lanes in batched.lanes]
        pieces = batched.map(_sampled, table.to_flat(values), *each, with_scores=self._with_scores)
        loglik, scores, error, size = map(batched.by_subject, zip(*pieces, strict=True))
        return Sampled(loglik, table.scores(scores, batched.study.groups) if self._with_scores else scores, error, size)


def rounds_for(draws: int) -> int:
    return -(-draws // ROUND)


@partial(tuned_jit, static=["layout", "with_scores"])
def _sampled(
    flat: Array,
    design: Design,
    outcomes: Outcomes,
    seeds: Array,
    proposal: Proposal,
    windows: Array,
    *,
    layout: Layout,
    with_scores: bool,
) -> tuple[Array, ...]:
    def total(copies: Array) -> tuple[Array, kernels.SampledLikelihood]:
        system = layout.system(copies, design, outcomes)
        sampled = kernels.sampled_likelihood(as_keys(seeds), system, outcomes, ROUND, proposal, windows)
        return sampled.log_likelihood.sum(), sampled

    scores, sampled = jax.grad(total, has_aux=True)(flat) if with_scores else (flat[:0], total(flat)[1])
    return sampled.log_likelihood, scores, sampled.error, sampled.effective_size
