"""An outcome's signal and mean on a table's rows, from named parameters and given states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from latent_core.panel import Panel
from mrss_jax.components.formulas import ColumnMaker
from mrss_jax.components.specification import Outcome
from mrss_jax.study import Study


@dataclass(frozen=True)
class Signal:
    """`known` marks the rows that have every column which the formula needs."""

    outcome: Outcome
    levels: Sequence[str] | None  # of an ordinal outcome
    names: list[str]  # of the coefficients and loadings
    columns: np.ndarray  # [name, row]
    states: np.ndarray  # [name]: the state that each multiplies, or -1
    sizes: np.ndarray  # [row]: trials or exposure
    known: np.ndarray  # [row]

    @classmethod
    def of(cls, study: Study, outcome: Outcome, panel: Panel | None = None, *, needed: bool = False) -> "Signal":
        """On the study's rows, or on the same rows with other values. If `needed`, a missing one is refused."""
        panel = study.panel if panel is None else panel
        maker, states = ColumnMaker(panel, study.levels), list(study.model.states)
        columns = maker.columns(outcome.terms, np.full(len(panel), needed))
        return cls(
            outcome,
            study.ordinal.get(outcome.name),
            [f"{outcome.name}~{column.name}" for column in columns],
            np.reshape([column.values for column in columns], (len(columns), len(panel))),
            np.array([states.index(column.state) if column.state else -1 for column in columns], int),
            np.ones(len(panel)) if outcome.sizes is None else panel.numbers(outcome.sizes),
            maker.known(outcome.terms),
        )

    def parts(self, parameters: Mapping[str, float], count: int) -> tuple[np.ndarray, np.ndarray]:
        """The loadings on `count` states, [row, state], and the offsets."""
        terms = self.columns.T * [parameters[name] for name in self.names]
        return terms @ (self.states[:, None] == np.arange(count)), terms @ (self.states < 0)

    def at(self, parameters: Mapping[str, float], states: np.ndarray) -> np.ndarray:
        loadings, offsets = self.parts(parameters, states.shape[1])
        return (loadings * states).sum(1) + offsets

    def shape(self, parameters: Mapping[str, float]) -> Any:
        """The variance or dispersion, or the widths of an ordinal outcome's inner levels."""
        if self.levels:
            return [parameters[f"width[{self.outcome.name},{level}]"] for level in self.levels[1:-1]]
        return parameters.get(f"{self.outcome.family.shape}[{self.outcome.name}]")

    @property
    def scores(self) -> np.ndarray:
        """An ordinal outcome's levels as numbers: their own, or else 1, 2, ..."""
        try:
            return np.array(self.levels, float)
        except ValueError:
            return np.arange(len(self.levels or ())) + 1.0

    def mean(self, parameters: Mapping[str, float], signals: np.ndarray) -> np.ndarray:
        """The outcome's, per trial or unit of exposure."""
        if not self.levels:
            return self.outcome.family.mean(signals)
        ends = np.r_[0, np.cumsum(self.shape(parameters))]
        return self.scores[0] + special.expit(signals[..., None] - ends) @ np.diff(self.scores)
