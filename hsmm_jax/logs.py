"""From a table's rows to one value per subject, day and column."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypedDict, get_args

import numpy as np
import pandas as pd

from hsmm_jax.components.emissions import Emission
from hsmm_jax.components.joint import CELL
from hsmm_jax.components.observation import EXCLUDED, LABEL, TRUST, LabelRule
from hsmm_jax.specification import Specification
from latent_core.cells import as_text
from latent_core.documents import as_number
from latent_core.errors import InputError, naming, require_one_of
from latent_core.panel import Panel, Table, as_frame, find_column

EXCLUDED_STATE = "excluded"  # in place of a state, on the days of an excluded span
LONGEST_LOG = 1_000_000  # steps from a subject's first row to their last
LONGEST_DATED_LOG = 75 * 365


class Reading(TypedDict, total=False):
    """How every method reads its logs."""

    subject: str  # the column that names the subject; "user" by default
    time: str | None  # the column of whole numbers or dates; by default "date", or else "day"
    labels: Table | None  # known states: the subject and time columns, and "state"
    trust: float  # in the labels, from 0 to 1; 1 by default
    label_rule: LabelRule  # "evidence" by default
    exclude: Table | None  # spans to treat as unknown: the subject column, "start" and "end"


@dataclass(frozen=True)
class Logs:
    """Every day from each subject's first row to their last, one subject after another."""

    panel: Panel
    variables: tuple[str, ...]  # those of the model that the table has
    columns: dict[str, np.ndarray]  # [day], NaN where unseen; covariates and labels too
    lengths: np.ndarray  # [subject]
    label_rule: LabelRule | None = None

    @property
    def first_steps(self) -> np.ndarray:
        return self.panel.steps[self.panel.starts]

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def codes(self) -> np.ndarray:
        """Each day's subject."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def subject_names(self) -> list[str]:
        return [as_text(name) for name in self.panel.subjects]

    @property
    def excluded(self) -> np.ndarray:
        return self.columns.get(EXCLUDED, np.zeros(self.lengths.sum())) == 1

    def any_seen(self, columns: Iterable[str]) -> np.ndarray:
        return np.logical_or.reduce([~np.isnan(self.columns[name]) for name in columns])

    def other_column(self, name: str) -> np.ndarray:
        """[day], from a column of numbers that the model does not use."""
        days = self.panel.steps + (self.starts - self.first_steps)[self.panel.codes]
        return _by_day(self.panel, name, self.panel.numbers(name), days, self.lengths.sum())

    def keys(self) -> pd.DataFrame:
        """The subject and time of each day."""
        codes = self.codes
        return self.panel.keys(codes, np.arange(len(codes)) + (self.first_steps - self.starts)[codes])

    def future_keys(self, days: int) -> pd.DataFrame:
        """The subject and time of so many days after each subject's last, and how far `ahead` they lie."""
        codes, ahead = np.divmod(np.arange(len(self.lengths) * days), days)
        return self.panel.keys(codes, (self.first_steps + self.lengths)[codes] + ahead).assign(ahead=ahead + 1)

    def with_labels(self, states: np.ndarray, trust: float, rule: LabelRule = "evidence") -> "Logs":
        """Add labels, [day] with NaN for none, where there are none yet."""
        old = self.columns.get(LABEL, np.full(len(states), np.nan))
        added = {
            LABEL: np.where(np.isnan(old), states, old),
            TRUST: np.where(np.isnan(old), trust, self.columns.get(TRUST, trust)),
        }
        return replace(self, columns=self.columns | added, label_rule=self.label_rule or rule)


@dataclass(frozen=True)
class Preparation:
    """A field's own rules for its raw logs. `rows` and `days` change their last argument in place."""

    name: str
    open: Callable[[Table, str], pd.DataFrame]  # a file or table, and the name of its subject column
    encode: Callable[[Emission, Panel, str], np.ndarray]
    rows: Callable[[Specification, Panel, dict[str, np.ndarray]], None]  # before a day's rows are merged
    days: Callable[[Specification, Logs], None]


