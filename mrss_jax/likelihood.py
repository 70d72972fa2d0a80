"""A study's Laplace likelihood and each subject's score, as a function of the named parameters."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from latent_core.compute import tuned_jit
from mrss_jax.batched import Batched
from mrss_jax.components.layout import Layout
from mrss_jax.kernels import Design, Outcomes
from mrss_jax.kernels.laplace import ROUGH_TOLERANCE, find_mode, likelihood_and_score
from mrss_jax.study import Study


class Evaluation(NamedTuple):
    """The log-likelihood is NaN where it could not be computed."""

    loglik: np.ndarray  # [subject]
    scores: np.ndarray  # [named parameter, subject]


class Likelihood:
    """Each search for the states' mode starts from the one at the best parameters so far."""

    def __init__(self, study: Study, most_lanes: int = 128) -> None:
        self.batched, self._table, self._best = Batched(study, most_lanes), study.parameters, -np.inf
        self.modes: list[Any] = [np.full(outcomes.values.shape, np.nan) for _, outcomes in self.batched.packed]

    def __call__(self, values: np.ndarray) -> Evaluation:
        loglik, scores, _, modes = zip(*self._run(values), strict=True)
        by_subject = self.batched.by_subject
        result = Evaluation(by_subject(loglik), self._table.scores(by_subject(scores), self.batched.study.groups))
        if self._best < (total := result.loglik.sum()) < np.inf:
            self._best, self.modes = total, list(modes)
        return result

    def of_batch(self, index: int, values: np.ndarray) -> Evaluation:
        """For the subjects of one batch."""
        groups, count = self.batched.study.groups[self.batched.lanes[index]], len(self.batched.plan[index].subjects)
        inputs = self._table.to_flat(values)[:, groups], *self.batched.packed[index], self.modes[index]
        with jax.enable_x64(True):
            loglik, scores, _, self.modes[index] = _laplace(*inputs, layout=self._table.layout)
        return Evaluation(np.asarray(loglik)[:count], self._table.scores(np.asarray(scores)[:, :count], groups[:count]))

    def signal_variance(self, values: np.ndarray) -> np.ndarray:
        """[outcome]: the posterior's, summed over the values that are not Gaussian."""
        return self.batched.by_subject([piece[2] for piece in self._run(values)]).sum(1)

    def _run(self, values: np.ndarray) -> list[tuple[Array, ...]]:
        return self.batched.map(_laplace, self._table.to_flat(values), self.modes)


@partial(tuned_jit, static=["layout"])
def _laplace(flat: Array, design: Design, outcomes: Outcomes, start: Array, *, layout: Layout) -> tuple[Array, ...]:
    """The gradient in each subject's own copy of the parameters is that subject's score."""
    system, pull_back = jax.vjp(lambda copies: layout.system(copies, design, outcomes), flat)
    scored = likelihood_and_score(system, outcomes, find_mode(system, outcomes, start, ROUGH_TOLERANCE))
    spread = jnp.where(outcomes.approximated(), scored.signal_variance, 0.0).sum(0)
    return scored.log_likelihood, *pull_back(scored.score), spread, scored.signals
