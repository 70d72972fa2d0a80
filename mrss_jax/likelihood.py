"""The kernels, run over all subjects of a study in batches."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from latent_core.batches import plan_batches
from latent_core.cells import as_text
from latent_core.compute import map_batches, tuned_jit
from latent_core.errors import NumericalError
from mrss_jax import kernels
from mrss_jax.components.parameters import Shapes, split_arrays
from mrss_jax.kernels import Design, Outcomes, System
from mrss_jax.kernels.laplace import find_mode, likelihood_and_score
from mrss_jax.study import Study

Given = Literal["all", "so far", "earlier"]

# The last Newton step squares this, and the likelihood's own correction squares it again.
_MODE_TOLERANCE = 3e-3


class Evaluation(NamedTuple):
    """Every array ends in a subject axis. The log-likelihood is NaN where it could not be computed."""

    loglik: np.ndarray
    scores: np.ndarray | None = None  # [named parameter, subject]
    error: np.ndarray | None = None
    effective_size: np.ndarray | None = None
    signal_variance: np.ndarray | None = None  # [outcome, subject]: summed over values that are not Gaussian


class Likelihood:
    """A study's likelihood as a function of its parameters' values. Each search starts from the best mode so far."""

    def __init__(self, study: Study) -> None:
        self._study, self._shapes = study, study.parameters.shapes
        # A batch should stay in cache. A new shape costs seconds, which some 50 evaluations must win back.
        self._batches = plan_batches(study.panel.lengths, cells=2048, most_lanes=128, shape_price=150_000)
        self._order = np.argsort(np.concatenate([batch.subjects for batch in self._batches]))
        self._packed = map_batches(lambda batch: jax.device_put(study.pack(batch)), self._batches)
        self._starts: list[Any] = [np.full(outcomes.values.shape, np.nan) for _, outcomes in self._packed]
        self._best = -np.inf

    def laplace(self, values: np.ndarray) -> Evaluation:
        return self._evaluate(values, lambda index, *inputs: _laplace(*inputs, shapes=self._shapes))

    def sampled(self, values: np.ndarray, draws: int, seed: int, *, with_scores: bool) -> Evaluation:
        def run(index: int, *inputs: Any) -> Any:
            return _sampled(
                self._seeds(index, seed), *inputs, shapes=self._shapes, draws=draws, with_scores=with_scores
            )

        return self._evaluate(values, run)

    def states(self, values: np.ndarray, given: Given = "all") -> tuple[np.ndarray, np.ndarray]:
        """The states' mode, [row, state], and covariance, given these of a subject's rows."""
        flat, count = self._study.parameters.to_flat(values), len(self._study.model.states)
        mode, covariance = np.empty((len(self._study.panel), count)), np.empty((len(self._study.panel), count, count))

        def run(index: int) -> None:
            belief = _belief(flat, *self._packed[index], shapes=self._shapes, given=given)
            self._batches[index].unpack(belief.mode, mode)
            self._batches[index].unpack(belief.covariance, covariance)

        map_batches(run, range(len(self._batches)))
        self.require_finite(np.add.reduceat(mode.sum(1), self._study.panel.starts), "at these parameters")
        return mode, covariance

    def draw_states(self, values: np.ndarray, seed: int) -> np.ndarray:
        """One path for each subject, [row, state], from the Gaussian approximation of its posterior."""
        flat, states = (
            self._study.parameters.to_flat(values),
            np.empty((len(self._study.panel), len(self._study.model.states))),
        )

        def run(index: int) -> None:
            self._batches[index].unpack(
                _path(self._seeds(index, seed), flat, *self._packed[index], self._starts[index], shapes=self._shapes),
                states,
            )

        map_batches(run, range(len(self._batches)))
        self.require_finite(np.add.reduceat(states.sum(1), self._study.panel.starts), "at these parameters")
        return states

    def _seeds(self, index: int, seed: int) -> np.ndarray:
        """A subject's draws depend on the seed and their name alone."""
        batch = self._batches[index]
        seeds, names = np.full((len(batch.lengths), 2), seed, np.uint32), self._study.panel.subjects[batch.subjects]
        seeds[: len(names), 1] = [zlib.crc32(as_text(name).encode()) for name in names]
        return seeds

    def require_finite(self, by_subject: np.ndarray, where: str) -> None:
        if len(failed := self._study.panel.subjects[~np.isfinite(by_subject)]):
            raise NumericalError(
                f"the likelihood of {self._study.model.subject} '{failed[0]}' cannot be computed {where} "
                f"({len(failed)} of {len(by_subject)} fail); look for extreme values, states that explode, "
                "or variances of 0 that leave an observed value no freedom"
            )

    def _evaluate(self, values: np.ndarray, kernel: Callable[..., tuple[tuple, Array]]) -> Evaluation:
        flat = self._study.parameters.to_flat(values)

        def run(index: int) -> tuple[list[np.ndarray | None], Array]:
            parts, signals = kernel(index, flat, *self._packed[index], self._starts[index])
            present = len(self._batches[index].subjects)
            return [None if part is None else np.asarray(part)[..., :present] for part in parts], signals

        pieces, signals = zip(*map_batches(run, range(len(self._batches))), strict=True)
        joined: list[Any] = [
            None if parts[0] is None else np.concatenate(parts, -1)[..., self._order]
            for parts in zip(*pieces, strict=True)
        ]
        result = Evaluation(*joined)
        if self._best < (total := result.loglik.sum()) < np.inf:
            self._best, self._starts = total, list(signals)
        return result if result.scores is None else result._replace(scores=self._study.parameters.scores(result.scores))


