"""A whole fit: its options, its starts and its verdict."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from hsmm_jax.inference.em import run_em
from hsmm_jax.inference.gradient import run_ascent
from hsmm_jax.inference.objective import Choices, Objective, Point, SojournRule
from hsmm_jax.inference.results import Fit
from hsmm_jax.inference.starts import cluster_days
from hsmm_jax.logs import Logs
from hsmm_jax.specification import Specification
from latent_core.documents import as_count, as_number, as_seed
from latent_core.errors import InputError, NumericalError, SubjectsFailedError, require_one_of
from latent_core.progress import Progress

Method = Literal["em", "gradient"]

_WIDTHS = (5, 1, 11, 3, 25)  # of the averages that successive starts cluster
_CLUSTER_TRUST, _GUIDED_ITERATIONS, _TRIAL_ITERATIONS = 0.8, 8, 30


@dataclass(frozen=True)
class Search:
    method: Method | None = None
    optimiser: Any = None
    batch_size: int | None = None
    starts: int = 1
    max_iterations: int = 1000
    tolerance: float = 1e-4
    seed: int = 0
    progress: bool | None = None

    @property
    def by_gradient(self) -> bool:
        return self.method == "gradient" or self.optimiser is not None or self.batch_size is not None

    def check(self, objective: Objective) -> None:
        require_one_of("method", self.method or "em", get_args(Method))
        require_one_of("sojourn_rule", objective.choices.sojourn_rule, get_args(SojournRule))
        for name, least in ("starts", 1), ("max_iterations", 0), ("batch_size", 1):
            as_count(least if getattr(self, name) is None else getattr(self, name), name, least, 10**9)
        as_seed(self.seed)
        if as_number(self.tolerance, "tolerance") < 0:
            raise InputError(f"tolerance must not be negative, but is {self.tolerance}")
        if self.optimiser is not None and not hasattr(self.optimiser, "update"):
            raise InputError(f"optimiser must be one of optax's, such as optax.adam(0.05), but is {self.optimiser!r}")
        if self.by_gradient and (self.method == "em" or not objective.is_likelihood):
            raise InputError("EM and the paper's rules take no optimiser or batch_size, and the rules have no gradient")


def fit_model(model: Specification, logs: Logs, choices: Choices, search: Search) -> Fit:
    if search.starts != 1:  # Then every start runs the same compiled code.
        logs = logs.with_labels(np.full(logs.lengths.sum(), np.nan), 0.0)
    objective = Objective(model, logs, choices)
    search.check(objective)
    point, failures = objective(objective.start()), None
    if not np.isfinite(logliks := objective.subject_logliks).all():
        failures = objective.decoder.failures(logliks)
        if not np.isfinite(logliks).any():
            raise SubjectsFailedError(failures, None)
        objective.keep(np.flatnonzero(np.isfinite(logliks)))
        point = objective(objective.start())
    if not np.isfinite(point.objective).any():
        raise NumericalError("the likelihood has no gradient at the starting values; look for extreme ones")

    trials = []
    if search.starts > 1:
        rng = np.random.default_rng(search.seed)
        for start in range(search.starts):
            first = _from_clusters(objective, _WIDTHS[(start - 1) % len(_WIDTHS)], rng) if start else point
            with Progress(0.0, _TRIAL_ITERATIONS, search.progress, f"start {start + 1} of {search.starts}") as progress:
                trials.append(run_em(objective, first, progress, search.tolerance)[0])
        point = max(trials, key=lambda trial: np.nan_to_num(trial.objective[0], nan=-np.inf))

    with Progress(np.nansum(point.objective), int(search.max_iterations), search.progress) as progress:
        if not len(objective.coordinates):
            statuses = np.full(len(point.objective), "converged", object)
        elif search.by_gradient:
            point, statuses = run_ascent(
                objective, point, progress, search.tolerance, search.optimiser, search.batch_size, search.seed
            )
        else:
            point, statuses = run_em(objective, point, progress, search.tolerance)
    starts = pd.Series([trial.objective[0] for trial in trials], pd.RangeIndex(1, len(trials) + 1, name="start"), float)
    fit = Fit.at(objective, point, statuses, progress.trace, starts)
    if failures is not None:
        raise SubjectsFailedError(failures, fit)
    return fit


def _from_clusters(objective: Objective, width: int, rng: np.random.Generator) -> Point:
    """A few EM steps with clusters as uncertain labels, where the user gave none."""
    logs = objective.logs
    objective.use(logs.with_labels(cluster_days(objective.model, logs, width, rng), _CLUSTER_TRUST))
    with Progress(0.0, _GUIDED_ITERATIONS, show=False) as progress:
        guided, _ = run_em(objective, objective(objective.start()), progress, 0.0)
    objective.use(logs)
    return objective(guided.position)
