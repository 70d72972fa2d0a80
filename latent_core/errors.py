"""The errors that users see. Each message names the cause and, where there is one, the remedy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


class PhenostateError(Exception):
    """The base of every error that the commands report without a traceback."""


class InputError(PhenostateError, ValueError):
    """The data, the model or an option cannot be used as given."""


class NumericalError(PhenostateError, ArithmeticError):
    """A computation failed, so there is no number to return."""


class SubjectsFailedError(PhenostateError):
    """Some subjects have no result. `failures` lists them, and `partial` holds everyone else's."""

    def __init__(self, failures: pd.DataFrame, partial: Any) -> None:
        name, reason = failures.iloc[0]
        others = f" ({len(failures) - 1} more failed too)" if len(failures) > 1 else ""
        super().__init__(f"{failures.columns[0]} '{name}': {reason}{others}")
        self.failures = failures
        self.partial = partial


def choices(given: object, known: Iterable[object], most: int = 20) -> str:
    """The end of a message about an unknown name: the valid ones, or the nearest if they are many."""
    names = [str(name) for name in known]
    if len(names) > most and (nearest := get_close_matches(str(given), names, n=3)):
        return f"the nearest are {', '.join(nearest)}"
    return f"expected one of {', '.join(names[:most])}{', ...' if len(names) > most else ''}"


def require_one_of(what: str, given: object, known: Iterable[object]) -> None:
    options = list(known)
    if given not in options:
        raise InputError(f"unknown {what} '{given}'; {choices(given, options)}")


@contextmanager
def naming(part: str) -> Iterator[None]:
    """Say which part of a model or file a refusal is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{part}: {error}") from None


def partly(job: Callable[[], Any]) -> tuple[Any, pd.DataFrame | None]:
    """What the job gives for the subjects that succeed, and the failures if there are any."""
    try:
        return job(), None
    except SubjectsFailedError as error:
        if error.partial is None:
            raise
        return error.partial, error.failures
