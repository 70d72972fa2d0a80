"""Draws of states and outcomes on a table's subjects, times and covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from latent_core.errors import InputError, NumericalError
from latent_core.panel import Panel, Table
from mrss_jax.batched import Batched
from mrss_jax.components.specification import Outcome, Specification
from mrss_jax.posterior import Posterior, prior_paths
from mrss_jax.rows import as_panel, given_columns, time_numbers
from mrss_jax.signals import Signal
from mrss_jax.study import Levels, Study, ordinal_levels


def simulate_design(
    model: Specification, design: Table | Panel, parameters: Mapping[str, float], levels: Levels | None, seed: int
) -> pd.DataFrame:
    """With a value of every outcome in every row, unless the model says that it was not measured."""
    panel = as_panel(model, design)
    ordinal = {own.name: ordinal_levels(own, levels, panel) for own in model.parsed if own.family.name == "ordinal"}
    for outcome in model.parsed:  # Until they are drawn, the outcomes hold a value that their families allow.
        panel = panel.with_column(outcome.name, ordinal.get(outcome.name, [float(outcome.family.name == "gamma")])[0])
    study = Study(model, panel, levels, ordinal)
    if diffuse := [
        own for own in model.states if model.start_of(own) == "diffuse" and model.held("initial_mean", own) is None
    ]:
        raise InputError(f"a diffuse start cannot be drawn; fix initial_mean[{diffuse[0]}] to say where to begin")
    return Replicator(study, study.parameters.values(parameters), is_design=True).table(seed)


class Replicator:
    """New data like a study's, with the same empty cells. A diffuse state begins where the subject's values put it.

    Where the model says what is measured, a step that was not may now be. It then takes its covariates and its empty
    cells from one of the subject's measured rows.
    """

    def __init__(self, study: Study, values: np.ndarray, *, is_design: bool = False) -> None:
        self._study, self._batched, self._values = study, Batched(study), values
        self._diffuse, self._first = np.array(study.parameters.layout.diffuse), None
        if self._diffuse.any() and not is_design:
            first = Posterior(self._batched, values).smoothed().mean[study.panel.starts]
            self._first = np.nan_to_num(first.T[self._diffuse])

    def table(self, seed: int) -> pd.DataFrame:
        model, (panel, states, _) = self._study.model, self.draw(seed)
        return panel.row_keys().assign(
            **{name: panel.column(name).array for name in (*given_columns(model), *model.outcomes)},
            **{f"true_{state}": path for state, path in zip(model.states, states.T, strict=False)},
        )

    def draw(self, seed: int, values: np.ndarray | None = None) -> tuple[Panel, np.ndarray, dict[str, np.ndarray]]:
        """The new rows, their states, and each outcome's values as numbers; by default at the study's parameters."""
        study, table, rng = self._study, self._study.parameters, np.random.default_rng(seed)
        flat = table.to_flat(self._values if values is None else values)[:, study.groups]
        if self._first is not None:
            flat[table.places.initial_mean[self._diffuse]] = self._first
        states = prior_paths(self._batched, flat, seed)
        if not np.isfinite(states).all():
            raise NumericalError("cannot draw the states: they explode over these times")

        panel, seen = study.panel, {own.name: ~np.isnan(study.values[:, k]) for k, own in enumerate(study.outcomes)}
        wanted = dict(seen)
        for indicator in (own for own in study.model.parsed if own.measures):
            donors = _donors(panel, np.any([seen[name] for name in indicator.measures], 0), rng)
            gates = {
                name for own in study.model.parsed if own.name in indicator.measures for name in own.uses & seen.keys()
            }
            wanted |= {
                name: seen[name] | seen[name][donors] for name in {*indicator.measures, *gates} - {indicator.name}
            }
            panel = panel.filled_from(donors)
        drawn = {
            name: own for name, (_, own) in draw_outcomes(study, panel, flat, panel.codes, states, rng, wanted).items()
        }
        for own in study.model.parsed:
            panel = panel.with_column(own.name, _as_typed(drawn[own.name], own, study.ordinal.get(own.name)))
        return panel, states, drawn


def _donors(panel: Panel, measured: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For a row of a step that was not measured, one of the subject's that was, or anyone's. For others, itself."""
    times, rows, counts = time_numbers(panel), np.flatnonzero(measured), np.bincount(panel.codes, measured).astype(int)
    if not len(rows):
        return np.arange(len(panel))
    own = (counts.cumsum() - counts)[panel.codes] + rng.integers(counts[panel.codes].clip(1))
    chosen = rows[np.where(counts[panel.codes] > 0, own, rng.integers(len(rows), size=len(panel)))]
    return np.where(np.bincount(times, measured)[times] > 0, np.arange(len(panel)), chosen)


