"""Apps' own exports, as logs with our columns. Each is known by its columns or by its file's extension."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from hsmm_jax.reproductive.apple import read_apple_health
from latent_core.errors import naming
from latent_core.panel import Panel, Table, as_frame, find_column

FLOW = ("spotting", "light", "medium", "heavy")
# drip grades mucus from 0 to 4: dry, nothing, moist, creamy, and egg-white or slippery.
_DRIP_MUCUS = ("none", "none", "sticky", "creamy", "very_fertile")
_DRIP_FEELING, _DRIP_TEXTURE = (0, 1, 2, 4), (0, 3, 4)
_KINDARA_FLUIDS = ("sticky", "creamy", "eggwhite", "watery")


def open_logs(source: Table, subject: str = "user") -> pd.DataFrame:
    """A table of logs as it is, or a drip, Kindara or Apple Health export in that form.

    An export of one person is named after its file.
    """
    path = Path(source if isinstance(source, str | os.PathLike) else "1")
    name = path.name.partition(".")[0] or "1"
    if path.suffix.lower() in (".xml", ".zip"):
        return read_apple_health(path).assign(**{subject: name})
    table = as_frame(source)

    def has(*columns: str) -> bool:
        return any(find_column(table, column) is not None for column in columns)

    if has("bleeding.value", "temperature.value", "mucus.value"):
        with naming("as a drip export"):
            return _from_drip(
                Panel(table if has(subject) else table.assign(**{subject: name}), subject, "date", ignore_clock=True)
            )
    if not has("bleeding") and has("menstruation", *(f"fluid_{kind}" for kind in _KINDARA_FLUIDS)):
        with naming("as a Kindara table"):
            panel = Panel(table, subject if has(subject) else "id", "date", ignore_clock=True)
            return _from_kindara(panel).rename(columns={panel.subject: subject})
    return table.assign(bleeding=None) if has("first_day") and not has("bleeding") else table


def _codes(panel: Panel, column: str, count: int) -> np.ndarray:
    """Whole numbers below `count`, with -1 for an empty cell or an absent column."""
    codes = panel.levels(column, range(count)) if panel.has(column) else np.full(len(panel), np.nan)
    return np.nan_to_num(codes, nan=-1).astype(int)


def _named(codes: np.ndarray, names: Sequence[str | None]) -> np.ndarray:
    return np.array([*names, None], object)[codes]


def _from_drip(panel: Panel) -> pd.DataFrame:
    """drip has no tests, and a value that the user excluded is dropped."""
    graded = [
        np.array([*grades, -1])[_codes(panel, f"mucus.{part}", len(grades))]
        for part, grades in (("feeling", _DRIP_FEELING), ("texture", _DRIP_TEXTURE))
    ]
    stated = _codes(panel, "mucus.value", len(_DRIP_MUCUS))
    columns = {
        "bleeding": _named(_codes(panel, "bleeding.value", len(FLOW)), FLOW),
        "mucus": _named(np.where(stated < 0, np.maximum(*graded), stated), _DRIP_MUCUS),
        "temperature": panel.numbers("temperature.value")
        if panel.has("temperature.value")
        else np.full(len(panel), np.nan),
    }
    kept = {name: pd.Series(values).mask(_codes(panel, f"{name}.exclude", 2) == 1) for name, values in columns.items()}
    return (
        panel.keys(panel.codes, panel.steps).assign(**kept, LH=None, preg=None).rename(columns={"temperature": "temp"})
    )


def _from_kindara(panel: Panel) -> pd.DataFrame:
    """In this table 0 means that nothing was entered. Of two fluids on one day, the more fertile counts."""
    flow, mucus = _codes(panel, "menstruation", 4), _named(_codes(panel, "no_fluid", 2), [None, "none"])
    for kind in _KINDARA_FLUIDS:
        amount = _codes(panel, f"fluid_{kind}", 4)
        mucus = np.where(amount > 0, _named(amount, [f"{kind} {size}" for size in range(4)]), mucus)
    temp = panel.numbers("temperature") if panel.has("temperature") else np.full(len(panel), np.nan)
    return panel.keys(panel.codes, panel.steps).assign(
        bleeding=_named(np.where(flow > 0, flow, np.where(_codes(panel, "spotting", 2) == 1, 0, -1)), FLOW),
        LH=_named(_codes(panel, "opk", 3), [None, "pos", "neg"]),
        mucus=mucus,
        temp=np.where(temp == 0, np.nan, temp),
        preg=_named(_codes(panel, "preg_test", 3), [None, "pos", "neg"]),
        **{name: _codes(panel, name, 2) == 1 for name in ("questionable_temp", "first_day")},
    )
