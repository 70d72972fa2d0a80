"""The states of a study's subjects given their values: moments, and draws of whole paths."""

from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from latent_core.compute import tuned_jit
from mrss_jax import kernels
from mrss_jax.batched import Batched, as_keys
from mrss_jax.components.layout import Layout
from mrss_jax.kernels import Belief, Design, Outcomes, Proposal
from mrss_jax.rows import leading

Given = Literal["earlier", "leading", "so far", "all"]


class Moments(NamedTuple):
    mean: np.ndarray  # [row, state]: NaN while a state with a diffuse start has not been seen
    covariance: np.ndarray  # [row, state, state]


class Posterior:
    """By expectation propagation at `values`."""

    def __init__(self, batched: Batched, values: np.ndarray) -> None:
        self._batched, self._flat = batched, batched.study.parameters.to_flat(values)
        self.proposals, self._smoothed = zip(*batched.map(_smooth, self._flat), strict=True)
        self._unknown: np.ndarray | None = None

    def smoothed(self) -> Moments:
        return _moments(self._batched, self._smoothed)

    def draw(self, flat: np.ndarray, seed: int, number: int) -> np.ndarray:
        """A path for each subject, [row, state], at parameters near `values`."""
        if self._unknown is None:
            self._unknown = np.isnan(self.smoothed().mean)
        paths = self._batched.by_row(self._batched.map(_path, flat, self._batched.seeds(seed, number), self.proposals))
        _require_finite(self._batched, paths)
        return np.where(self._unknown, np.nan, paths)


def filtered_moments(batched: Batched, values: np.ndarray) -> dict[Given, Moments]:
    """Given the earlier rows, given also the row's own gates and indicators, and given the whole row too."""
    study = batched.study
    first = tuple(outcome.name in leading(study.model) for outcome in study.outcomes)
    stages = zip(*batched.map(_filter, study.parameters.to_flat(values), first=first), strict=True)
    names: list[Given] = ["earlier", "leading", "so far"]
    return {name: _moments(batched, beliefs) for name, beliefs in zip(names, stages, strict=True)}


def prior_paths(batched: Batched, flat: np.ndarray, seed: int) -> np.ndarray:
    """[row, state], with a column of `flat` for each subject. A diffuse state starts at its initial mean."""
    pieces = batched.map(_prior_path, flat, batched.seeds(seed, 0), versions=np.arange(flat.shape[1]))
    return batched.by_row(pieces)


def _moments(batched: Batched, beliefs: Any) -> Moments:
    means, covariances, unknown = zip(*beliefs, strict=True)
    mean = batched.by_row(means)
    _require_finite(batched, mean)
    if unknown[0] is not None:
        sizes = abs(batched.by_row(unknown))
        mean[(sizes > 1e-9 * sizes.max(2, keepdims=True)).any(1)] = np.nan
    return Moments(mean, batched.by_row(covariances))


def _require_finite(batched: Batched, states: np.ndarray) -> None:
    batched.require_finite(np.add.reduceat(states.sum(1), batched.study.panel.starts), "at these parameters")


@partial(tuned_jit, static=["layout"])
def _smooth(flat: Array, design: Design, outcomes: Outcomes, *, layout: Layout) -> tuple[Proposal, Belief]:
    system = layout.system(flat, design, outcomes)
    proposal = kernels.match_moments(system, outcomes)
    return proposal, kernels.smooth_states(system, outcomes, proposal)


@partial(tuned_jit, static=["layout", "first"])
def _filter(flat: Array, design: Design, outcomes: Outcomes, *, layout: Layout, first: tuple[bool, ...]) -> Any:
    return kernels.filter_states(layout.system(flat, design, outcomes), outcomes, first if any(first) else None)


@partial(tuned_jit, static=["layout"])
def _path(
    flat: Array, design: Design, outcomes: Outcomes, seeds: Array, proposal: Proposal, *, layout: Layout
) -> Array:
    return kernels.sample_states(as_keys(seeds), layout.system(flat, design, outcomes), outcomes, 1, proposal)[0]


@partial(tuned_jit, static=["layout"])
def _prior_path(flat: Array, design: Design, outcomes: Outcomes, seeds: Array, *, layout: Layout) -> Array:
    """With nothing observed, the simulation smoother draws from the prior."""
    system = layout.proper().system(flat, design, outcomes)
    system = system._replace(
        loadings=system.loadings[:, :1], offsets=system.offsets[:, :1], variances=system.variances[:, :1]
    )
    unseen = jax.tree.map(jnp.asarray, Outcomes.of(["gaussian"], np.full(system.offsets.shape, np.nan)))
    return kernels.sample_states(as_keys(seeds), system, unseen, 1)[0]