def _own_copies(flat: Array, design: Design) -> Array:
    """The gradient in each subject's own copy of the parameters is that subject's score."""
    return jnp.broadcast_to(flat[:, None], (len(flat), design.steps.shape[1]))


def _system(copies: Array, design: Design, shapes: Shapes) -> System:
    return kernels.build_system(split_arrays(copies, shapes), design)


@partial(tuned_jit, static=["shapes"])
def _laplace(flat: Array, design: Design, outcomes: Outcomes, start: Array, *, shapes: Shapes) -> tuple[tuple, Array]:
    system, pull_back = jax.vjp(lambda copies: _system(copies, design, shapes), _own_copies(flat, design))
    scored = likelihood_and_score(system, outcomes, find_mode(system, outcomes, start, _MODE_TOLERANCE))
    spread = jnp.where(outcomes.approximated(), scored.signal_variance, 0.0).sum(0)
    return (scored.log_likelihood, *pull_back(scored.score), None, None, spread), scored.signals


@partial(tuned_jit, static=["shapes", "draws", "with_scores"])
def _sampled(
    seeds: Array,
    flat: Array,
    design: Design,
    outcomes: Outcomes,
    start: Array,
    *,
    shapes: Shapes,
    draws: int,
    with_scores: bool,
) -> tuple[tuple, Array]:
    def total(copies: Array) -> tuple[Array, kernels.SampledLikelihood]:
        keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
        sampled = kernels.sampled_likelihood(keys, _system(copies, design, shapes), outcomes, draws, start)
        return sampled.log_likelihood.sum(), sampled

    copies = _own_copies(flat, design)
    scores, sampled = jax.grad(total, has_aux=True)(copies) if with_scores else (None, total(copies)[1])
    return (sampled.log_likelihood, scores, sampled.error, sampled.effective_size), sampled.signals


@partial(tuned_jit, static=["shapes", "given"])
def _belief(flat: Array, design: Design, outcomes: Outcomes, *, shapes: Shapes, given: Given) -> Any:
    system = _system(_own_copies(flat, design), design, shapes)
    return (
        kernels.laplace_posterior(system, outcomes)
        if given == "all"
        else kernels.filter_states(system, outcomes)[given == "so far"]
    )


@partial(tuned_jit, static=["shapes"])
def _path(seeds: Array, flat: Array, design: Design, outcomes: Outcomes, start: Array, *, shapes: Shapes) -> Array:
    keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
    return kernels.sample_states(keys, _system(flat[:, None], design, shapes), outcomes, 1, start)[0]
