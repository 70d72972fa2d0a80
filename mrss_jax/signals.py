"""An outcome's signal and law on a table's rows, from parameters and states."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latent_core.panel import Panel
from mrss_jax.components.formulas import ColumnMaker
from mrss_jax.components.specification import Outcome
from mrss_jax.study import Study


@dataclass(frozen=True)
class Signal:
    """The methods take `flat`, the parameters as `ParameterTable.to_flat` gives them. Rows lie on the last axis."""

    outcome: Outcome
    scores: np.ndarray | None  # an ordinal outcome's levels as numbers: their own, or else 1, 2, ...
    places: np.ndarray  # [term]: of each coefficient or loading in `flat`
    states: np.ndarray  # [term]: the state that it multiplies, or -1
    shape_places: np.ndarray  # of the variance or dispersion, or of the widths below each level's end
    columns: np.ndarray  # [term, row]
    sizes: np.ndarray  # [row]: trials or exposure
    known: np.ndarray  # [row]: whether it has every column that the law needs
    versions: np.ndarray  # [row]: the column of `flat` that applies, which is usually the group's

    @classmethod
    def of(cls, study: Study, outcome: Outcome, panel: Panel | None = None) -> "Signal":
        """On the study's rows, or on some of them with other values."""
        panel, index, table = study.panel if panel is None else panel, study.outcomes.index(outcome), study.parameters
        maker, levels = ColumnMaker(panel, study.levels), study.ordinal.get(outcome.name)
        columns = maker.columns(outcome.terms, np.zeros(len(panel), bool))
        entries, sizes = (
            [study.entry(index, column) for column in columns],
            study.checked_sizes(outcome, panel, needed=False),
        )
        return cls(
            outcome,
            None if levels is None else _as_scores(levels),
            np.array([table.place(entry) for entry in entries], int),
            np.array([entry.index[1] if entry.array == "loadings" else -1 for entry in entries], int),
            table.places.variances[index] if levels is None else table.places.widths[index, : len(levels) - 1],
            np.reshape([column.values for column in columns], (len(columns), len(panel))),
            np.nan_to_num(sizes, nan=1.0),
            maker.known(outcome.terms) & ~np.isnan(sizes),
            study.groups[panel.codes],
        )

    def take(self, rows: Any) -> "Signal":
        return replace(
            self, **{name: getattr(self, name)[..., rows] for name in ("columns", "sizes", "known", "versions")}
        )

    def parts(self, flat: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The loadings on `count` states, [row, state], and the offsets."""
        terms = (self.columns * self._by_row(flat[self.places])).T
        return terms @ (self.states[:, None] == np.arange(count)), terms @ (self.states < 0)

    def at(self, flat: np.ndarray, states: np.ndarray) -> np.ndarray:
        """NaN in a row that lacks a column, or that loads on a state which is NaN."""
        loadings, offsets = self.parts(flat, states.shape[1])
        return np.where(self.known, np.where(loadings == 0, 0.0, loadings * states).sum(1) + offsets, np.nan)

    def law(self, flat: np.ndarray, signals: np.ndarray) -> Any:
        shape = self._by_row(flat[self.shape_places])
        return self.outcome.family.law(
            signals, self.sizes, shape if self.scores is None else (shape.cumsum(0).T, self.scores)
        )

    def mean(self, flat: np.ndarray, signals: np.ndarray) -> np.ndarray:
        """Per trial or unit of exposure."""
        return self.outcome.family.mean(signals) if self.scores is None else self.law(flat, signals).mean()

    def scored(self, values: np.ndarray) -> np.ndarray:
        """Values as users count them, with an ordinal level's score in place of its position."""
        if self.scores is None:
            return values
        return np.append(self.scores, np.nan)[np.nan_to_num(values, nan=-1).astype(int)]

    def _by_row(self, by_version: np.ndarray) -> np.ndarray:
        return by_version if by_version.shape[-1] == 1 else by_version[..., self.versions]


def _as_scores(levels: Any) -> np.ndarray:
    try:
        return np.array(levels, float)
    except ValueError:
        return np.arange(len(levels)) + 1.0
