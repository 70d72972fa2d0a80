"""A table of many subjects over time, in order, with messages that say where a bad value is."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from latent_core import cells
from latent_core.cells import BadCellError
from latent_core.clock import Clock
from latent_core.errors import InputError, choices
from latent_core.files import FilePath, index_as_columns, read_table

Table: TypeAlias = pd.DataFrame | FilePath


def as_frame(table: Table) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame | str | os.PathLike):
        raise InputError(f"a table must be a pandas DataFrame or a file's name, not {type(table).__name__}")
    return index_as_columns(table) if isinstance(table, pd.DataFrame) else read_table(table)


def find_column(table: pd.DataFrame, name: str) -> pd.Series | None:
    """The column of that name or, failing that, of that name in other case or with other spaces or underscores."""
    headers = [str(header).strip() for header in table.columns]
    found = [index for index, header in enumerate(headers) if header == name]
    found = found or [index for index, header in enumerate(headers) if cells.level_key(header) == cells.level_key(name)]
    if len(found) > 1:
        raise InputError(f"the table has {len(found)} columns named '{name}'")
    return table.iloc[:, found[0]] if found else None


class Panel:
    """Rows sorted by subject and then time. Every array here, and every method's, is in that order."""

    def __init__(
        self, table: Table, subject: str, time: str, *, ignore_clock: bool = False, step: str | float | None = None
    ) -> None:
        """Without a `step`, times are whole numbers or whole dates."""
        self._table, self.subject, self.time = as_frame(table), subject, time
        self._clock, self._times = None if step is None else Clock.of(step), pd.Index([])
        self._replaced: dict[str, pd.Series] = {}
        names, times = self._unsorted(subject), self._unsorted(time)
        if not len(names):
            raise InputError("the table has no rows")
        codes, self.subjects = _number_subjects(names, subject)
        if (codes < 0).any():  # Spreadsheets leave wholly blank rows behind.
            blank = self._table.map(lambda cell: pd.isna(cell) or not str(cell).strip()).all(axis=1).to_numpy()
            self._table, codes, times = self._table[~blank], codes[~blank], times[~blank]
        if (codes < 0).any() or not len(codes):
            row = int(np.argmax(codes < 0)) if len(codes) else 0
            raise InputError(f"column '{subject}', data row {row + 1}: the subject is missing")
        try:
            if self._clock is None:
                steps, self.has_dates = cells.parse_times(times, ignore_clock=ignore_clock)
            else:
                (steps, self._times), self.has_dates = self._clock.read(times), self._clock.unit is not None
        except BadCellError as bad:
            where = f"{subject} '{self.subjects[codes[bad.row]]}', data row {bad.row + 1}"
            raise InputError(f"column '{time}', {where}: {bad.problem}") from None

        self._order = np.lexsort(
            (steps if self._clock is None else self._times.argsort(kind="stable").argsort(), codes)
        )
        self.codes, self.steps = codes[self._order], steps[self._order]
        self.lengths = np.bincount(self.codes)
        self.starts = np.cumsum(self.lengths) - self.lengths

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def headers(self) -> list[str]:
        return [str(header).strip() for header in self._table.columns]

    def has(self, name: str) -> bool:
        return name in self._replaced or find_column(self._table, name) is not None

    def with_column(self, name: str, values: Any) -> "Panel":
        """The same rows, with these values in a column, or one value throughout."""
        other = copy.copy(self)
        other._replaced = self._replaced | {name: pd.Series(values, pd.RangeIndex(len(self)))}
        return other

    def filled_from(self, rows: np.ndarray) -> "Panel":
        """With each row's empty cells taken from the row that `rows` gives for it."""
        other, sources = copy.copy(self), np.empty(len(self), int)
        sources[self._order] = self._order[rows]
        table = self._table.reset_index(drop=True)
        other._table = table.where(table.notna(), table.iloc[sources].reset_index(drop=True))
        return other

    def take(self, rows: np.ndarray) -> "Panel":
        """These rows, in this order, to read columns from."""
        other = copy.copy(self)
        other._order, other.codes, other.steps = self._order[rows], self.codes[rows], self.steps[rows]
        other._replaced = {name: column.iloc[rows] for name, column in self._replaced.items()}
        return other

    def column(self, name: str) -> pd.Series:
        return self._replaced[name] if name in self._replaced else self._unsorted(name).iloc[self._order]

    def numbers(self, name: str) -> np.ndarray:
        with self._locating(name):
            return cells.parse_numbers(self.column(name))

    def levels(self, name: str, levels: Sequence[object]) -> np.ndarray:
        with self._locating(name):
            return cells.parse_levels(self.column(name), levels)

    def optional_steps(self, name: str) -> np.ndarray:
        """A second column of times, with NaN for an empty cell. It is read beside the first, so that dates agree."""
        column = self.column(name)
        given = ~cells.is_missing(column)
        both = pd.concat(
            [
                self.column(self.time).astype(object),
                column.astype(object).where(given, self.column(self.time).to_numpy(object)),
            ]
        )
        with self._locating(name):
            try:
                steps = cells.parse_times(both, ignore_clock=self.has_dates)[0][len(self) :]
            except BadCellError as bad:
                raise BadCellError(bad.row % len(self), bad.problem) from None
        return np.where(given, steps, np.nan)

    def refuse_where(self, bad: np.ndarray, name: str, problem: Callable[[int], str]) -> None:
        """Raise for the first bad row; `problem(row)` says what is wrong with it."""
        with self._locating(name):
            cells.refuse_where(bad, problem)

    def subjects_of(self, other: "Panel") -> np.ndarray:
        """For each row of another table, its subject's number here, or -1."""
        if other.has_dates != self.has_dates:
            raise InputError("the times of both tables must be dates, or those of both must be numbers")
        own, theirs = ([cells.plain_text(cells.as_text(name)) for name in panel.subjects] for panel in (self, other))
        return pd.Index(own).get_indexer(theirs)[other.codes]

    def show_time(self, step: int) -> str:
        return str(np.datetime64(int(step), "D") if self.has_dates else step)

    def show_row(self, row: int) -> str:
        return self.show_time(self.steps[row]) if self._clock is None else cells.as_text(self._times[self._order[row]])

    def keys(self, codes: np.ndarray, steps: np.ndarray) -> pd.DataFrame:
        """The subject and time columns of a result."""
        if self._clock is not None:
            times = self._clock.starts(steps, self._times)
        else:
            times = steps.astype("datetime64[D]").astype("datetime64[s]") if self.has_dates else steps
        return pd.DataFrame({self.subject: self.subjects.take(codes), self.time: times})

    def row_keys(self) -> pd.DataFrame:
        """Those of its own rows, each with its own time within its step."""
        keys = self.keys(self.codes, self.steps)
        return keys if self._clock is None else keys.assign(**{self.time: self._times.take(self._order)})

    def as_times(self, steps: np.ndarray, *, whole: bool = True) -> pd.Series:
        """Steps, or NaN, as a result shows them. A date is always whole."""
        if self.has_dates:
            return pd.Series(np.round(steps).astype("datetime64[D]").astype("datetime64[s]"))
        return pd.Series(steps).astype("Int64") if whole else pd.Series(steps)

    def up_to(self, time: object, within: int) -> pd.DataFrame:
        """The rows up to a time, and a blank one then, of the subjects who have one `within` so many steps of it."""
        try:
            (step,), is_date = cells.parse_times(pd.Series([time]), ignore_clock=True)
        except BadCellError as bad:
            raise InputError(bad.problem) from None
        kept = (self.steps <= step) & np.isin(
            self.codes, self.codes[(self.steps <= step) & (self.steps >= step - within)]
        )
        if is_date != self.has_dates or not kept.any():
            raise InputError(f"'{time}' must be a {self.time} at most {within} steps after some {self.subject}'s row")
        subjects, keys = np.unique(self.codes[kept]), {self.subject.casefold(), self.time.casefold()}
        values = self._table.iloc[self._order[kept], [header.casefold() not in keys for header in self.headers]]
        rows = self.keys(np.r_[self.codes[kept], subjects], np.r_[self.steps[kept], np.full(len(subjects), step)])
        return pd.concat([rows, values.reset_index(drop=True)], axis=1)

    def _unsorted(self, name: str) -> pd.Series:
        column = find_column(self._table, name)
        if column is None:
            headers = choices(name, self._table.columns).replace("expected one of", "its columns are")
            raise InputError(f"the table has no column '{name}'; {headers}")
        return column

    @contextmanager
    def _locating(self, name: str) -> Iterator[None]:
        try:
            yield
        except BadCellError as bad:
            subject, time = self.subjects[self.codes[bad.row]], self.show_row(bad.row)
            raise InputError(
                f"column '{name}', {self.subject} '{subject}', {self.time} {time}: {bad.problem}"
            ) from None


def _number_subjects(names: pd.Series, column: str) -> tuple[np.ndarray, pd.Index]:
    """Each row's subject (-1 if none), and the subjects in an order that the rows' order cannot change."""
    codes, found = pd.factorize(names)
    values = found.tolist()
    texts = [cells.as_text(value) for value in values]
    labels = {
        text: text if isinstance(value, str) else value for text, value in zip(texts, values, strict=True) if text
    }
    spellings: dict[str, str] = {}
    for text in labels:
        if (other := spellings.setdefault(cells.plain_text(text), text)) != text:
            raise InputError(
                f"column '{column}': {other!a} and {text!a} differ only in case or in how a letter is encoded; "
                "spell them alike if they are one subject, and rename one if they are two"
            )
    ranks = {text: rank for rank, text in enumerate(sorted(labels, key=cells.natural_order))}
    return np.array([*(ranks.get(text, -1) for text in texts), -1])[codes], pd.Index([labels[text] for text in ranks])
