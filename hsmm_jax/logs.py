"""From a table's rows to one value per subject, day and variable."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hsmm_jax.components.emissions import Emission
from latent_core.errors import InputError
from latent_core.panel import Panel, Table, as_frame, find_column

LONGEST_LOG = 1_000_000  # steps from a subject's first row to their last
LONGEST_DATED_LOG = 75 * 365


@dataclass(frozen=True)
class Logs:
    """Every day from each subject's first row to their last, one subject after another."""

    panel: Panel
    variables: Mapping[str, Emission]
    values: np.ndarray  # [day, variable], NaN where unseen
    lengths: np.ndarray  # [subject]

    def keys(self) -> pd.DataFrame:
        """The subject and time of each day."""
        codes = np.repeat(np.arange(len(self.lengths)), self.lengths)
        shifts = self.panel.steps[self.panel.starts] - (np.cumsum(self.lengths) - self.lengths)
        return self.panel.keys(codes, np.arange(len(codes)) + shifts[codes])


@dataclass(frozen=True)
class Preparation:
    """A field's own rules for its raw logs. Both steps change their argument in place."""

    name: str
    rows: Callable[[Panel, dict[str, np.ndarray]], None]  # checks each row, before a day's rows are merged
    days: Callable[[Logs], None]


def read_logs(
    table: Table, emissions: Mapping[str, Emission], subject: str, time: str | None, preparation: Preparation | None
) -> Logs:
    """A day without a row is a day without a log. A variable without a column drops out."""
    frame = as_frame(table)
    # A table with both often counts the day within a cycle, so the date is the safer guess.
    by_date = time is None and find_column(frame, "date") is not None
    panel = Panel(frame, subject, time or ("date" if by_date else "day"), ignore_clock=preparation is not None)
    if by_date and not panel.has_dates:
        raise InputError(
            "column 'date' holds plain numbers; write dates as 2024-03-31, or name it 'day' if it counts days"
        )
    columns = {name: emission.encode(panel, name) for name, emission in emissions.items() if panel.has(name)}
    if not columns:
        raise InputError(f"the table has no column for any of the model's variables: {', '.join(emissions)}")
    if preparation is not None:
        preparation.rows(panel, columns)

    first = panel.steps[panel.starts]
    lengths = panel.steps[panel.starts + panel.lengths - 1] - first + 1
    _refuse_stray_times(panel, lengths)
    days = panel.steps + (np.cumsum(lengths) - lengths - first)[panel.codes]
    values = np.full((lengths.sum(), len(columns)), np.nan)
    for index, (name, column) in enumerate(columns.items()):
        seen = ~np.isnan(column)
        values[days[seen], index] = column[seen]
        clash = seen & (values[days, index] != column)
        panel.refuse_where(clash, name, lambda row: "two rows for this time disagree; keep one value")

    logs = Logs(panel, {name: emissions[name] for name in columns}, values, lengths)
    if preparation is not None:
        preparation.days(logs)
    if len(columns) < len(emissions) and frame.shape[1] > len(columns) + 2:  # One may be misnamed.
        absent = ", ".join(name for name in emissions if name not in columns)
        logging.getLogger("hsmm_jax").warning(
            "Using %s only: the table has no column for %s.", ", ".join(columns), absent
        )
    return logs


def _refuse_stray_times(panel: Panel, lengths: np.ndarray) -> None:
    """A mistyped year would otherwise become a century of blank days."""
    limit = LONGEST_DATED_LOG if panel.has_dates else LONGEST_LOG
    if lengths.max() > limit:
        own = panel.codes == lengths.argmax()
        distance = np.where(own, abs(panel.steps - np.median(panel.steps)), -1)
        problem = f"this makes the log {lengths.max():,} steps long, and the limit is {limit:,}; is it mistyped?"
        panel.refuse_where(distance == distance.max(), panel.time, lambda row: problem)
