"""Joint draws of the parameters, the states' paths and future outcomes.

Each takes parameters from their posterior or normal approximation, and then whole paths of the states given those. So
anything computed from them holds both uncertainties, also when it is an average over rows or subjects.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from latent_core.errors import NumericalError
from mrss_jax.batched import Batched
from mrss_jax.components.parameters import ParameterTable
from mrss_jax.posterior import Posterior
from mrss_jax.signals import Signal
from mrss_jax.simulate import covariance_root, draw_outcomes
from mrss_jax.study import Study

Draw = tuple[np.ndarray, np.ndarray]
"""Flat parameters, and the states as [row, state]."""

_MOST_REFUSALS = 200  # in a row
_WIDEST_LOG = 3  # A variance near 0 has a huge error on the log scale, which says nothing of its upper range.


def joint_draws(
    study: Study, values: np.ndarray, chosen: Iterator[np.ndarray], draws: int, seed: int
) -> Iterator[Draw]:
    """`chosen` yields parameters around `values`."""
    posterior, table = Posterior(Batched(study), values), study.parameters
    for number, own in enumerate(itertools.islice(chosen, draws)):
        flat = table.to_flat(own)
        yield flat, posterior.draw(flat, seed, number)


def forecast_draws(study: Study, rows: np.ndarray, joint: Iterator[Draw], seed: int) -> pd.DataFrame:
    """A row for each draw and each of these rows, with the states, signals and outcomes."""
    flats, paths = zip(*((flat, path[rows]) for flat, path in joint), strict=True)
    draws = len(flats)
    panel, states, numbers = (
        study.panel.take(np.tile(rows, draws)),
        np.concatenate(paths),
        np.arange(draws).repeat(len(rows)),
    )
    versions = numbers * flats[0].shape[1] + study.groups[panel.codes]
    drawn = draw_outcomes(study, panel, np.hstack(flats), versions, states, np.random.default_rng([seed, 1]))
    table = panel.row_keys().assign(
        **{own.name: Signal.of(study, own).scored(drawn[own.name][1]) for own in study.model.parsed},
        **{f"{name}_signal": drawn[name][0] for name in study.model.outcomes},
        **dict(zip(study.model.states, states.T, strict=False)),
    )
    table.insert(0, "draw", numbers, allow_duplicates=True)
    return table


def normal_draws(
    table: ParameterTable, values: np.ndarray, covariance: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """In mirrored pairs. A variance is drawn on the log scale, and a parameter at its boundary stays there."""
    covariance = np.nan_to_num(covariance)
    sd = np.sqrt(np.diag(covariance))
    factor = np.zeros((len(values), len(sd)))
    factor[table.free] = sd[:, None] * covariance_root(covariance / np.outer(sd, sd).clip(1e-300))

    def moved(shift: np.ndarray) -> np.ndarray:
        logs = (shift / np.where(values > 0, values, 1.0)).clip(-_WIDEST_LOG, _WIDEST_LOG)
        return np.where(table.is_variance, values * np.exp(logs), values + shift)

    refusals = 0
    while refusals < _MOST_REFUSALS:
        shift = factor @ rng.normal(size=len(sd))
        valid = [own for own in (moved(shift), moved(-shift)) if not table.fault(own)]
        refusals = 0 if valid else refusals + 1
        yield from valid
    raise NumericalError("the covariances are too uncertain to draw; fix some of them")
