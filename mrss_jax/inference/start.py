"""Starting values from regressions.

Each state has an anchor: an outcome that loads on it, with a fixed loading if there is one. The
anchor's residuals stand in for the state. Their autocovariances give its dynamics, and a GLM of each
outcome on its covariates and these stand-ins gives the coefficients and loadings.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mrss_jax.components.formulas import Column
from mrss_jax.kernels.families import Bernoulli, Gaussian, Ordinal, Poisson
from mrss_jax.study import Study

_OVERDISPERSION = 0.5  # assumed variance that the states add to a non-Gaussian outcome's signal


@dataclass(frozen=True)
class Start:
    values: np.ndarray  # [named parameter]
    signal_sd: np.ndarray  # [outcome]: a large change in each signal
    state_mean: np.ndarray  # [state]
    state_sd: np.ndarray  # [state]


def starting_values(study: Study) -> Start:
    table, states = study.parameters, study.parameters.layout.states
    flat = table.to_flat(table.fixed).max(1)  # NaN marks what is still to be chosen, in any group.
    arrays = table.layout.split(flat)
    has_mean = (arrays.drift != 0) | (arrays.initial_mean != 0) | table.layout.diffuse
    residuals, gate_effects = zip(
        *(_residuals(study, arrays, index, has_mean) for index in range(len(study.outcomes))), strict=True
    )
    signal_sd = np.array(
        [
            _root_mean_square(own) if outcome.family.is_gaussian else 1.0
            for outcome, own in zip(study.outcomes, residuals, strict=True)
        ]
    )

    anchors = _choose_anchors(study, arrays)
    mean, sd, stand_ins = np.zeros(states), np.ones(states), np.zeros((states, len(study.panel)))
    explained = np.zeros(len(study.outcomes))
    # Twice what fixed covariances need, beside the other state's variance or else one like it.
    partners = np.where(np.diag(arrays.noise) > 0, np.diag(arrays.noise), abs(arrays.noise).clip(1e-300))
    least_noise = 2 * states * np.nansum(arrays.noise**2 / partners, 1)
    for state, (index, column) in anchors.items():
        sharing = [other for other, anchor in anchors.items() if anchor[0] == index]
        persistence, share = _autocorrelation(study, residuals[index])
        share /= len(sharing)
        variance = share * _root_mean_square(residuals[index]) ** 2
        if not study.outcomes[index].family.is_gaussian:
            variance = np.clip(variance, 0.1, 2.0)
        explained[index] += share
        # States that share an anchor must differ, or the start is a saddle.
        _fill(arrays.transition, (state, state), persistence ** (1 + sharing.index(state)))
        renewal = max(1 - arrays.transition[state, state] ** 2, 1 - persistence)

        place, gate = study.entry(index, column).index, _root_mean_square(column.values[column.values != 0])
        pinned = [arrays.noise[state, state] / renewal, arrays.initial_variance[state, state], 1.0]
        _fill(arrays.loadings, place, np.sqrt(variance / next(value for value in pinned if value > 0)) / gate)
        loading = arrays.loadings[place]
        mean[state], sd[state] = (
            gate_effects[index].get(column.name, 0.0) / loading,
            np.sqrt(variance) / abs(loading * gate),
        )
        stand_ins[state] = mean[state] + share * np.nan_to_num(residuals[index]) * column.values / gate**2 / loading
        _fill(arrays.noise, (state, state), max(sd[state] ** 2 * renewal, least_noise[state]))

    for state in range(states):
        _fill(arrays.transition, (state, state), 0.5)
        _fill(arrays.noise, (state, state), max(0.5, least_noise[state]))
        _fill(arrays.drift, state, mean[state] * (1 - arrays.transition[state, state]))
        _fill(arrays.initial_mean, state, mean[state])
        _fill(arrays.initial_variance, (state, state), sd[state] ** 2)

    # Where every state is known, nothing can absorb a misfit, so those rows count for more.
    is_first = np.diff(study.panel.codes, prepend=-1) > 0
    has_spread = np.logical_or(table.layout.settled_variances, table.layout.diffuse) | (
        np.diag(arrays.initial_variance) > 0
    )
    is_known = is_first & ~has_spread[:, None]
    least_variance = 0.01 * signal_sd**2
    least_variance[len(signal_sd) - table.layout.correlated :] += 2 * np.nansum(abs(arrays.covariances), 1)
    overdispersion = np.where(is_known.all(0), 0.0, _OVERDISPERSION)
    for index, outcome in enumerate(study.outcomes):
        # An outcome's own residuals would explain it perfectly.
        own = [state for state, anchor in anchors.items() if anchor[0] == index]
        guesses = np.where(np.isin(range(states), own)[:, None], mean[:, None], stand_ins)
        paths = dict(zip(study.model.states, np.where(is_known, arrays.initial_mean[:, None], guesses), strict=False))
        regressors = [column.values * paths.get(column.state or "", 1.0) for column in study.columns[index]]
        entries = [study.entry(index, column) for column in study.columns[index]]
        known = np.array([getattr(arrays, entry.array)[entry.index] for entry in entries])
        estimates, errors = _regress(*_simplified(study, index), regressors, known, overdispersion)
        for entry, estimate in zip(entries, estimates, strict=True):
            getattr(arrays, entry.array)[entry.index] = estimate
        left = _root_mean_square(errors) ** 2 * (1 - explained[index] if own else 0.7)
        _fill(arrays.variances, index, max(left, least_variance[index]) if outcome.family.is_gaussian else 0.3)
        if isinstance(outcome.family, Ordinal):
            ends = outcome.family.rough_ends(study.values[:, index], len(study.ordinal[outcome.name]) - 1)
            for level, width in enumerate(np.diff(ends), 1):
                _fill(arrays.widths, (index, level), width)

    return Start(np.where(table.free, np.nan_to_num(table.from_flat(flat)), table.fixed), signal_sd, mean, sd)


def working_values(study: Study, index: int) -> np.ndarray:
    """An outcome's values, carried over to the scale of its signal."""
    family, values = _simplified(study, index)
    if not isinstance(family, Bernoulli):
        return family.guess(values)
    regressors = [np.ones(len(values)), *(column.values for column in study.columns[index] if not column.state)]
    estimates, residuals = _regress(family, values, regressors, np.full(len(regressors), np.nan))
    return estimates @ regressors + residuals