def read_panel(table: Table, subject: str, time: str | None, *, ignore_clock: bool = False) -> Panel:
    frame = as_frame(table)
    # A table with both often counts the day within a cycle, so the date is the safer guess.
    by_date = time is None and find_column(frame, "date") is not None
    panel = Panel(frame, subject, time or ("date" if by_date else "day"), ignore_clock=ignore_clock)
    if by_date and not panel.has_dates:
        raise InputError(
            "column 'date' holds plain numbers; write dates as 2024-03-31, or name it 'day' if it counts days"
        )
    return panel


def read_logs(
    model: Specification,
    table: Table,
    *,
    subject: str = "user",
    time: str | None = None,
    labels: Table | None = None,
    trust: float = 1.0,
    label_rule: LabelRule = "evidence",
    exclude: Table | None = None,
) -> Logs:
    """A day without a row is a day without a log. A variable without a column drops out."""
    require_one_of("label_rule", label_rule, get_args(LabelRule))
    if not 0 <= as_number(trust, "trust") <= 1:
        raise InputError(f"trust must lie between 0 and 1, but is {trust}")
    table = table if model.preparation is None else model.preparation.open(table, subject)
    panel = read_panel(table, subject, time, ignore_clock=model.preparation is not None)
    present = {name: law for name, law in model.emissions.items() if any(map(panel.has, law.names(name)))}
    if not present:
        raise InputError(f"the table has no column for any of the model's variables: {', '.join(model.emissions)}")
    preparation = model.preparation
    rows = {
        column: (preparation.encode if preparation else _encode)(law, panel, column)
        for name, law in present.items()
        for column in law.names(name)
    }

    lengths = panel.steps[panel.starts + panel.lengths - 1] - panel.steps[panel.starts] + 1
    _refuse_stray_times(panel, lengths)
    logs = Logs(panel, tuple(present), {}, lengths)
    days, excluded = panel.steps + (logs.starts - logs.first_steps)[panel.codes], _excluded_days(logs, exclude)
    rows = {name: np.where(excluded[days], np.nan, values) for name, values in rows.items()}
    if preparation is not None:
        preparation.rows(model, panel, rows)
    logs.columns.update({name: _by_day(panel, name, values, days, lengths.sum()) for name, values in rows.items()})
    if preparation is not None:
        preparation.days(model, logs)
    terms = model.terms(present)
    if model.joint is not None:
        logs.columns[CELL] = model.joint.find(logs.columns)
    for index, term in enumerate(terms):
        for name in term.covariates:
            logs.columns[name] = _covariate(
                logs, name, days, ~excluded & (logs.any_seen(term.columns) | (index >= len(present)))
            )

    if len(present) < len(model.emissions) and len(panel.headers) > len(logs.columns) + 2:  # One may be misnamed.
        absent = ", ".join(name for name in model.emissions if name not in present)
        _warn(f"Using {', '.join(present)} only: the table has no column for {absent}.")
    if excluded.any():
        logs.columns[EXCLUDED] = excluded.astype(float)
    if labels is None:
        return logs
    with naming("labels"):
        frame = as_frame(labels)
        return logs.with_labels(read_states(logs, frame, model.states), trust, label_rule) if len(frame) else logs


def no_logs(model: Specification) -> Logs:
    """One new subject, before their first day."""
    panel = Panel(pd.DataFrame({"user": ["new"], "day": [1]}), "user", "day")
    return Logs(panel, tuple(model.emissions), dict.fromkeys(model.layout().columns, np.empty(0)), np.zeros(1, int))


