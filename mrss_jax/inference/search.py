"""One search for a peak of the likelihood from one start, and the verdict on where it ended."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from latent_core.errors import InputError
from latent_core.optimise import Optimum, Point, maximise
from mrss_jax.inference.coordinates import Coordinates
from mrss_jax.inference.start import starting_values
from mrss_jax.likelihood import Evaluation, Likelihood
from mrss_jax.study import Study

_FAILURES = {
    "iteration limit": "stopped at the iteration limit, which max_iterations sets",
    "stalled": "no step improves the likelihood, yet this is not a peak; simplify the model or try another start",
}
_UNDETERMINED = (
    "the data do not determine {}. Fix one loading of each state to set its scale, drop any intercept that a state's "
    "drift duplicates, and look for separation: an outcome that is constant, or that its covariates predict perfectly"
)
_SINGULAR = "the states' noise is perfectly correlated, so fewer states would do"


@dataclass(frozen=True)
class Estimates:
    values: np.ndarray  # [named parameter]
    covariance: np.ndarray  # [free parameter, free parameter], NaN where there is no standard error
    loglik: float
    converged: bool
    message: str
    iterations: int
    monte_carlo_error: float | None = None
    smallest_effective_size: float | None = None

    def failed(self, reason: str) -> "Estimates":
        return replace(self, converged=False, message=reason, covariance=self.covariance * np.nan)


class Search:
    """`given` replaces some of the starting values that the data suggest."""

    def __init__(self, study: Study, likelihood: Likelihood, given: Mapping[str, float]) -> None:
        self._table, self._likelihood, start = study.parameters, likelihood, starting_values(study)
        self.start = self._table.values(given, start.values)
        if (stuck := self._table.free & self._table.is_variance & (self.start == 0)).any():
            raise InputError(f"{self._table.names[stuck.argmax()]} cannot start at 0; start it higher, or fix it")
        self._coordinates = Coordinates(study, replace(start, values=self.start))

    def climb(self, evaluate: Callable[[np.ndarray], Evaluation], limit: int, after: Optimum | None = None) -> Optimum:
        """From the start, or on from `after`, the peak of a similar likelihood."""
        table, coordinates = self._table, self._coordinates

        def objective(position: np.ndarray, *, must_succeed: bool = False) -> Point:
            values = coordinates.values(position)
            if not table.is_valid(values):
                return Point(position, np.nan, np.empty(0))
            loglik, scores, *_ = evaluate(values)
            assert scores is not None
            loglik = np.where(np.isfinite(loglik + scores[table.free].sum(0)), loglik, np.nan)
            if must_succeed:
                self._likelihood.require_finite(loglik, "at the starting values")
            return Point(position, float(loglik.sum()), coordinates.jacobian(position).T @ scores[table.free])

        with np.errstate(all="ignore"):  # Trial steps may overflow; they are then rejected.
            if after is None:
                return maximise(objective, objective(np.zeros(len(coordinates)), must_succeed=True), limit)
            first = objective(after.point.position, must_succeed=True)
            optimum = maximise(objective, first, limit - after.iterations, after.information)
        return replace(optimum, iterations=after.iterations + optimum.iterations)

    def estimates(self, optimum: Optimum) -> Estimates:
        table, coordinates, position = self._table, self._coordinates, optimum.point.position
        names, values = np.array(table.names)[table.free], coordinates.values(position)
        result = Estimates(values, np.eye(len(names)), optimum.point.value, True, "converged", optimum.iterations)
        if optimum.status != "converged" or optimum.information is None:
            if not table.is_valid(values, margin=1e-3):
                return result.failed(_SINGULAR)
            flat = names[coordinates.involved(optimum.flat_directions())]
            reasons = _FAILURES.get(optimum.status), _UNDETERMINED.format(", ".join(flat)) if len(flat) else None
            return result.failed("; ".join(filter(None, reasons)))

        spread, jacobian = np.linalg.inv(optimum.information), coordinates.jacobian(position)
        covariance, distance = jacobian @ spread @ jacobian.T, abs(coordinates.variance_roots(position))
        vanished = table.is_variance[table.free] & (distance < 0.05 * np.sqrt(np.diag(spread)))
        covariance[vanished] = covariance[:, vanished] = np.nan
        note = f", with {', '.join(names[vanished])} at the boundary 0, where no standard error applies"
        return replace(result, covariance=covariance, message="converged" + (note if vanished.any() else ""))
