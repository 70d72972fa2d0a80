"""Treatment effects: an outcome's mean with the treatment, less its mean without, at the same states.

Each draw takes parameters from their normal approximation, and then whole paths of the states given
those. So intervals hold both uncertainties, also for averages over rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from latent_core.errors import InputError, NumericalError
from latent_core.panel import Panel
from mrss_jax.likelihood import Likelihood
from mrss_jax.signals import Signal
from mrss_jax.study import Study

Scale = Literal["response", "signal"]


def effect_table(
    study: Study,
    parameters: Mapping[str, float],
    covariance: pd.DataFrame,
    treatment: str | None,
    by: Sequence[str],
    scale: Scale,
    level: float,
    draws: int,
    seed: int,
) -> pd.DataFrame:
    """Averages over the rows that share their values of the columns `by`."""
    panel, treatment = study.panel, _checked_treatment(study, treatment)
    outcomes = [
        own
        for own in study.model.parsed
        if any(part.column == treatment for term in own.terms for part in term.factors)
    ]
    arms = [
        [Signal.of(study, outcome, panel.with_constant(treatment, value)) for value in (1, 0)] for outcome in outcomes
    ]
    groups, keys = _groups(panel, by)
    counts = np.array([np.bincount(groups, treated.known) for treated, _ in arms])
    found, likelihood, rng = np.empty((draws, *counts.shape)), Likelihood(study), np.random.default_rng(seed)
    likelihood.laplace(study.parameters.values(parameters))  # Each draw's search then starts from this mode.

    for draw, values in enumerate(_parameter_draws(study, parameters, covariance, draws, rng)):
        named, states = (
            dict(zip(study.parameters.names, values, strict=True)),
            likelihood.draw_states(values, int(rng.integers(2**32))),
        )
        for index, pair in enumerate(arms):
            signals = [arm.at(named, states) for arm in pair]
            with_it, without = signals if scale == "signal" else [pair[0].mean(named, own) for own in signals]
            found[draw, index] = np.bincount(groups, np.where(pair[0].known, with_it - without, 0.0))
    found /= np.where(counts > 0, counts, np.nan)

    lower, upper = np.quantile(found, [(1 - level) / 2, (1 + level) / 2], 0)
    summaries = {
        "effect": found.mean(0),
        "sd": found.std(0, ddof=1),
        "lower": lower,
        "upper": upper,
        "rows": counts.astype(int),
    }
    tables = [
        keys.assign(outcome=own.name, **{name: part[index] for name, part in summaries.items()})
        for index, own in enumerate(outcomes)
    ]
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def _checked_treatment(study: Study, treatment: str | None) -> str:
    """By default, the one column that gates a loading."""
    terms = [term for outcome in study.model.parsed for term in outcome.terms]
    used = {part.column for term in terms for part in term.factors} - set(study.model.states)
    gates = used & {part.column for term in terms if term.state for part in term.factors}
    if treatment is None and len(gates) == 1:
        (treatment,) = gates
    if treatment not in used:
        raise InputError(f"name the treatment, which is a column of the formulas: {', '.join(sorted(gates or used))}")
    assert treatment is not None
    values = study.panel.levels(treatment, [0, 1])
    if np.isnan(values).all():
        raise InputError(f"column '{treatment}' is empty")
    return treatment


def _groups(panel: Panel, by: Sequence[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's group, and a row of keys for each group."""
    own = panel.keys(panel.codes, panel.steps)
    keys = pd.DataFrame({name: own[name] if name in own else panel.column(name).to_numpy() for name in by}, own.index)
    groups = keys.groupby(list(by), dropna=False, sort=False).ngroup().to_numpy() if by else np.zeros(len(panel), int)
    return groups, keys.iloc[np.unique(groups, return_index=True)[1]].reset_index(drop=True)


def _parameter_draws(
    study: Study, parameters: Mapping[str, float], covariance: pd.DataFrame, draws: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """In mirrored pairs. A variance is drawn on the log scale, and one at its boundary stays there."""
    table = study.parameters
    centre = table.values(parameters)
    sizes, axes = np.linalg.eigh(covariance.reindex(index=table.names, columns=table.names).fillna(0.0).to_numpy())
    factor, is_scale = axes * np.sqrt(sizes.clip(0)) * table.free[:, None], table.is_variance & (centre > 0)
    for _ in range(100 * draws):
        shift = factor @ rng.normal(size=len(centre))
        pair = [
            np.where(
                is_scale,
                centre * np.exp((own / np.where(is_scale, centre, 1)).clip(-3, 3) * is_scale),
                centre + own * ~table.is_variance,
            )
            for own in (shift, -shift)
        ]
        if all(map(table.is_valid, pair)):
            yield from pair[:draws]
            if (draws := draws - 2) <= 0:
                return
    raise NumericalError("the noise covariances are too uncertain to draw; fix some of them")
