"""States, forecasts and residuals at given parameters, from the moments of the states' posterior."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from mrss_jax.batched import Batched
from mrss_jax.posterior import Moments, Posterior, filtered_moments
from mrss_jax.rows import leading
from mrss_jax.signals import Signal
from mrss_jax.simulate import covariance_root, draw_outcomes, draw_values
from mrss_jax.study import Study

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
# A large count's law is far narrower than its signal's, so its distribution function needs a fine, even grid.
_GRID = np.linspace(-7, 7, 281)
_DRAWS, _ROWS_AT_ONCE = 4000, 200
_SUMMARIES = "mean", "sd", "lower", "upper", "signal", "signal_sd", "signal_lower", "signal_upper"


class _Forecast(NamedTuple):
    """An outcome's signal in some rows, as a normal law."""

    rows: np.ndarray
    signal: Signal
    centre: np.ndarray
    sd: np.ndarray

    def at(self, scores: np.ndarray) -> np.ndarray:
        return self.centre + self.sd * scores[:, None]


def state_table(study: Study, versions: Sequence[np.ndarray], filtered: bool, level: float) -> pd.DataFrame:
    """With the moments of the mixture over these versions of the parameters."""
    batched, table, reach = Batched(study), study.panel.row_keys(), ndtri((1 + level) / 2)
    every = (
        filtered_moments(batched, own)["so far"] if filtered else Posterior(batched, own).smoothed() for own in versions
    )
    mean, variance = _mixture((own.mean, own.covariance.diagonal(0, 1, 2)) for own in every)
    for index, state in enumerate(study.model.states):
        centre, sd = mean[:, index], np.sqrt(variance[:, index].clip(0))
        columns = {"": centre, "_sd": sd, "_lower": centre - reach * sd, "_upper": centre + reach * sd}
        table = table.assign(**{state + suffix: column for suffix, column in columns.items()})
    return table


def forecast_table(
    study: Study, versions: Sequence[np.ndarray], rows: np.ndarray, one_step: bool, level: float, seed: int
) -> pd.DataFrame:
    """A row for each of these rows and each outcome. One whose formula lacks a covariate there has no forecast.

    Signals are mixed over these versions of the parameters. Variances and the like are at their mean.
    """
    values, batched, found = np.mean(versions, 0), Batched(study), {}
    flat, rng, tails = (
        study.parameters.to_flat(values),
        np.random.default_rng(seed),
        np.array([1 - level, 1 + level]) / 2,
    )
    moments, signals = _moments(batched, values, one_step), [Signal.of(study, own) for own in study.model.parsed]
    every = (moments if len(versions) == 1 else _moments(batched, own, one_step) for own in versions)
    laws = _mixture(
        _signal_laws(signals, study.parameters.to_flat(own), at) for own, at in zip(versions, every, strict=True)
    )
    for outcome, signal, centre, variance in zip(study.model.parsed, signals, *laws, strict=True):
        found[outcome.name] = np.full((len(_SUMMARIES), len(study.panel)), np.nan)
        for own in _forecasts(rows, signal, centre, variance):
            law, shares = own.signal.law(flat, own.at(_NODES)), _WEIGHTS / _WEIGHTS.sum()
            mean = shares @ (means := law.mean())
            sd = np.sqrt((shares @ (law.var() + (means - mean) ** 2)).clip(0))
            if outcome.family.is_gaussian:
                ends = mean + ndtri(tails)[:, None] * sd
            elif outcome.family.name in ("bernoulli", "ordinal"):
                levels = np.arange(1 if own.signal.scores is None else len(own.signal.scores) - 1)
                below = np.array([shares @ law.cdf(np.array(level)) for level in levels])
                ends = np.sort(own.signal.scored((below < tails[:, None, None]).sum(1)), 0)
            else:
                draws = draw_values(own.signal, flat, own.at(ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)), rng)
                ends = np.quantile(draws, tails, 0, method="inverted_cdf")
            found[outcome.name][:, own.rows] = mean, sd, *ends, own.centre, own.sd, *own.at(ndtri(tails))
    _average_over_gates(study, signals, flat, moments, rows, tails, rng, found)
    return _by_outcome(study, rows, {name: dict(zip(_SUMMARIES, own, strict=True)) for name, own in found.items()})


def summary_of_draws(study: Study, rows: np.ndarray, draws: pd.DataFrame, level: float) -> pd.DataFrame:
    """As `forecast_table`, from the table of `forecast_draws`."""
    found, tails = {}, np.array([1 - level, 1 + level]) / 2
    for name in study.model.outcomes:
        columns = np.full((len(_SUMMARIES), len(study.panel)), np.nan)
        columns[:, rows] = _summaries(draws[name], draws[f"{name}_signal"], len(rows), tails)
        found[name] = dict(zip(_SUMMARIES, columns, strict=True))
    return _by_outcome(study, rows, found)


