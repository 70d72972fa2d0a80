"""What the cells of a column mean: numbers, levels or times, however they were typed.

Each function looks at every distinct value once, and raises `BadCellError` at the first row that it
cannot read. `Panel` turns that into a message with the column, subject and time.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from latent_core.errors import choices

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "."})
_BINARY = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"[t ]\s*(\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[ap]m)?)\s*(z|utc|[+-]\d\d:?(?:\d\d)?)?$")
_DATE_FORMATS = ["%Y %m %d", "%y %m %d", "%Y%m%d"] + [
    f"{day_and_month} {year}"
    for day_and_month in ("%d %m", "%m %d", "%d %b", "%b %d", "%d %B", "%B %d")
    for year in ("%Y", "%y")
]


class BadCellError(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


class _Distinct:
    """A column's distinct values as trimmed, lower-case text."""

    def __init__(self, column: pd.Series) -> None:
        self.codes, values = pd.factorize(column)
        self.typed = [as_text(value) for value in values.tolist()]
        self.texts = [plain_text(text) for text in self.typed]

    def refuse(self, index: int, problem: str) -> BadCellError:
        return BadCellError(int(np.argmax(self.codes == index)), f"{self.typed[index]!r} {problem}")

    def spread(self, values: Sequence[float] | np.ndarray, missing: float) -> np.ndarray:
        return np.append(values, missing)[self.codes]


def as_text(value: object) -> str:
    """A value as a person would type it. Pandas holds whole numbers as floats once some are missing."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def plain_text(text: str) -> str:
    """Lower case, with one spelling of each accent, digit and minus sign."""
    return unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-")


def is_missing(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column.isna().to_numpy()
    cells = _Distinct(column)
    return cells.spread([text in MISSING for text in cells.texts], True) > 0


def parse_numbers(column: pd.Series) -> np.ndarray:
    """Floats, with NaN where a value is missing."""
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(float, na_value=np.nan)
    else:
        numbers = _numbers_from_text(_Distinct(column))
    refuse_where(np.isinf(numbers), lambda row: f"'{column.iloc[row]}' is not a finite number")
    return numbers


def _numbers_from_text(cells: _Distinct) -> np.ndarray:
    texts, numbers = cells.texts, []
    words = _BINARY if set(texts) <= {*_BINARY, *MISSING, "0", "1"} else {}
    for index, text in enumerate(texts):
        if _NUMBER.fullmatch(text):
            numbers.append(float(text.replace(",", ".")))
        elif text in MISSING or text in words:
            numbers.append(_BINARY.get(text, np.nan))
        else:
            raise cells.refuse(index, "is not a number")
    if any("," in text for text in texts):
        # 1,234 is a decimal only if another value shows that the comma is the decimal mark.
        unclear = [index for index, text in enumerate(texts) if _MAYBE_THOUSANDS.fullmatch(text)]
        marks = {mark for text in texts for mark in ".," if mark in text[:-1] and not _MAYBE_THOUSANDS.fullmatch(text)}
        for index in unclear:
            if marks != {texts[index][-4]}:
                raise cells.refuse(index, "may hold a decimal or a thousands mark; write decimals with a point only")
    return cells.spread(numbers, np.nan)


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column is meant as numbers. One typing error must not turn it into categories."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if column.dtype.kind in "biuf":
        return True
    texts = [text for text in _Distinct(column).texts if text not in MISSING]
    return all(text in _BINARY for text in texts) or any(_NUMBER.fullmatch(text) for text in texts)


def level_key(level: object) -> str:
    """What two spellings of one level have in common."""
    return re.sub(r"[\s_]+", " ", plain_text(as_text(level)))


def find_levels(column: pd.Series) -> list[str]:
    """The levels that occur, in a categorical column's own order, or else sorted."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        typed = [as_text(level) for level in column.cat.remove_unused_categories().cat.categories]
    else:
        typed = sorted(_Distinct(column).typed, key=natural_order)
    spellings: dict[str, str] = {}
    for level in typed:
        spellings.setdefault(level_key(level), level)
    return [level for key, level in spellings.items() if key not in MISSING]


def natural_order(text: str) -> tuple[float, str, str]:
    """Sorts numbers by size, and then other text by the alphabet."""
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else np.inf, text.casefold(), text


def parse_levels(column: pd.Series, levels: Sequence[object]) -> np.ndarray:
    """Each value's position in `levels`, as a float, with NaN where it is missing."""
    cells = _Distinct(column)
    positions = dict.fromkeys(MISSING, np.nan) | {level_key(level): index for index, level in enumerate(levels)}
    codes = []
    for index, text in enumerate(cells.texts):
        key = level_key(text)
        if key not in positions and _NUMBER.fullmatch(key):
            key = level_key(float(key.replace(",", ".")))
        if key not in positions and key in _BINARY:
            key = level_key(_BINARY[key])
        if key not in positions:
            raise cells.refuse(index, f"is not a known level; {choices(text, levels)}")
        codes.append(positions[key])
    return cells.spread(codes, np.nan)


