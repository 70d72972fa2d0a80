"""What labelled paths contain, and how well they match the truth."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hsmm_jax.logs import EXCLUDED_STATE, read_panel
from latent_core import cells
from latent_core.errors import InputError, naming
from latent_core.panel import Panel, Table, as_frame, find_column


def sojourn_table(labels: Table, *, subject: str = "user", time: str | None = None) -> pd.DataFrame:
    """A row for each run of one state, from the result of `label` or `sample_paths`.

    `cut_start` and `cut_end` mark a run that may go on beyond the days that are labelled.
    """
    panel = read_panel(labels, subject, time)
    draws = panel.numbers("draw") if panel.has("draw") else np.zeros(len(panel))
    order = np.lexsort((panel.steps, draws, panel.codes))
    codes, steps, draws, states = (
        panel.codes[order],
        panel.steps[order],
        draws[order],
        panel.column("state" if panel.has("state") or not panel.has("true_state") else "true_state").iloc[order],
    )
    broken = np.r_[True, (np.diff(codes) != 0) | (np.diff(draws) != 0) | (np.diff(steps) != 1), True]
    edges = np.flatnonzero(broken | np.r_[True, np.diff(pd.factorize(states)[0]) != 0, True])
    first, after = edges[:-1], edges[1:]
    table = panel.keys(codes[first], steps[first]).rename(columns={panel.time: "first"})
    table.insert(1, "state", states.iloc[first].array)
    table["last"] = panel.keys(codes[first], steps[after - 1])[panel.time]
    table = table.assign(length=after - first, cut_start=broken[first], cut_end=broken[after])
    if panel.has("draw"):
        table.insert(1, "draw", draws[first].astype(int))
    if panel.has("probability"):
        table["probability"] = np.add.reduceat(panel.numbers("probability")[order], first) / table["length"]
    return table


@dataclass(frozen=True, repr=False)
class Accuracy:
    accuracy: float  # the share of days that are labelled correctly
    weighted: float  # the same, with each day weighted by the probability of its label
    stated: float  # the mean of that probability, which is near `accuracy` if the model is right
    by_state: pd.DataFrame  # those three and the number of `days`, by true state
    confusion: pd.DataFrame  # days, by true state and label

    def __repr__(self) -> str:
        head = f"accuracy {self.accuracy:.1%}, weighted {self.weighted:.1%}, stated {self.stated:.1%}"
        return f"{head}\n{self.by_state.to_string(float_format='{:.3f}'.format)}"


def accuracy(labels: Table, truth: Table, *, subject: str = "user", time: str | None = None) -> Accuracy:
    """Compare the result of `label` with the column `true_state`, or else `state`, on the days that both have."""
    ours, frame = read_panel(labels, subject, time), as_frame(truth)
    column = "state" if find_column(frame, "true_state") is None else "true_state"
    with naming("the truth"):
        theirs = Panel(frame, subject, ours.time)
        found = cells.find_levels(theirs.column(column))
    labelled = ours.column("state")
    names = list(labelled.cat.categories) if labelled.dtype == "category" else cells.find_levels(labelled)
    names += [name for name in found if cells.level_key(name) not in map(cells.level_key, names)]
    days = pd.DataFrame({"subject": ours.codes, "step": ours.steps, "label": ours.levels("state", names)})
    days["stated"] = ours.numbers("probability") if ours.has("probability") else np.nan
    known = pd.DataFrame(
        {"subject": ours.subjects_of(theirs), "step": theirs.steps, "truth": theirs.levels(column, names)}
    )
    days = (
        days[(labelled != EXCLUDED_STATE).to_numpy()].merge(known.drop_duplicates()).dropna(subset=["label", "truth"])
    )
    if days.empty:
        raise InputError("the labels and the truth have no day in common")
    if days.duplicated(["subject", "step"]).any():
        raise InputError("a subject has two states on one day; compare one path at a time")
    for name in ("label", "truth"):
        days[name] = pd.Categorical.from_codes(days[name].astype(int), names)
    days = days.assign(
        days=1, accuracy=days["label"] == days["truth"], weighted=lambda own: own["accuracy"] * own["stated"]
    )

    def shares(totals: pd.DataFrame) -> pd.DataFrame:
        return totals.assign(
            accuracy=totals["accuracy"] / totals["days"],
            weighted=totals["weighted"] / totals["stated"],
            stated=totals["stated"] / totals["days"],
        )

    totals = days.groupby("truth", observed=True)[["days", "accuracy", "weighted", "stated"]].sum(min_count=1)
    overall = shares(totals.sum(min_count=1).to_frame().T).iloc[0]
    confusion = pd.crosstab(days["truth"], days["label"], dropna=False)
    return Accuracy(**overall.drop("days").astype(float).to_dict(), by_state=shares(totals), confusion=confusion)
