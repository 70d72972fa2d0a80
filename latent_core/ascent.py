"""Gradient ascent with any optax optimiser, on all subjects at once or on minibatches of them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
import optax

from latent_core.optimise import Objective, Point, backtrack
from latent_core.progress import Progress, Status

_PATIENCE = 5  # iterations without a change
_LBFGS = optax.scale_by_lbfgs(memory_size=30)
_forget, _direction = jax.jit(_LBFGS.init), jax.jit(_LBFGS.update)


def follow(start: Point, points: Iterator[Point], progress: Progress, tolerance: float) -> tuple[Point, Status]:
    """The best of the points, taken until they settle."""
    best = start
    while not progress.is_spent:
        point = next(points)
        progress.record(point.value)
        if not np.isfinite(point.value):
            return best, "not finite"
        best = point if point.value >= best.value else best
        if len(progress.trace) > _PATIENCE and np.ptp(progress.trace[-1 - _PATIENCE :]) < tolerance:
            return best, "converged" if point.value > best.value - 10 * tolerance else "objective fell"
    return best, "objective fell" if best is start and len(progress.trace) > 1 else "iteration limit"


def lbfgs_points(objective: Objective, point: Point) -> Iterator[Point]:
    """L-BFGS with backtracking, so the value never falls."""
    memory = None
    while True:
        with jax.enable_x64(True):
            descent, memory = _direction(-point.gradient, memory or _forget(point.position), point.position)
        direction = -np.asarray(descent)
        moved = backtrack(objective, point, direction, slope) if (slope := direction @ point.gradient) > 0 else None
        point, memory = (point, None) if moved is None else (moved, memory)
        yield point


def optax_points(
    objective: Objective,
    point: Point,
    optimiser: optax.GradientTransformation,
    size: float,
    minibatches: Callable[[], Iterable[Objective]] | None = None,
) -> Iterator[Point]:
    """The point after each update or, with `minibatches`, after an update from each estimate that they give.

    The optimiser minimises -objective / `size`.
    """
    update = _Update(optax.with_extra_args_support(optimiser), point.position, size)
    while True:
        position = point.position
        for part in [] if minibatches is None else minibatches():
            position = update(part, part(position))
        point = objective(update(objective, point) if minibatches is None else position)
        yield point


class _SearchesLinesError(Exception):
    """The optimiser calls the loss itself. That runs on the host, so its updates cannot be compiled."""


class _Update:
    def __init__(self, optimiser: optax.GradientTransformationExtraArgs, start: np.ndarray, size: float) -> None:
        def update(state: Any, position: Any, loss: Any, gradient: Any, loss_at: Any = _refuse) -> tuple[Any, Any]:
            return optimiser.update(gradient, state, position, value=loss, grad=gradient, value_fn=loss_at)

        self._size = size
        self._update: Any = update
        self._compiled: Any = jax.jit(update)
        with jax.enable_x64(True):
            self._state = jax.jit(optimiser.init)(start)

    def __call__(self, objective: Objective, point: Point) -> np.ndarray:
        def loss_and_gradient(position: Any) -> tuple[Any, np.ndarray]:
            with jax.disable_jit(False):
                found = point if np.array_equal(position, point.position) else objective(np.asarray(position))
            return np.float64(-found.value / self._size), -found.gradient / self._size

        inputs = self._state, point.position, *loss_and_gradient(point.position)
        with jax.enable_x64(True):
            try:
                step, self._state = (self._compiled or _refuse)(*inputs)
            except _SearchesLinesError:
                self._compiled, loss_at = None, jax.custom_vjp(lambda position: loss_and_gradient(position)[0])
                loss_at.defvjp(loss_and_gradient, lambda gradient, weight: (weight * gradient,))
                with jax.disable_jit():
                    step, self._state = self._update(*jax.tree.map(jax.numpy.asarray, inputs), loss_at)
        return point.position + np.asarray(step)


def _refuse(*inputs: Any) -> Any:
    raise _SearchesLinesError
