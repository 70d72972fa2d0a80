"""What each day's log and its neighbours say, whatever the state: the columns that the coupled model reads."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hsmm_jax.components.observation import LABEL, TRUST
from hsmm_jax.components.parameters import Values
from hsmm_jax.logs import Logs
from hsmm_jax.reproductive.states import LEVELS, LONGEST_PERIOD, SIGNS

NONE, SPOTTING, FLOW, UNKNOWN = 0, 1, 2, len(LEVELS)  # levels of a logged day; from FLOW on it is a real flow
RECENT = 8  # readings
_LONGEST_WITHOUT_FLOW = 45  # days


def is_flow(level: Values) -> Values:
    return (level >= FLOW) & (level < UNKNOWN)


class History(NamedTuple):
    """Each is [day] or [day, lane]."""

    level: Values  # of bleeding; UNKNOWN without such a column, and NaN on a blank day
    pattern: Values  # a bit for each sign that was logged
    in_period: Values  # whether a flow was logged in the days before
    silent_before: Values  # blank days in a row, just before this one
    silent_after: Values  # and just after it
    log_follows: Values  # whether a logged day ends those
    excluded: Values
    label: Values
    trust: Values
    since_flow: Values  # days since one was logged, or NaN
    recent_temp: Values  # the mean of the last few readings, or NaN
    recent_spread: Values  # and their sd
    LH: Values
    mucus: Values
    temp: Values
    preg: Values


def history_of(logs: Logs) -> np.ndarray:
    """[day, field of `History`]"""
    day, blank = np.arange(logs.lengths.sum()), np.full(logs.lengths.sum(), np.nan)
    first, last = (np.repeat(ends, logs.lengths) for ends in (logs.starts, logs.starts + logs.lengths - 1))
    signs, logged = {name: logs.columns.get(name, blank) for name in SIGNS}, logs.any_seen(logs.variables)
    level = logs.columns.get("bleeding", np.where(logged, UNKNOWN, np.nan))
    if "bleeding" in logs.columns:  # Someone who logs only other signs, for weeks, has not said that they never bleed.
        own_entries = (level > NONE) | (logged & np.isnan(list(signs.values())).all(0))
        never = (np.bincount(logs.codes, own_entries) == 0) & (logs.lengths > _LONGEST_WITHOUT_FLOW)
        level = np.where(logged & never[logs.codes], UNKNOWN, level)
    readings = pd.Series(signs["temp"]).dropna()
    windows = readings.groupby(logs.codes[readings.index]).rolling(RECENT, closed="left")
    recent = [
        own.droplevel(0).reindex(day).to_numpy() if len(own) else blank for own in (windows.mean(), windows.std())
    ]

    def latest(marked: np.ndarray) -> np.ndarray:
        return np.r_[-1, np.maximum.accumulate(np.where(marked, day, -1))[:-1]]

    flowed, breaks = latest(is_flow(level)), logged | logs.excluded
    coming = np.minimum(day[-1] - latest(breaks[::-1])[::-1], last + 1)
    history = History(
        level=level,
        pattern=np.sum([~np.isnan(values) << bit for bit, values in enumerate(signs.values())], 0),
        in_period=(flowed >= first) & (day - flowed < LONGEST_PERIOD),
        silent_before=day - 1 - np.maximum(latest(breaks), first - 1),
        silent_after=coming - day - 1,
        log_follows=(coming <= last) & logged[np.minimum(coming, last)],
        excluded=logs.excluded,
        label=logs.columns.get(LABEL, blank),
        trust=logs.columns.get(TRUST, blank),
        since_flow=np.where(flowed >= first, day - flowed, np.nan),
        recent_temp=recent[0],
        recent_spread=recent[1],
        **signs,
    )
    return np.stack(history, 1, dtype=float)