def draw_outcomes(
    study: Study,
    panel: Panel,
    flat: np.ndarray,
    versions: np.ndarray,
    states: np.ndarray,
    rng: np.random.Generator,
    wanted: Mapping[str, np.ndarray] | None = None,
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each outcome's signals and values in the rows of `panel`, whose parameters are those `versions` of `flat`.

    A value is NaN where it is not `wanted` or not measured, or its law lacks a column. Without `wanted`, the
    rows are forecast: everything is measured, and a gate that the table has stays as it is.
    """
    errors, drawn = _gaussian_errors(study, flat, versions, rng), {}
    kept = dict(wanted or {})
    for outcome in _in_order(study.model):
        signal = replace(Signal.of(study, outcome, panel), versions=versions)
        signals, values = signal.at(flat, states), np.full(len(panel), np.nan)
        rows = np.flatnonzero(~np.isnan(signals) & kept.get(outcome.name, True))
        if outcome.family.is_gaussian:
            values[rows] = (signals + errors[outcome.name])[rows]
        elif len(rows):
            values[rows] = draw_values(signal.take(rows), flat, signals[rows], rng)
        if wanted is None:
            given = (
                panel.numbers(outcome.name)
                if signal.scores is None
                else panel.levels(outcome.name, study.ordinal[outcome.name])
            )
            values = np.where(np.isnan(given), values, given)
        elif outcome.measures:  # Rows at one time are measured together.
            times = time_numbers(panel)
            values[np.diff(times, prepend=-1) == 0] = np.nan
            kept |= {name: kept[name] & (np.bincount(times, values == 1)[times] > 0) for name in outcome.measures}
        drawn[outcome.name] = signals, values
        panel = panel.with_column(outcome.name, _as_typed(values, outcome, study.ordinal.get(outcome.name)))
    return drawn


def draw_values(signal: Signal, flat: np.ndarray, signals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.reshape(signal.law(flat, signals).rvs(random_state=rng), signals.shape)
    except ValueError:
        raise NumericalError(f"cannot draw '{signal.outcome.name}': its signal reaches {signals.max():.3g}") from None


def covariance_root(matrices: np.ndarray) -> np.ndarray:
    """Factors that turn standard normals into draws with these covariances, [..., i, j], which may be singular."""
    sizes, axes = np.linalg.eigh(matrices)
    return axes * np.sqrt(sizes.clip(0))[..., None, :]


def _in_order(model: Specification) -> list[Outcome]:
    """An outcome comes after its gates, and after the one that says whether it is measured."""
    outcomes = {outcome.name: outcome for outcome in model.parsed}
    earlier = {
        name: [other for other in outcomes if other in own.uses or name in outcomes[other].measures]
        for name, own in outcomes.items()
    }
    try:
        return [outcomes[name] for name in TopologicalSorter(earlier).static_order()]
    except CycleError as error:
        raise InputError(f"cannot draw outcomes that depend on each other: {', '.join(error.args[1][1:])}") from None


def _gaussian_errors(
    study: Study, flat: np.ndarray, versions: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    names = [outcome.name for outcome in study.outcomes if outcome.family.is_gaussian]
    arrays, normals = study.parameters.layout.split(flat), rng.standard_normal((len(names), len(versions)))
    sd = np.sqrt(arrays.variances[len(study.outcomes) - len(names) :])
    if len(arrays.covariances):
        correlations = arrays.covariances / (sd * sd[:, None]).clip(1e-300) + np.eye(len(names))[..., None]
        normals = np.einsum("rij,jr->ir", covariance_root(correlations.T)[versions], normals)
    return dict(zip(names, sd[:, versions] * normals, strict=True))


def _as_typed(values: np.ndarray, outcome: Outcome, levels: Sequence[str] | None) -> Any:
    """Counts as whole numbers, and ordinal values as their levels."""
    if levels is not None:
        labels = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), levels, ordered=True)
        numbers = pd.to_numeric(levels, errors="coerce")
        return labels if np.isnan(numbers).any() else np.asarray(labels.rename_categories(numbers))
    return values.astype(int) if outcome.family.is_discrete and not np.isnan(values).any() else values
