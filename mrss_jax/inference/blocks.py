"""The fit of Xu et al.: a start that treats every outcome as Gaussian, and then cycles over blocks of parameters."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from latent_core.optimise import Objective, Point, information_at, maximise, newton_step, promised_gain, unit_steps
from mrss_jax.components.names import spelling
from mrss_jax.inference.search import Search
from mrss_jax.inference.start import working_values
from mrss_jax.likelihood import Likelihood
from mrss_jax.study import Study

_OUTCOMES = "loadings", "coefficients", "variances", "widths", "covariances"
_MEANS, _NOISE, _TRANSITION = ("drift", "initial_mean"), ("noise", "initial_variance"), ("transition",)
_ROUNDS_PER_HESSIAN = 9


def gaussian_start(study: Study, given: Mapping[str, float]) -> dict[str, float]:
    """The estimates that carry over from a Gaussian model of the values on their signals' scale."""
    model, table = study.model, study.parameters
    shapes = {
        spelling(name)
        for entry in table.entries
        if entry.array in _OUTCOMES[2:]
        for name in (entry.name, entry.shared_name or entry.name)
    }
    gaussian = replace(
        model,
        outcomes={name: {"family": "gaussian", "formula": own["formula"]} for name, own in model.outcomes.items()},
        errors="diagonal",
        group=None,
        separate=(),
        fixed={
            name: value
            for name, value in model.fixed.items()
            if spelling(name) not in shapes and "@" not in spelling(name)
        },
    )
    responses = {outcome.name: working_values(study, index) for index, outcome in enumerate(study.outcomes)}
    simple = Study(gaussian, study.panel, study.levels, responses=responses)
    search = Search(simple, Likelihood(simple), {})
    first = search.first_point(search.likelihood, np.zeros(len(search.coordinates)))
    position = maximise(search.objective(search.likelihood), first, 200).point.position
    values = search.coordinates.values(position)
    # A variance that has vanished here would have no slope to grow by.
    found = simple.parameters.named(
        np.where(simple.parameters.is_variance, np.fmax(values, search.start.values / 10), values)
    )
    free = [entry for entry, is_free in zip(table.entries, table.free, strict=True) if is_free]
    carried = {entry.name: found[name] for entry in free if (name := entry.shared_name or entry.name) in found}
    chosen = set(map(spelling, given))
    return {name: value for name, value in carried.items() if spelling(name) not in chosen} | dict(given)


def cycle_blocks(search: Search, objective: Objective, point: Point, limit: int, tolerance: float) -> tuple[Point, int]:
    """A round updates the outcomes' parameters, the drift, and every third time the noise, each by a Newton step.

    The transition follows each of them.
    """
    arrays, information = [entry.array for entry in search.coordinates.entries], None
    for done in range(limit):
        if done % _ROUNDS_PER_HESSIAN == 0 or done < 3:
            information = information_at(objective, point.position, unit_steps(point, information))
        if information is None or promised_gain(point, information) < tolerance:
            return point, done
        for block in _OUTCOMES, _MEANS, *([_NOISE] if done % 3 == 2 else []):
            for own in block, _TRANSITION:
                if (among := np.isin(arrays, own)).any():
                    point = newton_step(objective, point, information, among)
    return point, limit
