"""Time steps of a stated length, such as 0.5, "6 hours" or "1 month". A time belongs to the step that it falls in."""

import numbers
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latent_core import cells
from latent_core.errors import InputError

_DAY = 86_400
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": _DAY, "week": 7 * _DAY}
_MONTHS = {"month": 1, "year": 12}
_SHORT = {"s": "second", "sec": "second", "min": "minute", "h": "hour", "d": "day", "w": "week"}
_FIRST_MONDAY = 4 * _DAY  # of 1970


@dataclass(frozen=True)
class Clock:
    length: float
    unit: str | None  # "s", "M" for months, or none for plain numbers

    @classmethod
    def of(cls, step: object) -> "Clock":
        if isinstance(step, numbers.Real) and not isinstance(step, bool) and 0 < float(step) < np.inf:
            return cls(float(step), None)
        if isinstance(step, str) and (parts := re.fullmatch(r"([1-9]\d{0,5})? *([a-z]+?)s?", step.strip().lower())):
            count, unit = int(parts[1] or 1), _SHORT.get(parts[2], parts[2])
            if unit in _SECONDS | _MONTHS:
                return cls(count * (_SECONDS | _MONTHS)[unit], "s" if unit in _SECONDS else "M")
        units = ", ".join(f"{unit}s" for unit in _SECONDS | _MONTHS)
        raise InputError(f"step must be a positive number, or a whole number of {units}, as in '6 hours'; not {step!r}")

    def read(self, column: pd.Series) -> tuple[np.ndarray, pd.Index]:
        """Each row's step, and its time.

        Days and longer steps follow the local calendar. Shorter ones follow elapsed time, so zones become UTC.
        """
        if self.unit is None:
            times = cells.parse_numbers(column)
            cells.refuse_where(np.isnan(times), lambda row: "the time is missing")
            cells.refuse_where(abs(times) > 2**50 * self.length, lambda row: f"{times[row]:g} is too many steps from 0")
            # 0.3 / 0.1 is just under 3.
            return np.floor((times / self.length).round(6)).astype(np.int64), pd.Index(times)
        seconds, offsets = cells.parse_instants(column)
        is_elapsed = self.unit == "s" and self.length < _DAY and not np.isnan(offsets).all()
        if is_elapsed:
            cells.refuse_where(np.isnan(offsets), lambda row: f"'{column.iloc[row]}' has no time zone, and others do")
            seconds = seconds - offsets
        instants = (seconds * 1e6).round().astype("datetime64[us]")
        counts = instants.astype("datetime64[M]").astype(float) if self.unit == "M" else seconds - self._origin
        return (counts // self.length).astype(np.int64), pd.DatetimeIndex(instants, tz="UTC" if is_elapsed else None)

    def starts(self, steps: np.ndarray, like: pd.Index) -> pd.Index:
        """When these steps begin, as times of the same kind as `like`."""
        if self.unit is None:
            return pd.Index(steps * self.length)
        counts = steps * int(self.length) + (self._origin if self.unit == "s" else 0)
        return pd.DatetimeIndex(counts.astype(f"datetime64[{self.unit}]").astype("datetime64[us]"), tz=like.tz)

    @property
    def _origin(self) -> int:
        return _FIRST_MONDAY if self.length % _SECONDS["week"] == 0 else 0