def residual_table(study: Study, values: np.ndarray, seed: int) -> pd.DataFrame:
    """Each value's place in its one-step forecast, as a normal score (Dunn and Smyth 1996).

    A discrete value covers a range of places, from which one is drawn.
    """
    # A stream of its own: the numbers that simulated some data must not also place its values.
    flat, rng, found = study.parameters.to_flat(values), np.random.default_rng([seed, 2]), {}
    signals, shares = [Signal.of(study, own) for own in study.model.parsed], softmax(-(_GRID**2) / 2)
    laws = _signal_laws(signals, flat, _moments(Batched(study), values, one_step=True))
    for outcome, signal, centre, variance in zip(study.model.parsed, signals, *laws, strict=True):
        observed, columns = study.values[:, study.outcomes.index(outcome)], np.full((2, len(study.panel)), np.nan)
        for own in _forecasts(np.flatnonzero(~np.isnan(observed)), signal, centre, variance):
            seen, law = observed[own.rows], own.signal.law(flat, own.at(_GRID))
            if outcome.family.is_gaussian:
                residuals = (seen - own.centre) / np.hypot(own.sd, own.signal.law(flat, own.centre).std())
            else:
                place = shares @ law.cdf(seen)
                if outcome.family.is_discrete:
                    place -= rng.random(len(seen)) * (place - shares @ law.cdf(seen - 1))
                residuals = ndtri(place.clip(1e-12, 1 - 1e-12))
            columns[:, own.rows] = own.centre, residuals
        found[outcome.name] = {"signal": columns[0], "residual": columns[1]}
    table = _by_outcome(study, np.arange(len(study.panel)), found)
    return table[table["observed"].notna()].reset_index(drop=True)


def _moments(batched: Batched, values: np.ndarray, one_step: bool) -> dict[str, Moments]:
    """For each outcome. A row's gates say something of its states, so the outcomes that follow them are given those."""
    model = batched.study.model
    if not one_step:
        return dict.fromkeys(model.outcomes, Posterior(batched, values).smoothed())
    filtered, first = filtered_moments(batched, values), leading(model)
    return {name: filtered["earlier" if name in first else "leading"] for name in model.outcomes}


def _signal_laws(signals: list[Signal], flat: np.ndarray, moments: dict[str, Moments]) -> np.ndarray:
    """Their means and their variances, as [2, outcome, row]."""
    laws = []
    for signal in signals:
        mean, covariance = moments[signal.outcome.name]
        loadings = signal.parts(flat, mean.shape[1])[0]
        laws.append([signal.at(flat, mean), np.einsum("ri,rij,rj->r", loadings, covariance, loadings)])
    return np.swapaxes(laws, 0, 1)


def _mixture(laws: Iterable[Any]) -> tuple[Any, Any]:
    """Its mean and variance, from those of each part."""
    mean = variance = 0.0
    for count, (own_mean, own_variance) in enumerate(laws, 1):
        variance += (own_variance + (own_mean - mean) ** 2 * (1 - 1 / count) - variance) / count
        mean += (own_mean - mean) / count
    return mean, variance


def _forecasts(rows: np.ndarray, signal: Signal, centre: np.ndarray, variance: np.ndarray) -> Iterator[_Forecast]:
    for own in _in_parts(rows[~np.isnan(centre[rows])], _ROWS_AT_ONCE):
        yield _Forecast(own, signal.take(own), centre[own], np.sqrt(variance[own].clip(0)))


def _average_over_gates(
    study: Study,
    signals: list[Signal],
    flat: np.ndarray,
    moments: dict[str, Moments],
    rows: np.ndarray,
    tails: np.ndarray,
    rng: np.random.Generator,
    found: dict[str, np.ndarray],
) -> None:
    """Where an outcome that gates others is empty, it is drawn along with them."""
    gated = {own.outcome.name: own for own in signals if own.outcome.uses & study.model.outcomes.keys()}
    if not gated:
        return
    mean, covariance = moments[list(gated)[-1]]
    for own in _in_parts(rows[np.isnan([found[name][0, rows] for name in gated]).any(0)], _ROWS_AT_ONCE // 4):
        shocks = rng.standard_normal((_DRAWS, *mean[own].shape))
        states = (mean[own] + np.einsum("rij,drj->dri", covariance_root(covariance[own]), shocks)).reshape(
            -1, mean.shape[1]
        )
        panel = study.panel.take(np.tile(own, _DRAWS))
        drawn = draw_outcomes(study, panel, flat, study.groups[panel.codes], states, rng)
        for name, signal in gated.items():
            summaries = _summaries(signal.scored(drawn[name][1]), drawn[name][0], len(own), tails)
            found[name][:, own] = np.where(np.isnan(found[name][0, own]), summaries, found[name][:, own])


def _summaries(values: np.ndarray, signals: np.ndarray, rows: int, tails: np.ndarray) -> list[np.ndarray]:
    """From draws of so many rows, one draw after another."""
    both = np.reshape([values, signals], (2, -1, rows))
    return [
        own
        for draws in both
        for own in (draws.mean(0), draws.std(0), *np.quantile(draws, tails, 0, method="inverted_cdf"))
    ]


def _in_parts(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _by_outcome(study: Study, rows: np.ndarray, found: dict[str, dict[str, np.ndarray]]) -> pd.DataFrame:
    keys, tables = study.panel.row_keys(), []
    for outcome in study.model.parsed:
        observed = Signal.of(study, outcome).scored(study.values[:, study.outcomes.index(outcome)])
        tables.append(keys.assign(outcome=outcome.name, observed=observed, **found[outcome.name]).iloc[rows])
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)
