"""A model bound to a table: checked values, design columns and named parameters."""

from collections.abc import Mapping, Sequence

import numpy as np

from latent_core.batches import Batch
from latent_core.panel import Panel, Table
from mrss_jax.components.formulas import Column, ColumnMaker
from mrss_jax.components.parameters import Entry, ParameterTable, array_shapes, dynamics_entries
from mrss_jax.components.specification import Outcome, Specification
from mrss_jax.kernels import Design, Outcomes
from mrss_jax.kernels.families import FAMILIES
from mrss_jax.kernels.system import PADDING

Levels = Mapping[str, Sequence[str]]


class Study:
    """Arrays have a row per row of the table, in the panel's order. `levels` are those of an earlier fit."""

    def __init__(self, model: Specification, data: Table, levels: Levels | None = None) -> None:
        self.model, self.panel = model, Panel(data, model.subject, model.time)
        families = list(FAMILIES.values())
        self.outcomes = sorted(model.parsed, key=lambda outcome: families.index(outcome.family))
        self.values = np.stack([self._checked_values(outcome) for outcome in self.outcomes], 1)
        self.steps = np.diff(self.panel.steps, prepend=0)
        self.steps[self.panel.starts] = 0
        self._longest_step = int(self.steps.max())

        maker = ColumnMaker(self.panel, levels)
        self.columns = [
            maker.columns(outcome.terms, ~np.isnan(values))
            for outcome, values in zip(self.outcomes, self.values.T, strict=True)
        ]
        self.levels = maker.levels
        gates = {column.key: column.values for own in self.columns for column in own if column.state}
        covariates = {column.key: column.values for own in self.columns for column in own if not column.state}
        self._gate_keys, self._covariate_keys = list(gates), list(covariates)
        self.gates, self.covariates = (
            np.stack(list(columns.values()) or [np.zeros(len(self.panel))], 1) for columns in (gates, covariates)
        )

        entries = []
        for outcome in model.parsed:
            index = self.outcomes.index(outcome)
            entries += [self.entry(index, column) for column in self.columns[index]]
            if outcome.family.is_gaussian:
                entries.append(Entry(f"variance[{outcome.name}]", "variances", (index,)))
        shapes = array_shapes(len(self.outcomes), len(model.states), self.gates.shape[1], self.covariates.shape[1])
        self.parameters = ParameterTable(entries + dynamics_entries(model), shapes, model.fixed)

    def entry(self, outcome: int, column: Column) -> Entry:
        name = f"{self.outcomes[outcome].name}~{column.name}"
        if column.state is None:
            return Entry(name, "coefficients", (outcome, self._covariate_keys.index(column.key)))
        return Entry(
            name, "loadings", (outcome, self.model.states.index(column.state), self._gate_keys.index(column.key))
        )

    def pack(self, batch: Batch) -> tuple[Design, Outcomes]:
        columns = batch.pack(self.steps, PADDING), batch.pack(self.gates, 0), batch.pack(self.covariates, 0)
        families = [outcome.family.name for outcome in self.outcomes]
        return Design.of(*columns, self._longest_step), Outcomes.of(families, batch.pack(self.values, np.nan))

    def _checked_values(self, outcome: Outcome) -> np.ndarray:
        values = self.panel.numbers(outcome.name)
        self.panel.refuse_where(
            ~outcome.family.accepts(values) & ~np.isnan(values),
            outcome.name,
            lambda row: f"{values[row]:g} is not {outcome.family.allowed}",
        )
        return values
