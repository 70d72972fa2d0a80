"""Maximum likelihood by optax's L-BFGS, with a verdict that the Hessian has checked.

Coordinates must be scaled so that a change of 1 is a large one. The spread of the subjects' scores
estimates the curvature at no cost, and L-BFGS only has to correct that estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

Status = Literal["converged", "iteration limit", "stalled", "undetermined"]

GAIN_TOLERANCE = 1e-5  # in log-likelihood, so estimates are within 0.005 standard errors
SLOW_TOLERANCE = 5e-3  # for methods that converge slowly or at great cost: 0.1 standard errors
FLAT = 1e-2  # Less information than this is a standard error of over 10 large changes.
_DIFFERENCE = 1e-4  # in standard errors
_LBFGS = optax.scale_by_lbfgs(memory_size=20)


class Point(NamedTuple):
    """`value` is NaN where the likelihood cannot be computed."""

    position: np.ndarray
    value: float
    scores: np.ndarray  # [parameter, subject]

    @property
    def gradient(self) -> np.ndarray:
        return self.scores.sum(1)


Objective = Callable[[np.ndarray], Point]


@dataclass(frozen=True)
class Optimum:
    point: Point
    status: Status
    iterations: int
    information: np.ndarray | None  # minus the Hessian

    def flat_directions(self) -> np.ndarray:
        """The columns span the directions in which the likelihood hardly changes, or at a dead end does not fall."""
        if self.information is None:
            return np.empty((len(self.point.position), 0))
        values, axes = np.linalg.eigh(self.information)
        return axes[:, (values if self.status == "undetermined" else abs(values)) < FLAT]


def maximise(
    objective: Objective,
    start: Point,
    most_iterations: int,
    information: np.ndarray | None = None,
    is_lost: Callable[[Point], bool] = lambda point: False,
) -> Optimum:
    """Climb from `start`, whose value must be finite. `information` is minus the Hessian there, if known.

    The search gives up if it stays at points that `is_lost` marks.
    """
    point, iterations, polish = start, 0, False
    parameters = len(start.position)
    information = first_information(objective, point) if information is None else information
    while True:
        # A Hessian costs an evaluation per parameter, so a climb that has cost twice that gets a new one.
        before, budget = point, min(2 * parameters + 10, most_iterations - iterations)
        point, steps = climb(objective, point, information, budget, 1e-14 if polish else GAIN_TOLERANCE / 10)
        iterations += steps
        # A long step can overshoot into such a place and come back.
        if steps == budget and is_lost(point) and is_lost(before):
            return Optimum(point, "stalled", iterations, None)
        information = information_at(objective, point.position, unit_steps(point, information))
        if information is None:
            return Optimum(point, "stalled", iterations, None)
        curvatures, axes = np.linalg.eigh(information)
        is_level = promised_gain(point, information) < GAIN_TOLERANCE
        # Beside a curved ridge, what is left of the gradient can pass for curvature along it.
        if is_level and curvatures[0] > FLAT + (0 if polish else 10 * np.linalg.norm(point.gradient)):
            return Optimum(point, "converged", iterations, information)
        if iterations >= most_iterations:
            return Optimum(point, "iteration limit", iterations, information)
        if curvatures[0] < -FLAT and steps < budget:  # A saddle has no slope to follow.
            saddle, iterations = point.position, iterations + 1
            for size in (0.3, -0.3, 0.03, -0.03):
                point = _better(objective(saddle + size * axes[:, 0]), point, slack=-GAIN_TOLERANCE)
        is_stuck = point.value - before.value < 10 * GAIN_TOLERANCE
        if is_stuck and polish:
            return Optimum(point, "undetermined" if curvatures[0] < FLAT else "stalled", iterations, information)
        polish = is_stuck or is_level


def judge(objective: Objective, point: Point, iterations: int, limit: int, guess: np.ndarray | None = None) -> Optimum:
    """The verdict on where a slow or costly method ended. The objective only has to give a good Hessian."""
    guess = first_information(objective, point) if guess is None else guess
    information = information_at(objective, point.position, unit_steps(point, guess))
    status: Status = "iteration limit" if iterations >= limit else "stalled"
    if information is not None and promised_gain(point, information) < SLOW_TOLERANCE:
        is_peak = np.linalg.eigvalsh(information)[0] > FLAT + 10 * promised_gain(point, information)
        status = "converged" if is_peak else "undetermined"
    return Optimum(point, status, iterations, information)


def promised_gain(point: Point, information: np.ndarray) -> float:
    curvatures, axes = np.linalg.eigh(information)
    return ((point.gradient @ axes) ** 2 / np.maximum(abs(curvatures), FLAT)).sum() / 2


def first_information(objective: Objective, point: Point) -> np.ndarray | None:
    """None where there are subjects enough for the spread of their scores to stand in for it."""
    parameters, subjects = point.scores.shape
    return information_at(objective, point.position, np.eye(parameters) / 100) if subjects < 1.5 * parameters else None


def newton_step(objective: Objective, point: Point, information: np.ndarray, among: Any = slice(None)) -> Point:
    """In the coordinates `among`, and shortened until it gains."""
    direction, units = np.zeros_like(point.position), unit_steps(point, information[among][:, among])
    direction[among] = units @ (point.gradient[among] @ units)
    slope = direction @ point.gradient
    return (backtrack(objective, point, direction, slope) if slope > 1e-12 else None) or point


def _better(candidate: Point, current: Point, slack: float) -> Point:
    return candidate if candidate.value > current.value - slack else current


def climb(
    objective: Objective, point: Point, information: np.ndarray | None, most_steps: int, tolerance: float
) -> tuple[Point, int]:
    """L-BFGS steps with backtracking, until one promises less than `tolerance` or none succeeds."""
    memory, fresh = None, True
    for step in range(most_steps):
        with jax.enable_x64(True):
            units = unit_steps(point, information)
            direction, memory = _direction(
                memory or _forget(point.position), point.position, point.gradient, units, np.linalg.inv(units)
            )
        direction = np.asarray(direction)
        slope = direction @ point.gradient
        if 0 <= slope < 2 * tolerance:
            return point, step
        moved = backtrack(objective, point, direction, slope) if slope > 0 else None
        if moved is None and fresh:
            return point, step
        point, memory, fresh = (point, None, True) if moved is None else (moved, memory, False)
    return point, most_steps


def backtrack(objective: Objective, point: Point, direction: np.ndarray, slope: float) -> Point | None:
    size, rounding = min(1.0, 2 / abs(direction).max()), 1e-13 * abs(point.value)
    for _ in range(20):
        trial = objective(point.position + size * direction)
        rise = trial.value - point.value
        if rise >= 1e-4 * size * slope - rounding:
            return trial
        # The peak of the parabola through what is known, within safe bounds.
        size *= np.clip(size * slope / (2 * (size * slope - rise)), 0.1, 0.5) if np.isfinite(rise) else 0.2
    return None


_forget = jax.jit(_LBFGS.init)


@jax.jit
def _direction(memory: Any, position: Array, gradient: Array, units: Array, inverse: Array) -> tuple[Array, Any]:
    """One L-BFGS update, in coordinates where the present estimate of the curvature is the identity."""

    def recast(memory: Any, steps: Array, slopes: Array) -> Any:
        return memory._replace(
            params=memory.params @ steps,
            diff_params_memory=memory.diff_params_memory @ steps,
            updates=memory.updates @ slopes,
            diff_updates_memory=memory.diff_updates_memory @ slopes,
        )

    descent, memory = _LBFGS.update(-gradient @ units, recast(memory, inverse.T, units), inverse @ position)
    return -units @ descent, recast(memory, units.T, inverse)


def unit_steps(point: Point, information: np.ndarray | None) -> np.ndarray:
    """Uncorrelated steps of about one standard error, as columns."""
    if information is None:
        centred = point.scores - point.scores.mean(1, keepdims=True)
        curvatures, axes = np.linalg.eigh(centred @ centred.T)
        return axes / np.sqrt(abs(curvatures) + 1)
    curvatures, axes = np.linalg.eigh(information)
    return axes / np.sqrt(np.maximum(abs(curvatures), FLAT))


def information_at(objective: Objective, position: np.ndarray, units: np.ndarray) -> np.ndarray | None:
    """Minus the Hessian, by differences of the exact gradient; None if the likelihood fails nearby."""
    point, changes = objective(position), []  # Evaluated anew, since differences need a settled gradient.
    for unit in units.T:
        size = _DIFFERENCE / max(1.0, 10 * np.linalg.norm(unit))
        nearby = objective(point.position + size * unit)
        if not np.isfinite(nearby.value + point.value):
            return None
        changes.append((point.gradient - nearby.gradient) @ units / size)
    whitened, inverse = np.array(changes), np.linalg.inv(units)
    return inverse.T @ (whitened + whitened.T) @ inverse / 2
