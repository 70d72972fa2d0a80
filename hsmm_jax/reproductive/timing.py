"""Events: the days on which periods, ovulations, pregnancies, losses and births may have begun."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hsmm_jax import tables
from hsmm_jax.decoding import Batches, Lanes
from hsmm_jax.paths import sojourn_table
from hsmm_jax.reproductive.forecasts import interval

EVENTS = {"M": "period", "O": "ovulation", "P": "pregnancy", "L": "loss", "B": "birth"}
# How far one event's possible days may lie from its likeliest.
_REACH = {"M": 14, "O": 14, "P": 45, "L": 45, "B": 120}


def event_table(decoder: Batches, level: float, least: float) -> pd.DataFrame:
    logs, panel = decoder.logs, decoder.logs.panel
    loglik, starts = np.zeros(len(logs.lengths)), np.empty((logs.lengths.sum(), len(EVENTS)))

    def job(lanes: Lanes) -> None:
        smoothed = lanes.smooth(starts=True)
        lanes.batch.scatter(smoothed.log_likelihood, loglik)
        lanes.batch.unpack(np.asarray(lanes.merged(smoothed.starts))[:, [*map(decoder.states.index, EVENTS)]], starts)

    decoder.map(job)
    starts[logs.excluded] = 0
    rows = [
        (subject, kind, *found)
        for subject, own in enumerate(np.split(starts, logs.starts[1:]))
        for kind, state in enumerate(EVENTS)
        for found in (_bumps(own[:, kind], _REACH[state], level, least) if np.isfinite(loglik[subject]) else ())
    ]
    found = pd.DataFrame(rows, columns=["code", "kind", "day", "lower", "upper", "probability"]).sort_values(
        ["code", "day"]
    )
    codes, kinds, *days = (found[name].to_numpy(int) for name in found.columns[:-1])
    day, lower, upper = days + logs.first_steps[codes]
    table = panel.keys(codes, day).assign(
        lower=panel.as_times(lower),
        upper=panel.as_times(upper),
        probability=found["probability"].to_numpy(float),
        at_start=days[0] == 0,
    )
    table.insert(1, "event", pd.Categorical.from_codes(kinds, list(EVENTS.values())))
    return tables.finish(decoder, loglik, table, np.bincount(codes, minlength=len(loglik)))


def _bumps(chances: np.ndarray, reach: int, level: float, least: float) -> Iterator[tuple[int, float, float, float]]:
    """The median, interval and mass of each bump, from the highest down.

    A bump grows towards the likelier side until it holds one event, or meets its reach or another bump.
    """
    taken, nearby = np.zeros(len(chances), bool), np.convolve(chances, np.ones(2 * reach + 1))[reach:-reach]
    candidates = np.flatnonzero((nearby >= least) & (chances >= least / (2 * reach + 1)))
    for peak in candidates[np.argsort(-chances[candidates], kind="stable")]:
        if taken[peak]:
            continue
        first, last, mass = peak, peak, chances[peak]
        while mass < 1 - 1e-3:
            before = chances[first - 1] if first > max(peak - reach, 0) and not taken[first - 1] else -1
            after = chances[last + 1] if last < min(peak + reach, len(chances) - 1) and not taken[last + 1] else -1
            if max(before, after) < 0:
                break
            first, last, mass = first - (before >= after), last + (before < after), mass + max(before, after)
        taken[first : last + 1] = True
        if mass >= least:
            pmf = chances[first : last + 1] / mass
            median, (lower, upper) = pmf.cumsum().searchsorted(0.5), interval(pmf, level)
            yield first + median, first + min(lower, median), first + max(upper, median), min(mass, 1.0)


def events_on_paths(paths: pd.DataFrame, subject: str, time: str) -> pd.DataFrame:
    runs = sojourn_table(paths, subject=subject, time=time)
    runs = runs[runs["state"].isin(EVENTS)].reset_index(drop=True)
    events = pd.Categorical(runs["state"].astype(str).map(EVENTS), list(EVENTS.values()))
    return runs[[subject, "draw"]].assign(event=events, **{time: runs["first"]}, at_start=runs["cut_start"])
