"""Cycles on labelled paths. One begins with each period, loss or birth, and so holds at most one ovulation."""

import numpy as np
import pandas as pd

from hsmm_jax.logs import EXCLUDED_STATE
from hsmm_jax.reproductive.states import BLEEDING_STATES, PREGNANT

_OUTCOMES = {
    "birth": ("PB3",),
    "loss": ("PL",),
    "pregnancy": PREGNANT,
    "anovulatory": ("Ano", "AB"),
    "ovulatory": ("O", "postO", "Lut"),
}


def cycles_on_paths(paths: pd.DataFrame, subject: str, time: str, by_day: bool) -> pd.DataFrame:
    """`paths` is the result of `label` or `sample_paths`."""
    keys, state = [subject, "draw"] if "draw" in paths else [subject], paths["state"]
    is_new = (paths[keys] != paths[keys].shift()).any(axis=1).to_numpy()
    changes, excluded = (state != state.shift()).to_numpy(), (state == EXCLUDED_STATE).to_numpy()
    broken = is_new | (changes & (excluded | np.r_[False, excluded[:-1]]))
    begins = broken | (changes & state.isin(BLEEDING_STATES).to_numpy())
    first = np.flatnonzero(begins)
    length, own = np.diff(np.r_[first, len(paths)]), begins.cumsum() - 1
    cut_start, cut_end, day = broken[first], np.r_[broken[first[1:]], True], np.arange(len(paths)) - first[own] + 1

    def total(values: object) -> np.ndarray:
        return np.add.reduceat(np.asarray(values, int), first)

    def where(known: np.ndarray, values: np.ndarray) -> pd.arrays.IntegerArray:
        return pd.arrays.IntegerArray(values.astype(np.int64), ~known)

    ovulation, opens = total((state == "O") * day), state.isin(BLEEDING_STATES).to_numpy()[first]
    has = [
        (total(state.isin(states)) > 0) & ~(cut_end & (name in ("birth", "loss"))) for name, states in _OUTCOMES.items()
    ]
    outcome = pd.Categorical.from_codes(np.select(has, range(len(has)), -1), list(_OUTCOMES))
    number = pd.Series(~excluded[first]).groupby(is_new[first].cumsum()).cumsum().to_numpy()
    if by_day:
        return paths.assign(
            cycle=where(~excluded, number[own]),
            cycle_day=where(opens[own], day),
            cycle_day_backward=where(~cut_end[own], day - length[own] - 1),
            days_from_ovulation=where(ovulation[own] > 0, day - ovulation[own]),
            outcome=outcome[own],
            cut_start=cut_start[own],
            cut_end=cut_end[own],
        )
    times = paths[time].to_numpy()
    table = paths[keys].iloc[first].reset_index(drop=True)
    table = table.assign(
        cycle=number,
        first=times[first],
        last=times[first + length - 1],
        length=length,
        begins_with=state.iloc[first].astype(str).map({"M": "period", "L": "loss", "B": "birth"}).to_numpy(),
        outcome=outcome,
        ovulation=pd.Series(times[first + ovulation.clip(1) - 1]).convert_dtypes().where(ovulation > 0),
        menses=where(opens, total(state.isin(BLEEDING_STATES))),
        follicular=where(opens & (ovulation > 0), ovulation),
        luteal=where((outcome == "ovulatory") & (ovulation > 0) & ~cut_end, length - ovulation),
        cut_start=cut_start,
        cut_end=cut_end,
    )
    if "probability" in paths:
        table["probability"] = np.add.reduceat(paths["probability"].to_numpy(), first) / length
    return table[~excluded[first]].reset_index(drop=True)
