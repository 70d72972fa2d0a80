"""States and outcomes at given parameters, from the Gaussian approximation of the states' posterior."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtri

from latent_core.errors import NumericalError
from mrss_jax.likelihood import Given, Likelihood
from mrss_jax.signals import Signal
from mrss_jax.study import Study

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
_DRAWS, _ROWS_AT_ONCE = 4000, 500


def state_table(study: Study, parameters: Mapping[str, float], given: Given, level: float) -> pd.DataFrame:
    mode, covariance = Likelihood(study).states(study.parameters.values(parameters), given)
    table, reach = study.panel.keys(study.panel.codes, study.panel.steps), ndtri((1 + level) / 2)
    for index, state in enumerate(study.model.states):
        centre, sd = mode[:, index], np.sqrt(covariance[:, index, index].clip(0))
        table[[state, f"{state}_sd", f"{state}_lower", f"{state}_upper"]] = np.c_[
            centre, sd, centre - reach * sd, centre + reach * sd
        ]
    return table


def forecast_table(
    study: Study, parameters: Mapping[str, float], given: Given, level: float, seed: int
) -> pd.DataFrame:
    """A row for each row and outcome. One whose formula lacks a value there has none."""
    mode, covariance = Likelihood(study).states(study.parameters.values(parameters), given)
    rng, tails, tables = np.random.default_rng(seed), [(1 - level) / 2, (1 + level) / 2], []
    for outcome in study.model.parsed:
        signal, observed = Signal.of(study, outcome), study.values[:, study.outcomes.index(outcome)]
        loadings, offsets = signal.parts(parameters, mode.shape[1])
        centre = np.where(signal.known, (loadings * mode).sum(1) + offsets, np.nan)
        sd = np.where(signal.known, np.sqrt(np.einsum("ri,rij,rj->r", loadings, covariance, loadings).clip(0)), np.nan)
        columns = {
            "outcome": outcome.name,
            "observed": np.r_[signal.scores, np.nan][np.nan_to_num(observed, nan=-1).astype(int)]
            if signal.levels
            else observed,
            "mean": signal.sizes
            * (signal.mean(parameters, centre[:, None] + sd[:, None] * _NODES) @ _WEIGHTS)
            / _WEIGHTS.sum(),
        }
        columns["lower"], columns["upper"] = _predictive_interval(signal, parameters, centre, sd, tails, rng)
        tables.append(
            study.panel.keys(study.panel.codes, study.panel.steps).assign(**columns, signal=centre, signal_sd=sd)
        )
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def _predictive_interval(
    signal: Signal,
    parameters: Mapping[str, float],
    centre: np.ndarray,
    sd: np.ndarray,
    tails: list[float],
    rng: np.random.Generator,
) -> np.ndarray:
    family, shape = signal.outcome.family, signal.shape(parameters)
    if family.is_gaussian:
        return centre + ndtri(tails)[:, None] * np.sqrt(sd**2 + shape)
    ends, usable = np.full((2, len(centre)), np.nan), np.flatnonzero(signal.known & (signal.sizes >= 0))
    spread = ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
    for rows in np.split(usable, range(_ROWS_AT_ONCE, len(usable), _ROWS_AT_ONCE)):
        signals = (centre[rows, None] + sd[rows, None] * spread).ravel()
        try:
            draws = family.draw(signals, signal.sizes[rows].repeat(_DRAWS), shape, rng).reshape(-1, _DRAWS)
        except ValueError:
            raise NumericalError(
                f"cannot forecast '{signal.outcome.name}': its signal reaches {signals.max():.3g}"
            ) from None
        ends[:, rows] = np.quantile(signal.scores[draws] if signal.levels else draws, tails, 1, method="inverted_cdf")
    return ends
