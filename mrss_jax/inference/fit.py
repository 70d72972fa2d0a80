"""Maximum likelihood: by the Laplace approximation, and then by importance sampling from its optimum."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from latent_core.errors import InputError
from latent_core.optimise import Optimum, Point, maximise
from mrss_jax.inference.coordinates import Coordinates
from mrss_jax.inference.start import starting_values
from mrss_jax.likelihood import Evaluation, Likelihood
from mrss_jax.study import Study

Method = Literal["sampled", "laplace"]
# With fewer effective draws than this, even the Monte Carlo error is unreliable.
FEWEST_EFFECTIVE_DRAWS = 20
_FAILURES = {
    "iteration limit": "stopped at the iteration limit, which max_iterations sets",
    "stalled": "no step improves the likelihood, yet this is not a peak; simplify the model or try another start",
}
_REMEDIES = (
    "Fix one loading of each state to set its scale, drop any intercept that a state's drift duplicates, "
    "and look for separation: an outcome that is constant, or that its covariates predict perfectly"
)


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


def estimate(
    study: Study, method: Method, start: Mapping[str, float], draws: int, seed: int, most_iterations: int
) -> Estimates:
    likelihood, table = Likelihood(study), study.parameters
    if table.free.any():
        values, covariance, optimum, message = _optimise(study, likelihood, method, start, draws, seed, most_iterations)
        result = Estimates(
            values, covariance, optimum.point.value, optimum.status == "converged", message, optimum.iterations
        )
    else:
        values = table.values(start)
        loglik = likelihood.laplace(values).loglik
        likelihood.require_finite(loglik, "at the fixed parameters")
        result = Estimates(values, np.eye(0), float(loglik.sum()), True, "every parameter is fixed", 0)
    if method == "laplace":
        return result

    final = likelihood.sampled(values, draws, seed, with_scores=result.converged and bool(table.free.any()))
    likelihood.require_finite(final.loglik, "by sampling")
    assert final.error is not None
    assert final.effective_size is not None
    result = replace(
        result,
        loglik=float(final.loglik.sum()),
        monte_carlo_error=float(np.linalg.norm(final.error)),
        smallest_effective_size=float(final.effective_size.min()),
    )
    if result.converged and final.effective_size.min() < FEWEST_EFFECTIVE_DRAWS:
        worst = study.panel.subjects[final.effective_size.argmin()]
        message = (
            f"the {draws} draws for {study.model.subject} '{worst}' are worth only {final.effective_size.min():.1f}, "
            "too few to trust; raise draws, or use the Laplace likelihood"
        )
        return replace(
            result,
            converged=False,
            message=message,
            covariance=covariance * np.nan if table.free.any() else result.covariance,
        )
    return result


def _optimise(
    study: Study,
    likelihood: Likelihood,
    method: Method,
    given: Mapping[str, float],
    draws: int,
    seed: int,
    most_iterations: int,
) -> tuple[np.ndarray, np.ndarray, Optimum, str]:
    table, start = study.parameters, starting_values(study)
    start = replace(start, values=table.values(given, start.values))
    if (stuck := table.free & table.is_variance & (start.values == 0)).any():
        raise InputError(f"{table.names[stuck.argmax()]} cannot start at 0; give it a positive start, or fix it")
    coordinates = Coordinates(study, start)

    def objective(evaluate: Callable[[np.ndarray], Evaluation], position: np.ndarray, where: str = "") -> Point:
        values = coordinates.values(position)
        if not table.is_valid(values):
            return Point(position, np.nan, np.empty(0))
        loglik, scores, *_ = evaluate(values)
        assert scores is not None
        by_subject = loglik + 0 * scores[table.free].sum(0)
        if where:
            likelihood.require_finite(by_subject, where)
        value = float(by_subject.sum())
        return Point(
            position, value if np.isfinite(value) else np.nan, coordinates.jacobian(position).T @ scores[table.free]
        )

    with np.errstate(all="ignore"):  # Trial steps may overflow; they are then rejected.
        laplace = partial(objective, likelihood.laplace)
        optimum = maximise(laplace, laplace(np.zeros(len(coordinates)), "at the starting values"), most_iterations)
        if method == "sampled" and optimum.status == "converged":
            sampled = partial(objective, partial(likelihood.sampled, draws=draws, seed=seed, with_scores=True))
            first = sampled(optimum.point.position, "by sampling")
            refined = maximise(sampled, first, most_iterations - optimum.iterations, optimum.information)
            optimum = replace(refined, iterations=optimum.iterations + refined.iterations)
    covariance, message = _verdict(
        optimum, coordinates, np.array(table.names)[table.free], table.is_variance[table.free]
    )
    return coordinates.values(optimum.point.position), covariance, optimum, message


def _verdict(
    optimum: Optimum, coordinates: Coordinates, names: np.ndarray, is_variance: np.ndarray
) -> tuple[np.ndarray, str]:
    """The covariance of the free parameters, and what there is to say about the fit."""
    position = optimum.point.position
    if optimum.status != "converged" or optimum.information is None:
        reasons = [_FAILURES[optimum.status]] if optimum.status in _FAILURES else []
        if len(flat := names[coordinates.involved(optimum.flat_directions())]):
            reasons.append(f"the data do not determine {', '.join(flat)}. {_REMEDIES}")
        return np.full((len(names), len(names)), np.nan), "; ".join(reasons)
    spread, jacobian = np.linalg.inv(optimum.information), coordinates.jacobian(position)
    covariance = jacobian @ spread @ jacobian.T
    vanished = is_variance & (abs(coordinates.variance_roots(position)) < 0.05 * np.sqrt(np.diag(spread)))
    if not vanished.any():
        return covariance, "converged"
    covariance[vanished] = covariance[:, vanished] = np.nan
    return (
        covariance,
        f"converged, with {', '.join(names[vanished])} at the boundary 0, where no standard error applies",
    )
