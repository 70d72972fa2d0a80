"""Model files and saved results: plain JSON or TOML, so opening one never runs code."""

import inspect
import json
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import pandas as pd

from latent_core.errors import InputError, require_one_of
from latent_core.files import FilePath, read_text, write_text

Built = TypeVar("Built")


def save_document(kind: str, version: int, content: Mapping[str, Any], path: FilePath) -> None:
    document = {"format": kind, "version": version, **content}
    write_text(json.dumps(document, indent=1, allow_nan=False, default=lambda value: value.tolist()) + "\n", path)


def load_document(kind: str, version: int, path: FilePath) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a saved {kind}: {error}") from None
    if not isinstance(document, dict) or document.pop("format", None) != kind:
        raise InputError(f"{path} is not a saved {kind}")
    if (found := document.pop("version", None)) != version:
        raise InputError(f"{path} has format version {found}, and this phenostate reads {version}; upgrade it")
    return document


def build(make: Callable[..., Built], settings: object, what: str) -> Built:
    """Call `make(**settings)`, naming any setting that is unknown or absent."""
    given, parameters = as_mapping(settings, what), inspect.signature(make).parameters
    for name in given:
        require_one_of(f"setting in {what}:", name, parameters)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in given:
            raise InputError(f"{what} needs '{name}'")
    return make(**given)


def as_mapping(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise InputError(f"{what} must map names to values, but is {value!r}")
    return dict(value)


def as_names(value: Any) -> list[Any]:
    """From none, one or several."""
    return (
        [] if value is None else list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    )


def as_number(value: Any, what: str) -> float:
    value = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{what} must be a finite number, but is {value!r}")
    return float(value)


def as_share(value: object, what: str) -> float:
    if not 0 < as_number(value, what) < 1:
        raise InputError(f"{what} must lie strictly between 0 and 1, but is {value!r}")
    return as_number(value, what)


def as_count(value: object, what: str, least: int, most: int) -> int:
    number = as_number(value, what)
    if not number.is_integer() or not least <= number <= most:
        raise InputError(f"{what} must be a whole number from {least:,} to {most:,}, but is {value!r}")
    return int(number)


def as_seed(value: object) -> int:
    return as_count(value, "seed", 0, 2**32 - 1)


def as_plain(value: Any) -> Any:
    """Arrays as lists, and pandas objects as mappings by their rows' names, so that they compare and save."""
    if isinstance(value, pd.DataFrame):
        return {name: as_plain(row) for name, row in value.iterrows()}
    if isinstance(value, Mapping) or (isinstance(value, pd.Series) and value.index.dtype.kind not in "iu"):
        return {name: as_plain(own) for name, own in value.items()}
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


class Plain:
    """For a frozen dataclass whose arguments may be NumPy's, JAX's or pandas'."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            object.__setattr__(self, name, as_plain(value))
