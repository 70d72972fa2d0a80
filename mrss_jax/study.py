"""A model bound to a table: checked values, design columns and named parameters."""

from collections.abc import Mapping, Sequence

import numpy as np

from latent_core.batches import Batch
from latent_core.cells import as_text, find_levels, holds_numbers
from latent_core.errors import InputError
from latent_core.panel import Panel, Table
from mrss_jax.components.formulas import Column, ColumnMaker
from mrss_jax.components.parameters import Entry, ParameterTable, array_shapes, dynamics_entries
from mrss_jax.components.specification import Outcome, Specification
from mrss_jax.kernels import Design, Outcomes
from mrss_jax.kernels.families import FAMILIES
from mrss_jax.kernels.system import PADDING

Levels = Mapping[str, Sequence[str]]
MOST_LEVELS = 50


class Study:
    """Arrays have a row per row of the table, in the panel's order. `levels` are those of an earlier fit."""

    def __init__(
        self, model: Specification, data: Table, levels: Levels | None = None, ordinal: Levels | None = None
    ) -> None:
        self.model, self.panel = model, Panel(data, model.subject, model.time)
        families = list(FAMILIES.values())
        self.outcomes = sorted(model.parsed, key=lambda outcome: families.index(outcome.family))
        self.ordinal = ordinal or {
            outcome.name: ordinal_levels(outcome, levels, self.panel)
            for outcome in self.outcomes
            if outcome.family.name == "ordinal"
        }
        self.values, self.sizes = np.stack([self._checked_values(outcome) for outcome in self.outcomes], -1)
        self.steps = np.diff(self.panel.steps, prepend=0)
        self.steps[self.panel.starts] = 0
        self._longest_step = int(self.steps.max())

        maker = ColumnMaker(self.panel, levels)
        self.columns = [
            maker.columns(outcome.terms, ~np.isnan(values))
            for outcome, values in zip(self.outcomes, self.values.T, strict=True)
        ]
        self.levels = maker.levels | {_key(name): own for name, own in self.ordinal.items()}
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
            if outcome.family.shape is not None:
                entries.append(Entry(f"{outcome.family.shape}[{outcome.name}]", "variances", (index,)))
            inner = list(enumerate(self.ordinal.get(outcome.name, ())))[1:-1]
            entries += [Entry(f"width[{outcome.name},{name}]", "widths", (index, level)) for level, name in inner]
        counts = self.gates.shape[1], self.covariates.shape[1], max(map(len, self.ordinal.values()), default=0)
        shapes = array_shapes(len(self.outcomes), len(model.states), *counts)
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
        values, is_ordinal = batch.pack(self.values, np.nan), np.equal(families, "ordinal")[:, None]
        levels = np.where(is_ordinal, np.nan_to_num(values, nan=-1), -1) if self.ordinal else None
        sizes = batch.pack(self.sizes, 1) if (self.sizes != 1).any() else None
        return Design.of(*columns, self._longest_step, levels), Outcomes.of(families, values, sizes)

    def _checked_values(self, outcome: Outcome) -> np.ndarray:
        """The values, and their sizes."""
        panel, family = self.panel, outcome.family
        if levels := self.ordinal.get(outcome.name):
            return np.array([panel.levels(outcome.name, levels), np.full(len(panel), len(levels) - 1)])
        values, sizes = panel.numbers(outcome.name), np.ones(len(panel))
        if outcome.sizes is not None:
            sizes, is_whole = panel.numbers(outcome.sizes), family.size == "trials"
            valid = (sizes >= 0) & (sizes == sizes.round()) if is_whole else sizes > 0
            rule = f"'{outcome.name}' needs its {family.size} as a {'whole' if is_whole else 'positive'} number"
            panel.refuse_where(~valid & ~np.isnan(values), outcome.sizes, lambda row: rule)
            sizes = np.where(valid, sizes, 1.0)
        panel.refuse_where(
            ~family.accepts(values, sizes) & ~np.isnan(values),
            outcome.name,
            lambda row: f"{values[row]:g} is not {family.allowed}",
        )
        return np.array([values, sizes])


def ordinal_levels(outcome: Outcome, earlier: Levels | None, panel: Panel) -> list[str]:
    """From the lowest: those that the model lists, or else an earlier fit's, or else the table's."""
    if known := outcome.levels or (earlier or {}).get(_key(outcome.name)):
        return list(known)
    column = panel.column(outcome.name) if panel.has(outcome.name) else None
    if column is not None and column.dtype == "category" and column.cat.ordered:
        found = find_levels(column)
    elif column is not None and holds_numbers(column):
        numbers = np.unique(panel.numbers(outcome.name))
        found = [as_text(number) for number in numbers[~np.isnan(numbers)].tolist()]
    else:
        raise InputError(
            f"the table has no numbers for the ordinal outcome '{outcome.name}', so list its levels in the model"
        )
    if not 2 <= len(found) <= MOST_LEVELS:
        raise InputError(f"the ordinal outcome '{outcome.name}' has {len(found)} levels, and needs 2 to {MOST_LEVELS}")
    return found


def _key(outcome: str) -> str:
    """Among `levels`, apart from the same column's as a covariate."""
    return f"ordinal({outcome})"
