"""Ascent by any optax optimiser, on all subjects at once or on minibatches of them."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import optax

from latent_core import ascent
from latent_core.optimise import Objective, Point, first_information, information_at, unit_steps
from latent_core.progress import Progress
from mrss_jax.inference.options import Options
from mrss_jax.inference.search import Search
from mrss_jax.likelihood import Likelihood

_FIRST_STAGE = 0.2  # of the iterations


def run_optax(
    search: Search, objective: Objective, point: Point, options: Options, tolerance: float
) -> tuple[Point, int]:
    """An iteration is a pass over all subjects. The optimiser sees the mean loss per subject, with a curvature near 1.

    The curvature at the start is a poor guide to that at the peak, so it is measured again part of the way there.
    """
    subjects, rng, done = point.scores.shape[1], np.random.default_rng(options.seed), 0
    parts = Likelihood(search.study, options.batch_size) if options.batch_size else None
    count, information = len(parts.batched.plan) if parts else 1, first_information(objective, point)

    def minibatches(origin: np.ndarray, units: np.ndarray) -> Iterator[Objective]:
        assert parts is not None
        for index in rng.permutation(count):
            yield partial(_rescaled, search.objective(partial(parts.of_batch, index)), origin, units, count)

    for limit in int(_FIRST_STAGE * options.max_iterations), options.max_iterations:
        origin, units = point.position, unit_steps(point, information) * np.sqrt(subjects)
        optimiser, whole = options.optimiser, partial(_rescaled, objective, origin, units, 1)
        if optimiser == "adam":
            optimiser = optax.adam(optax.cosine_decay_schedule(0.05, 0.9 * (limit - done) * count + 1))
        first = whole(0 * origin)
        points = ascent.optax_points(
            whole, first, optimiser, subjects, partial(minibatches, origin, units) if parts else None
        )
        with Progress(first.value, limit - done, show=False) as progress:
            best, _ = ascent.follow(first, points, progress, tolerance / 100)
        point, done = objective(origin + units @ best.position), done + len(progress.trace) - 1
        information = information_at(objective, point.position, units / np.sqrt(subjects))
    return point, done


def _rescaled(
    objective: Objective, origin: np.ndarray, units: np.ndarray, weight: float, distance: np.ndarray
) -> Point:
    point = objective(origin + units @ distance)
    return Point(distance, weight * point.value, weight * units.T @ point.scores)
