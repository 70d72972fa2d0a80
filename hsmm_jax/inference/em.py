"""Expectation-maximisation for many models at once, sped up by SQUAREM (Varadhan and Roland, 2008).

Two EM steps trace a curve, and a leap goes further along it. A step or a leap is kept only if the
objective rose, so the objective never falls.
"""

from typing import Any

import numpy as np

from hsmm_jax.inference.objective import Objective, Point
from latent_core.progress import Progress, Status

_LEAST_REACH = 1e-6


def run_em(objective: Objective, start: Point, progress: Progress, tolerance: float) -> tuple[Point, np.ndarray]:
    """The last point, and each model's `Status`."""
    climb = _Climb(objective, start, progress)
    calm = np.zeros(len(start.objective), int)
    while climb.active.any() and not progress.is_spent:
        before = climb.point
        sound = climb.step()
        if objective.is_likelihood and not progress.is_spent:
            climb.leap(before, sound)
        calm = np.where(sound & (abs(climb.point.objective - before.objective) < tolerance), calm + 1, 0)
        climb.stop(calm >= 2, "converged")
    return climb.point, climb.status


class _Climb:
    def __init__(self, objective: Objective, start: Point, progress: Progress) -> None:
        self.objective, self.point, self.progress = objective, start, progress
        self.active = np.isfinite(start.objective)
        self.status = np.where(self.active, "iteration limit", "not finite").astype(object)
        self.reach = np.ones(len(self.active))  # the share of a Newton step that is taken
        self.stretch = np.full(len(self.active), 4.0)  # the longest leap

    def step(self) -> np.ndarray:
        """Whether each model's step was sound. If not, its next is shorter."""
        trial = self._evaluate(self._after_step(self.point))
        gain = trial.objective - self.point.objective
        rounding = 1e-12 * abs(self.point.objective) + 1e-10
        sound = gain >= -rounding if self.objective.is_likelihood else np.isfinite(gain)
        self._move(trial, gain >= 0 if self.objective.is_likelihood else sound)
        self.reach = np.where(sound, np.minimum(2 * self.reach, 1), self.reach / 4)
        self.stop((self.reach < _LEAST_REACH) & ~np.isfinite(gain), "not finite")
        self.stop(self.reach < _LEAST_REACH, "objective fell")
        return sound

    def leap(self, before: Point, sound: np.ndarray) -> None:
        first, second = self.point.position - before.position, self._after_step(self.point)
        bend = second - self.point.position - first
        # Weighted so, probabilities that are drifting to 0 do not set the pace.
        sizes = [(self.point.information * change**2).sum(0) + 1e-300 for change in (first, bend)]
        length = np.where(sound, np.sqrt(sizes[0] / sizes[1]).clip(1, self.stretch), 1.0)
        further = np.where(sound, before.position + 2 * length * first + length**2 * bend - second, 0.0)
        trial = self._evaluate(second + further.clip(-3, 3))
        if (trial.objective < self.point.objective)[self.active].any() and self.progress.left > 1:
            self._move(trial, np.zeros_like(sound))  # A leap can land beside a ridge, one step from its top.
            trial = self._evaluate(self._after_step(trial))
        rose = trial.objective >= self.point.objective
        self.stretch = np.where(rose, np.maximum(self.stretch, 4 * length), np.maximum(length / 4, 1))
        self._move(trial, rose)

    def stop(self, models: np.ndarray, status: Status) -> None:
        self.status[models & self.active] = status
        self.active &= ~models

    def _after_step(self, point: Point) -> np.ndarray:
        return point.position + point.step * np.where(self.objective.coordinates.counted[:, None], 1.0, self.reach)

    def _evaluate(self, position: np.ndarray) -> Point:
        batches: Any = None
        if len(self.active) > 1:
            batches = [batch for batch in self.objective.batches if self.active[batch.subjects].any()] or None
        return self.objective(np.where(self.active & np.isfinite(position), position, self.point.position), batches)

    def _move(self, trial: Point, models: np.ndarray) -> None:
        self.point = Point._make(np.where(models & self.active, *pair) for pair in zip(trial, self.point, strict=True))
        self.progress.record(np.nansum(self.point.objective))
