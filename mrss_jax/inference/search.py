"""The likelihood as an optimiser sees it, and the verdict on where a search ended."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from latent_core.errors import InputError
from latent_core.optimise import Objective, Optimum, Point, unit_steps
from mrss_jax.inference.coordinates import Coordinates
from mrss_jax.inference.start import starting_values
from mrss_jax.likelihood import Likelihood
from mrss_jax.study import Study

Evaluate = Callable[[np.ndarray], Any]
"""From the named parameters' values to each subject's `loglik` and `scores`."""

_FAILURES = {
    "iteration limit": "stopped at the iteration limit, which max_iterations sets",
    "stalled": "no step improves the likelihood, yet this is not a peak; simplify the model or try another start",
}
_UNDETERMINED = (
    "the data do not determine {}. Drop any state that is not needed and any intercept that a state's drift or start "
    "duplicates, and look for separation: an outcome that is constant, or that its covariates predict perfectly"
)
_BOUNDARY = ", with {} at the boundary (0, or a correlation of 1), where no standard error applies"
# No log density here is close to quadratic over so wide a range of its signal.
WIDEST_SIGNAL_SD = 5
_WIDE = "'{}', whose signal has a posterior sd of {:.0f}; look for separation, or a state that only repeats its noise"
_EDGE = "the search ended at the edge of what the model allows, beyond which {}"


@dataclass(frozen=True)
class Estimates:
    values: np.ndarray  # [named parameter]
    covariance: np.ndarray  # [free parameter, free parameter], NaN where there is no standard error
    robust_covariance: np.ndarray
    loglik: float
    converged: bool
    message: str
    iterations: int
    start_logliks: list[float] = field(default_factory=list)  # the Laplace peak that each start reached
    pinned: list[str] = field(default_factory=list)  # the parameters held to set the states' scales
    notes: list[str] = field(default_factory=list)
    draws: int | None = None
    monte_carlo_error: float | None = None  # of `loglik`
    monte_carlo_share: float | None = None  # the largest of any estimate's, in standard errors
    smallest_effective_size: float | None = None
    pareto_k: list[float] | None = None  # of the subjects' weights: the median and the largest

    def failed(self, reason: str) -> "Estimates":
        unknown = self.covariance * np.nan
        return replace(self, converged=False, message=reason, covariance=unknown, robust_covariance=unknown)


class Search:
    """`given` replaces some of the starting values that the data suggest. `watch` is told each log-likelihood."""

    def __init__(
        self,
        study: Study,
        likelihood: Likelihood,
        given: Mapping[str, float],
        watch: Callable[[float], None] | None = None,
    ) -> None:
        self.study, self.likelihood, self._watch = study, likelihood, watch
        table, suggested = study.parameters, starting_values(study)
        self.start = replace(suggested, values=table.values(given, suggested.values))
        if (stuck := table.free & table.is_variance & (self.start.values == 0)).any():
            raise InputError(f"{table.names[stuck.argmax()]} cannot start at 0; start it higher, or fix it")
        self.coordinates = Coordinates(study, self.start)

    def objective(self, evaluate: Evaluate, coordinates: Coordinates | None = None) -> Objective:
        own = self.coordinates if coordinates is None else coordinates

        @np.errstate(all="ignore")  # Trial steps may overflow; they are then rejected.
        def at(position: np.ndarray) -> Point:
            values = own.values(position)
            if self.study.parameters.fault(values):
                return Point(position, np.nan, np.full((len(position), 1), np.nan))
            found = evaluate(values)
            scores = own.jacobian(position).T @ found.scores[own.free]
            value = float(found.loglik.sum()) if np.isfinite(found.loglik.sum() + scores.sum()) else np.nan
            if self._watch:
                self._watch(value)
            return Point(position, value, scores)

        return at

    def first_point(self, evaluate: Evaluate, position: np.ndarray) -> Point:
        """Or an error that names a subject at fault."""
        point = self.objective(evaluate)(position)
        if np.isnan(point.value):
            found = evaluate(self.coordinates.values(position))
            by_subject = found.loglik + found.scores[self.coordinates.free].sum(0)
            self.likelihood.batched.require_finite(by_subject, "at the starting values")
        return point

    def collapse(self, values: np.ndarray, margin: float = 1) -> str | None:
        """Names an outcome whose signal the states leave far too uncertain, as at a false Laplace peak."""
        sd = np.sqrt(self.likelihood.signal_variance(values).clip(0) / (~np.isnan(self.study.values)).sum(0))
        is_wide = sd.max() > margin * WIDEST_SIGNAL_SD
        return _WIDE.format(self.study.outcomes[sd.argmax()].name, sd.max()) if is_wide else None

    def estimates(self, optimum: Optimum) -> Estimates:
        table, coordinates, position = self.study.parameters, self.coordinates, optimum.point.position
        names, values, blank = np.array(table.names)[table.free], coordinates.values(position), np.eye(len(position))
        result = Estimates(values, blank, blank, optimum.point.value, True, "converged", optimum.iterations)
        # At a singular covariance matrix, its factors can move without moving any parameter.
        jacobian, usual = coordinates.jacobian(position), np.linalg.norm(coordinates.jacobian(0 * position), axis=1)
        is_idle = (np.linalg.norm(jacobian @ optimum.flat_directions(), axis=1) < 0.1 * usual).all()
        if optimum.information is None or not (
            optimum.status == "converged" or (optimum.status == "undetermined" and is_idle)
        ):
            flat = names[coordinates.involved(optimum.flat_directions())]
            edge = table.fault(values, margin=1e-3) if optimum.status != "iteration limit" else None
            cause = _EDGE.format(edge) if edge else _UNDETERMINED.format(", ".join(flat)) if len(flat) else None
            return result.failed("; ".join(filter(None, [None if edge else _FAILURES.get(optimum.status), cause])))

        units, scores = unit_steps(optimum.point, optimum.information), optimum.point.scores
        spread = units @ units.T
        is_near = abs(coordinates.variance_roots(position)) < 0.05 * np.sqrt(np.diag(spread))
        vanished = coordinates.sharing_a_boundary(coordinates.is_variance & is_near)
        jacobian[vanished] = np.nan
        influence, subjects = jacobian @ spread @ scores, scores.shape[1]
        note = _BOUNDARY.format(", ".join(names[vanished]))
        return replace(
            result,
            covariance=jacobian @ spread @ jacobian.T,
            robust_covariance=influence @ influence.T * (subjects / (subjects - 1) if subjects > 1 else np.nan),
            message="converged" + (note if vanished.any() else ""),
        )
