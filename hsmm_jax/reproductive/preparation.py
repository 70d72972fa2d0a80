"""From what people type into a cycle app to what the model describes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hsmm_jax.components.emissions import Categorical, Emission
from hsmm_jax.logs import Logs, Preparation
from hsmm_jax.reproductive.exports import open_logs
from hsmm_jax.specification import Specification
from latent_core.errors import InputError
from latent_core.panel import Panel

CENTRED, CELSIUS, FAHRENHEIT = (-5, 5), (30, 45), (86, 113)
LARGEST_SHIFT = 1.5  # degrees Fahrenheit from the user's median
_PLACEHOLDER_RATIO = 5

# Each kind of mucus, when there is little of it, a medium amount, or lots.
_MUCUS = {
    "sticky": ("sticky", "sticky", "sticky"),
    "creamy": ("creamy", "creamy", "fertile"),
    "eggwhite": ("fertile", "very_fertile", "very_fertile"),
    "watery": ("very_fertile", "very_fertile", "very_fertile"),
}
_AMOUNTS = (("little", "1"), ("medium", "2"), ("lots", "3"))
_MUCUS_READINGS = {"dry": "none"} | {
    reading: level
    for kind, levels in _MUCUS.items()
    for name in dict.fromkeys([kind, kind.replace("gw", "g w"), kind.replace("gw", "g-w")])
    for amounts, level in [*zip(_AMOUNTS, levels, strict=True), ([""], levels[1])]
    for amount in amounts
    for reading in (f"{name} {amount}".strip(), f"{amount} {name}".strip())
}
_TEST_READINGS = {"positive": "pos", "negative": "neg"}
_READINGS = {"mucus": _MUCUS_READINGS, "LH": _TEST_READINGS, "preg": _TEST_READINGS}


def _encode(law: Emission, panel: Panel, column: str) -> np.ndarray:
    """Also reads the raw readings that the model's levels group together."""
    if not isinstance(law, Categorical):
        return law.encode(panel, column)
    levels = list(law.levels)
    others = {raw: level for raw, level in _READINGS.get(column, {}).items() if level in levels and raw not in levels}
    codes = replace(law, levels=[*levels, *others]).encode(panel, column)
    return np.array([*range(len(levels)), *map(levels.index, others.values()), np.nan])[
        np.nan_to_num(codes, nan=-1).astype(int)
    ]


def _within(values: np.ndarray, limits: tuple[int, int]) -> np.ndarray:
    return (values >= limits[0]) & (values <= limits[1])


def _is_marked(panel: Panel, name: str) -> np.ndarray:
    return panel.levels(name, [0, 1]) == 1 if panel.has(name) else np.zeros(len(panel), bool)


def _level(model: Specification, name: str) -> int:
    levels = list(getattr(model.emissions["bleeding"], "levels", ()))
    if name not in levels:
        raise InputError(f"the reproductive preparation needs 'bleeding' to have the level '{name}'")
    return levels.index(name)


def _clean_rows(model: Specification, panel: Panel, columns: dict[str, np.ndarray]) -> None:
    if "temp" in columns:
        temp = np.where(_is_marked(panel, "questionable_temp"), np.nan, columns["temp"])
        columns["temp"] = _in_fahrenheit(panel, np.where(_is_placeholder(panel, temp), np.nan, temp))
    if "bleeding" in columns and (first := _is_marked(panel, "first_day")).any():
        bleeding = columns["bleeding"]
        bleeding[
            first & (np.isnan(bleeding) | np.isin(bleeding, [_level(model, "none"), _level(model, "spotting")]))
        ] = _level(model, "medium")


def _is_placeholder(panel: Panel, temp: np.ndarray) -> np.ndarray:
    """An app's default value, left as it was: over five times as frequent as the user's next.

    Centred values have been prepared already.
    """
    rows = pd.DataFrame({"user": panel.codes, "temp": temp}).dropna()
    rows = rows[(rows["temp"] > CENTRED[1]).groupby(rows["user"]).transform("any")]
    counts = rows.value_counts()
    following = counts.groupby("user").shift(-1, fill_value=1)
    is_top = ~counts.index.get_level_values("user").duplicated()
    found = counts.index[is_top & (counts > _PLACEHOLDER_RATIO * following)].to_frame(index=False)
    placeholders = np.full(len(panel.subjects), np.nan)
    placeholders[found["user"].to_numpy(int)] = found["temp"]
    return temp == placeholders[panel.codes]


def _in_fahrenheit(panel: Panel, temp: np.ndarray) -> np.ndarray:
    centred, celsius, absolute = _within(temp, CENTRED), _within(temp, CELSIUS), _within(temp, FAHRENHEIT)
    absolute |= celsius
    panel.refuse_where(
        ~(centred | absolute | np.isnan(temp)),
        "temp",
        lambda row: f"{temp[row]:g} is not a body temperature in Fahrenheit or Celsius, nor one centred on 0",
    )
    panel.refuse_where(
        centred & (np.bincount(panel.codes, absolute) > 0)[panel.codes],
        "temp",
        lambda row: f"{temp[row]:g} stands among readings that are not centred; leave a skipped reading empty",
    )
    return np.where(celsius, temp * 1.8 + 32, temp)


def _centre_and_fill(model: Specification, logs: Logs) -> None:
    columns = logs.columns
    if "temp" in columns and (absolute := columns["temp"] > CENTRED[1]).any():
        readings = pd.Series(columns["temp"][absolute])
        medians = readings.groupby(logs.codes[absolute]).transform("median")
        columns["temp"][absolute] = (readings - medians).clip(-LARGEST_SHIFT, LARGEST_SHIFT)
    if "bleeding" in columns:  # Someone who logs anything would have logged bleeding too.
        columns["bleeding"][logs.any_seen(columns) & np.isnan(columns["bleeding"])] = _level(model, "none")


PREPARATION = Preparation("reproductive", open_logs, _encode, _clean_rows, _centre_and_fill)