def read_states(logs: Logs, table: Table, states: tuple[str, ...], column: str = "state") -> np.ndarray:
    """Each day's state in another table, as its number, or NaN."""
    panel = Panel(table, logs.panel.subject, logs.panel.time, ignore_clock=logs.panel.has_dates)
    given, subjects = panel.levels(column, [*states, EXCLUDED_STATE]), logs.panel.subjects_of(panel)
    given[given == len(states)] = np.nan
    offsets = panel.steps - logs.first_steps[subjects]
    inside = (subjects >= 0) & (offsets >= 0) & (offsets < logs.lengths[subjects])
    if outside := np.count_nonzero(~inside & ~np.isnan(given)):
        if not inside.any():
            raise InputError("none of them falls within any subject's log")
        _warn(f"{outside:,} of the labels fall outside the logs, and are not used.")
    days = np.where(inside, logs.starts[subjects] + offsets, 0)
    return _by_day(panel, column, np.where(inside, given, np.nan), days, logs.lengths.sum())


def _encode(law: Emission, panel: Panel, column: str) -> np.ndarray:
    return law.encode(panel, column)


def _excluded_days(logs: Logs, table: Table | None) -> np.ndarray:
    """A span includes both of its ends. One without an end goes on to the end of the log."""
    changes = np.zeros(logs.lengths.sum() + 1, int)
    with naming("exclude"):
        if table is not None and len(frame := as_frame(table)):
            spans = Panel(frame, logs.panel.subject, "start", ignore_clock=logs.panel.has_dates)
            ends, subjects = spans.optional_steps("end"), logs.panel.subjects_of(spans)
            spans.refuse_where(ends < spans.steps, "end", lambda row: "the span ends before it starts")
            if (subjects < 0).all():
                raise InputError("none of the spans belongs to a subject of the logs")
            if (subjects < 0).any():
                _warn(f"{(subjects < 0).sum():,} of the spans to exclude belong to no subject of the logs.")
            for steps, change in (spans.steps, 1), (np.nan_to_num(ends + 1, nan=2.0**60), -1):
                offsets = (steps - logs.first_steps[subjects]).clip(0, logs.lengths[subjects]).astype(int)
                np.add.at(changes, (logs.starts[subjects] + offsets)[subjects >= 0], change)
    return changes.cumsum()[:-1] > 0


def _by_day(panel: Panel, name: str, rows: np.ndarray, days: np.ndarray, count: int) -> np.ndarray:
    values, seen = np.full(count, np.nan), ~np.isnan(rows)
    values[days[seen]] = rows[seen]
    panel.refuse_where(
        seen & (values[days] != rows), name, lambda row: "two rows for this time disagree; keep one value"
    )
    return values


def _covariate(logs: Logs, name: str, days: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """One that never changes within a subject also holds on the days without a row."""
    panel, rows = logs.panel, logs.panel.numbers(name)
    if (rows == rows[panel.starts][panel.codes]).all():
        return np.repeat(rows[panel.starts], logs.lengths)
    values = _by_day(panel, name, rows, days, len(needed))
    if (lacking := needed & np.isnan(values)).any():
        day, code = int(lacking.argmax()), logs.codes[lacking.argmax()]
        time = panel.show_time(logs.first_steps[code] + day - logs.starts[code])
        raise InputError(
            f"column '{name}', {panel.subject} '{panel.subjects[code]}', {panel.time} {time}: the covariate is missing"
            + ("" if day in days else "; it acts on the missingness, so it needs a row for every day")
        )
    return values


def _warn(message: str) -> None:
    logging.getLogger("hsmm_jax").warning(message)


def _refuse_stray_times(panel: Panel, lengths: np.ndarray) -> None:
    """A mistyped year would otherwise become a century of blank days."""
    limit = LONGEST_DATED_LOG if panel.has_dates else LONGEST_LOG
    if lengths.max() > limit:
        own = panel.codes == lengths.argmax()
        distance = np.where(own, abs(panel.steps - np.median(panel.steps)), -1)
        problem = f"this makes the log {lengths.max():,} steps long, and the limit is {limit:,}; is it mistyped?"
        panel.refuse_where(distance == distance.max(), panel.time, lambda row: problem)
