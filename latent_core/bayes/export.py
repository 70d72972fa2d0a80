"""ArviZ's container, built as an `xarray.DataTree`, which its old and new versions both read."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from latent_core.cells import as_text


class Label(NamedTuple):
    """A parameter's place among ArviZ's variables."""

    variable: str
    dimension: str
    coordinate: str


def import_arviz() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # Version 0.23 announces version 1.
        import arviz
    return arviz


def as_arviz(tree: xr.DataTree) -> Any:
    arviz = import_arviz()
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def diagnostics(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised R-hat and bulk ESS, from [chain, draw, parameter]. One chain is judged by its halves."""
    chains = values if len(values) > 1 else np.stack(np.split(values[0, : values.shape[1] // 2 * 2], 2))
    arviz, data = import_arviz(), xr.Dataset({"all": (("chain", "draw", "name"), chains)})
    return np.asarray(arviz.rhat(data)["all"]), np.asarray(arviz.ess(data)["all"])


def by_draw(variables: Mapping[str, tuple[Sequence[str], np.ndarray]], **coordinates: Any) -> xr.Dataset:
    """From each variable's dimensions after the chain and draw, and its values."""
    chains, draws = next(iter(variables.values()))[1].shape[:2]
    arrays = {_legal(name): (("chain", "draw", *dimensions), own) for name, (dimensions, own) in variables.items()}
    return xr.Dataset(arrays, {"chain": np.arange(chains), "draw": np.arange(draws)} | coordinates)


def parameter_group(values: np.ndarray, labels: Sequence[Label], wholes: Mapping[str, Sequence[str]]) -> xr.Dataset:
    """A variable that is free for only a part of a dimension gets its own, since gaps would spoil ArviZ's summaries."""
    members, variables, coordinates = defaultdict(list), {}, {}
    for position, label in enumerate(labels):
        members[label.variable, label.dimension].append(position)
    for (variable, dimension), positions in members.items():
        whole = list(wholes.get(dimension, ()))
        positions.sort(key=lambda own: whole.index(labels[own].coordinate) if labels[own].coordinate in whole else 0)
        own = [labels[position].coordinate for position in positions]
        name = dimension if own == whole else _legal(f"{variable}_{dimension}")
        variables[variable], coordinates[name] = ([name], values[..., positions]), own
    return by_draw(variables, **coordinates)


class Grid:
    """Rows as [subject, time]. Where subjects do not share their times, `time` counts each one's rows from 0."""

    def __init__(self, keys: pd.DataFrame) -> None:
        self._subjects, names = pd.factorize(keys.iloc[:, 0])
        places, times = pd.factorize(keys.iloc[:, 1], sort=True)
        counted = keys.groupby(self._subjects).cumcount().to_numpy()
        is_shared = len(times) <= 2 * (counted.max() + 1) and not keys.duplicated().any()
        self._places = places if is_shared else counted
        shown = times.tz_convert(None) if getattr(times, "tz", None) else times
        self.coordinates: dict[str, Any] = {
            "subject": list(map(as_text, names)),
            "time": np.asarray(shown) if is_shared else np.arange(counted.max() + 1),
        }
        self.shape = len(names), len(self.coordinates["time"])

    def observed(self, columns: Mapping[str, np.ndarray]) -> xr.Dataset:
        return xr.Dataset(
            {_legal(name): (("subject", "time"), self._spread(own)) for name, own in columns.items()}, self.coordinates
        )

    def predicted(self, columns: Mapping[str, np.ndarray], draws: np.ndarray) -> xr.Dataset:
        """From [chain, draw, row]."""
        return by_draw(
            {name: (("subject", "time"), self._spread(own)) for name, own in columns.items()},
            **self.coordinates,
            draw=draws,
        )

    def _spread(self, rows: np.ndarray) -> np.ndarray:
        grid = np.full((*rows.shape[:-1], *self.shape), np.nan)
        grid[..., self._subjects, self._places] = rows
        return grid


def _legal(name: str) -> str:
    """NetCDF reads a slash as a path, and a variable cannot have a dimension's name."""
    return name.replace("/", "\N{DIVISION SLASH}") + "_" * (name in ("chain", "draw", "subject", "time"))
