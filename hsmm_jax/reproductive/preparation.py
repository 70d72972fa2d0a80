"""From what people type into a cycle app to what the model describes."""

import numpy as np
import pandas as pd

from hsmm_jax.logs import Logs, Preparation
from hsmm_jax.specification import Specification
from latent_core.errors import InputError
from latent_core.panel import Panel

CENTRED, CELSIUS, FAHRENHEIT = (-5, 5), (30, 45), (86, 113)
LARGEST_SHIFT = 1.5  # degrees Fahrenheit from the user's median


def _within(values: np.ndarray, limits: tuple[int, int]) -> np.ndarray:
    return (values >= limits[0]) & (values <= limits[1])


def _to_fahrenheit(panel: Panel, columns: dict[str, np.ndarray]) -> None:
    if "temp" not in columns:
        return
    temp = columns["temp"]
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
    columns["temp"] = np.where(celsius, temp * 1.8 + 32, temp)


def _centre_and_fill(model: Specification, logs: Logs) -> None:
    columns = logs.columns
    if "temp" in columns and (absolute := columns["temp"] > CENTRED[1]).any():
        readings = pd.Series(columns["temp"][absolute])
        medians = readings.groupby(logs.codes[absolute]).transform("median")
        columns["temp"][absolute] = (readings - medians).clip(-LARGEST_SHIFT, LARGEST_SHIFT)
    if "bleeding" in columns:  # Someone who logs anything would have logged bleeding too.
        logged = logs.any_seen(columns)
        levels = list(getattr(model.emissions["bleeding"], "levels", ()))
        if "none" not in levels:
            raise InputError("the reproductive preparation needs 'bleeding' to have the level 'none'")
        columns["bleeding"][logged & np.isnan(columns["bleeding"])] = levels.index("none")


PREPARATION = Preparation("reproductive", rows=_to_fahrenheit, days=_centre_and_fill)