def _simplified(study: Study, index: int) -> tuple[Any, np.ndarray]:
    return study.outcomes[index].family.simplified(study.values[:, index], study.sizes[:, index])


def _fill(array: np.ndarray, index: Any, value: float) -> None:
    if np.isnan(array[index]):
        array[index] = value


def _root_mean_square(values: np.ndarray) -> float:
    """Of the values that are present; 1 if that would be 0."""
    present = values[~np.isnan(values)]
    return float(np.sqrt(present @ present / max(len(present), 1))) or 1.0


def _choose_anchors(study: Study, arrays: Any) -> dict[int, tuple[int, Column]]:
    """For each state that has one: its anchor's position, and the loading's column."""
    anchors: dict[int, tuple[int, Column]] = {}
    for state, name in enumerate(study.model.states):
        ranked: list[tuple[tuple, tuple[int, Column]]] = []
        for index, columns in enumerate(study.columns):
            for column in columns:
                if column.state == name and (loading := arrays.loadings[study.entry(index, column).index]) != 0:
                    is_taken = any(anchor[0] == index for anchor in anchors.values())
                    is_coarse = not study.outcomes[index].family.is_gaussian
                    ranked.append(((np.isnan(loading), is_taken, is_coarse, len(ranked)), (index, column)))
        if ranked:
            anchors[state] = min(ranked)[1]
    return anchors


def _residuals(study: Study, arrays: Any, index: int, has_mean: np.ndarray) -> tuple[np.ndarray, dict[str, float]]:
    """What an outcome's covariates and the states' means leave unexplained, and each gate's mean effect."""
    moving = [state for state, moves in zip(study.model.states, has_mean, strict=False) if moves]
    columns = [column for column in study.columns[index] if column.state is None or column.state in moving]
    known = [np.nan if column.state else arrays.coefficients[study.entry(index, column).index] for column in columns]
    regressors = [column.values for column in columns]
    estimates, residuals = _regress(*_simplified(study, index), regressors, np.array(known))
    return residuals, {column.name: estimate for column, estimate in zip(columns, estimates, strict=True)}


def _autocorrelation(study: Study, residuals: np.ndarray) -> tuple[float, float]:
    """An AR(1) coefficient per time step, and the share of the residuals' variance that follows it."""
    seen = ~np.isnan(residuals)
    scaled, codes, times = (
        residuals[seen] / _root_mean_square(residuals),
        study.panel.codes[seen],
        study.panel.steps[seen],
    )
    first, second = ((scaled[lag:] * scaled[:-lag])[codes[lag:] == codes[:-lag]] for lag in (1, 2))
    if not len(second) or first.mean() <= 0:
        return 0.5, 0.3
    per_row = np.clip(second.mean() / first.mean(), 0.3, 0.95)
    step = max(np.diff(times)[codes[1:] == codes[:-1]].mean(), 1)
    return float(per_row ** (1 / step)), float(np.clip(first.mean() / per_row, 0.2, 0.9))


def _regress(
    family: Bernoulli | Gaussian | Poisson,
    values: np.ndarray,
    regressors: list[np.ndarray],
    known: np.ndarray,
    overdispersion: Any = _OVERDISPERSION,
) -> tuple[np.ndarray, np.ndarray]:
    """A rough GLM for the coefficients that are NaN in `known`, and its residuals on the signal's scale."""
    seen, free = ~np.isnan(values), np.isnan(known)
    design = np.reshape(regressors, (len(known), len(values)))[:, seen]
    offset, design, observed = known[~free] @ design[~free], design[free], values[seen]
    spread = np.broadcast_to(overdispersion, len(values))[seen]
    norms = np.sqrt((design**2).sum(1))
    norms[norms == 0] = 1
    design /= norms[:, None]

    signals, estimates = family.guess(observed), known.copy()
    for _ in range(1 if family.is_gaussian else 4):
        slope = family.mean_slope(mean := family.mean(signals))
        working, weighted = (signals + (observed - mean) / slope, design * (slope / (1 + spread * slope)))
        solution = np.linalg.lstsq(weighted @ design.T, weighted @ (working - offset), rcond=1e-12)[0]
        signals = offset + solution @ design
        if not family.is_gaussian:
            signals = signals.clip(-8, family.guess(observed).max(initial=0) + 7)
    estimates[free] = solution / norms

    residuals = np.full(len(values), np.nan)
    slope = family.mean_slope(mean := family.mean(signals))
    residuals[seen] = observed - signals if family.is_gaussian else ((observed - mean) / slope).clip(-4, 4)
    return estimates, residuals