def parse_times(column: pd.Series, *, ignore_clock: bool = False) -> tuple[np.ndarray, bool]:
    """Whole steps, and whether they are dates (as days since 1970)."""
    cells = None if column.dtype.kind in "iuf" and not (column >= 10**7).any() else _Distinct(column)
    is_date = cells is not None and _holds_dates(cells)
    steps = _days_from_text(cells, ignore_clock) if cells is not None and is_date else parse_numbers(column)
    refuse_where(np.isnan(steps), lambda row: "the time is missing")
    fractional = (steps != np.round(steps)) | (abs(steps) > 2**53)
    refuse_where(fractional, lambda row: f"'{column.iloc[row]}' is not a whole number of time steps")
    return steps.astype(np.int64), is_date


def parse_instants(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since 1970 on the local clock, and how many that clock is ahead of UTC; NaN where no zone is given."""
    if column.dtype.kind == "M":
        local, universal = column.dt.tz_localize(None), column.dt.tz_convert(None) if column.dt.tz else pd.NaT
        seconds, offsets = ((local - origin).dt.total_seconds().to_numpy() for origin in (pd.Timestamp(0), universal))
    else:
        cells = _Distinct(column)
        clocks = np.reshape([_read_clock(cells, index) for index in range(len(cells.texts))], (-1, 2))
        seconds = 86_400 * _days_from_text(cells, ignore_clock=True) + cells.spread(clocks[:, 0], 0)
        offsets = cells.spread(clocks[:, 1], np.nan)
    refuse_where(np.isnan(seconds), lambda row: "the time is missing")
    return seconds, offsets


def _read_clock(cells: _Distinct, index: int) -> tuple[float, float]:
    """Seconds since midnight, and the zone's offset."""
    if not (found := _CLOCK.search(cells.texts[index])):
        return 0.0, np.nan
    clock, zone = found[1].strip(), found[2]
    hours, minutes, seconds, *_ = *map(float, clock.rstrip("apm ").split(":")), 0.0
    if hours > (12 if clock.endswith("m") else 23) or minutes > 59 or seconds >= 61:
        raise cells.refuse(index, "has no such time of day")
    if clock.endswith("m"):
        hours = hours % 12 + 12 * clock.endswith("pm")
    offset = np.nan if zone is None else 0.0
    if zone and zone[0] in "+-":
        offset = 3600 * float(zone[:3]) + 60 * float(zone[0] + (zone[3:].lstrip(":") or "0"))
    return 3600 * hours + 60 * minutes + seconds, offset


def _holds_dates(cells: _Distinct) -> bool:
    dates = [
        not _NUMBER.fullmatch(text) or bool(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", text))
        for text in cells.texts
        if text not in MISSING
    ]
    return 2 * sum(dates) > len(dates)


def _days_from_text(cells: _Distinct, ignore_clock: bool) -> np.ndarray:
    texts = []
    for index, text in enumerate(cells.texts):
        clock = _CLOCK.search(text)
        if clock and not ignore_clock and clock[1].strip("0:. ") not in ("", "12:00 am", "12:00:00 am"):
            raise cells.refuse(
                index, "has a time of day; give whole dates, number the time steps, or state their length"
            )
        texts.append(re.sub(r"[-/.,\s]+", " ", text[: clock.start()] if clock else text).strip())
    missing = np.array([text in MISSING for text in cells.texts])
    readings = []
    for layout in _DATE_FORMATS:
        dates = pd.to_datetime(texts, format=layout, errors="coerce").to_numpy("datetime64[D]")
        readings.append(np.where(np.isnat(dates), np.nan, dates.astype(float)))
    failures = [np.isnan(days) & ~missing for days in readings]
    complete = [days for days, failed in zip(readings, failures, strict=True) if not failed.any()]
    if not complete:
        index = int(np.argmax(min(failures, key=np.sum)))
        raise cells.refuse(index, "is not a date, or is not written like the others; write dates as 2024-03-31")
    for other in complete[1:]:
        if (differs := (other != complete[0]) & ~missing).any():
            problem = "is ambiguous, as the dates fit several orders of day, month and year; write dates as 2024-03-31"
            raise cells.refuse(int(np.argmax(differs)), problem)
    return cells.spread(complete[0], np.nan)


def refuse_where(bad: np.ndarray, problem: Callable[[int], str]) -> None:
    if bad.any():
        row = int(np.argmax(bad))
        raise BadCellError(row, problem(row))
