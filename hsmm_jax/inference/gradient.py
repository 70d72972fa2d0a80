"""Gradient ascent on the objective that EM climbs."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hsmm_jax.inference.objective import Objective, Point
from latent_core.batches import Batch
from latent_core.progress import Progress


def run_ascent(
    objective: Objective,
    start: Point,
    progress: Progress,
    tolerance: float,
    optimiser: Any,
    batch_size: int | None,
    seed: int,
) -> tuple[Point, np.ndarray]:
    """The best point, and each model's `Status`."""
    import optax

    from latent_core import ascent, optimise

    is_lbfgs, rng = optimiser is None and batch_size is None, np.random.default_rng(seed)
    models, splits = np.isfinite(start.objective), -(-len(objective.subjects) // (batch_size or 10**9))
    # L-BFGS is far quicker in units of a standard error.
    units = 1 / np.sqrt(np.nan_to_num(start.information) + 1) if is_lbfgs else np.ones_like(start.position)

    def evaluate(batches: list[Batch] | None, distance: np.ndarray) -> optimise.Point:
        point = objective(start.position + units * distance.reshape(units.shape), batches)
        gradient = np.where(models, point.gradient * units, 0.0).reshape(-1, 1)
        return optimise.Point(distance, point.objective[models].sum(), gradient)

    def minibatches() -> Iterator[optimise.Objective]:
        for subjects in np.array_split(rng.permutation(objective.subjects), splits):
            yield partial(evaluate, objective.decoder.plan(subjects, like=objective.batches))

    whole = partial(evaluate, None)
    first = whole(np.zeros(units.size))
    if is_lbfgs:
        points = ascent.lbfgs_points(whole, first)
    else:
        optimiser = optimiser or optax.adam(optax.cosine_decay_schedule(0.1, 0.9 * progress.left * splits + 1))
        points = ascent.optax_points(whole, first, optimiser, objective.days, minibatches if batch_size else None)
    best, status = ascent.follow(first, points, progress, tolerance)
    point = objective(start.position + units * best.position.reshape(units.shape))
    # Too small a learning rate also leaves the objective unchanged.
    promised = (point.gradient**2 / (point.information + 1)).sum(0) / 2
    stalled = (promised > max(100 * tolerance, 0.01)) & (status == "converged")
    return point, np.where(stalled, "stalled", status).astype(object)
