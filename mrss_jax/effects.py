"""Treatment effects: an outcome's mean with the treatment, less its mean without, at the same states."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from latent_core.errors import InputError
from latent_core.panel import Panel
from mrss_jax.components.specification import Specification
from mrss_jax.signals import Signal
from mrss_jax.study import Study

Scale = Literal["response", "signal"]


def effect_table(
    study: Study,
    rows: np.ndarray,
    draws: Iterable[tuple[np.ndarray, np.ndarray]],
    treatment: str,
    by: Sequence[str],
    scale: Scale,
    level: float,
) -> pd.DataFrame:
    """Averages over those of the rows that share their values of the columns `by`, from `joint_draws`."""
    study.panel.levels(treatment, [0, 1])  # It refuses any other value.
    panel = study.panel.take(rows)
    outcomes = [outcome for outcome in study.model.parsed if treatment in outcome.uses]
    # An effect is per trial or unit of exposure, so it needs neither.
    for sizes in {outcome.sizes for outcome in outcomes if outcome.sizes}:
        panel = panel.with_column(sizes, np.nan_to_num(panel.numbers(sizes), nan=1.0))
    arms = [[Signal.of(study, own, panel.with_column(treatment, arm)) for arm in (1, 0)] for own in outcomes]
    (groups, keys), found = _groups(panel, by), []
    counts = np.array([np.bincount(groups, treated.known) for treated, _ in arms])

    def total(pair: list[Signal], flat: np.ndarray, states: np.ndarray) -> np.ndarray:
        signals = np.array([arm.at(flat, states) for arm in pair])
        with_it, without = signals if scale == "signal" else pair[0].mean(flat, signals)
        return np.bincount(groups, np.where(pair[0].known, with_it - without, 0.0))

    for flat, states in draws:
        found.append(
            np.array([total(pair, flat, states[rows]) for pair in arms]) / np.where(counts > 0, counts, np.nan)
        )

    tables = []
    for index, outcome in enumerate(outcomes):
        own = np.array([draw[index] for draw in found])
        lower, upper = np.quantile(own, [(1 - level) / 2, (1 + level) / 2], 0)
        summaries = {"effect": own.mean(0), "sd": own.std(0, ddof=1), "lower": lower, "upper": upper}
        tables.append(keys.assign(outcome=outcome.name, **summaries, rows=counts[index].astype(int)))
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def treatment_column(model: Specification, treatment: str | None) -> str:
    """By default, the one column that gates a loading."""
    terms = [term for outcome in model.parsed for term in outcome.terms]
    used = {part.column for term in terms for part in term.factors} - set(model.states)
    gates = used & {part.column for term in terms if term.state for part in term.factors}
    if treatment is None and len(gates) == 1:
        (treatment,) = gates
    if treatment not in used:
        raise InputError(f"name the treatment, which is a column of the formulas: {', '.join(sorted(gates or used))}")
    assert treatment is not None
    return treatment


def _groups(panel: Panel, by: Sequence[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's group, and a row of keys for each group."""
    own = panel.row_keys()
    keys = pd.DataFrame({name: own[name] if name in own else panel.column(name).to_numpy() for name in by}, own.index)
    groups = keys.groupby(list(by), dropna=False, sort=False).ngroup().to_numpy() if by else np.zeros(len(panel), int)
    return groups, keys.iloc[np.unique(groups, return_index=True)[1]].reset_index(drop=True)
