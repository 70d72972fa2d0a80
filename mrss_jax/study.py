"""A model bound to a table: checked values, design columns and named parameters."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from latent_core.batches import Batch
from latent_core.cells import as_text, find_levels, holds_numbers
from latent_core.errors import InputError
from latent_core.panel import Panel, Table
from mrss_jax.components.entries import Entry, by_group, dynamics_entries, error_entries
from mrss_jax.components.formulas import Column, ColumnMaker
from mrss_jax.components.layout import Layout
from mrss_jax.components.names import spelling
from mrss_jax.components.parameters import ParameterTable
from mrss_jax.components.specification import Outcome, Specification
from mrss_jax.kernels import Design, Outcomes
from mrss_jax.kernels.families import FAMILIES
from mrss_jax.kernels.system import PADDING
from mrss_jax.rows import read_rows

Levels = Mapping[str, Sequence[str]]
MOST_LEVELS = MOST_GROUPS = 50
_GROUPS = "(groups)"  # their key among the levels


class Study:
    """Arrays have a row per row of the table, in the panel's order. `levels` are those of an earlier fit.

    `responses` stand in for the outcomes' columns, which still serve as gates.
    """

    def __init__(
        self,
        model: Specification,
        data: Table | Panel,
        levels: Levels | None = None,
        ordinal: Levels | None = None,
        responses: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.model, self.panel = model, read_rows(model, data)
        families = list(FAMILIES.values())
        self.outcomes = sorted(model.parsed, key=lambda outcome: families.index(outcome.family))
        self.ordinal = ordinal or {
            outcome.name: ordinal_levels(outcome, levels, self.panel)
            for outcome in self.outcomes
            if outcome.family.name == "ordinal"
        }
        self.values, self.sizes = np.stack([self._checked_values(outcome, responses) for outcome in self.outcomes], -1)
        self.steps = np.diff(self.panel.steps, prepend=0)
        self.steps[self.panel.starts] = 0
        self._longest_step = int(self.steps.max())
        self.group_names, self.groups = self._read_groups(levels)

        maker = ColumnMaker(self.panel, levels)
        self.columns = [
            maker.columns(outcome.terms, ~np.isnan(values))
            for outcome, values in zip(self.outcomes, self.values.T, strict=True)
        ]
        self.levels = maker.levels | {_key(name): own for name, own in self.ordinal.items()}
        self.levels |= {_GROUPS: self.group_names} if model.group else {}
        gates = {column.key: column.values for own in self.columns for column in own if column.state}
        covariates = {column.key: column.values for own in self.columns for column in own if not column.state}
        self._gate_keys, self._covariate_keys = list(gates), list(covariates)
        self.gates, self.covariates = (
            np.stack(list(columns.values()) or [np.zeros(len(self.panel))], 1) for columns in (gates, covariates)
        )
        self.parameters = self._parameter_table()

    def holding(self, values: Mapping[str, float]) -> "Study":
        """With more parameters fixed."""
        if not values:
            return self
        other = copy.copy(self)
        other.model = replace(self.model, fixed={**self.model.fixed, **values})
        other.parameters = other._parameter_table()
        return other

    def _parameter_table(self) -> ParameterTable:
        model, entries = self.model, []
        for outcome in model.parsed:
            index = self.outcomes.index(outcome)
            entries += [self.entry(index, column) for column in self.columns[index]]
            if outcome.family.shape is not None:
                entries.append(Entry(f"{outcome.family.shape}[{outcome.name}]", "variances", (index,)))
            inner = list(enumerate(self.ordinal.get(outcome.name, ())))[1:-1]
            entries += [Entry(f"width[{outcome.name},{name}]", "widths", (index, level)) for level, name in inner]
        is_correlated = model.errors == "full" or any(spelling(name)[0] == "covariance" for name in model.fixed)
        errors = list(error_entries(model)) if is_correlated else []

        def starts(kind: str, unless_held: str) -> tuple[bool, ...]:
            found = [model.start_of(state) == kind and model.held(unless_held, state) is None for state in model.states]
            return tuple(found or [False])  # The kernels need a state, even one that nothing loads on.

        layout = Layout(
            len(self.outcomes),
            self.gates.shape[1],
            self.covariates.shape[1],
            levels=max(map(len, self.ordinal.values()), default=0),
            correlated=sum(outcome.family.is_gaussian for outcome in self.outcomes) if errors else 0,
            settled_means=starts("stationary", "initial_mean"),
            settled_variances=starts("stationary", "initial_variance"),
            diffuse=starts("diffuse", "initial_variance"),
        )
        entries = by_group([*entries, *errors, *dynamics_entries(model)], model.separate, self.group_names)
        return ParameterTable(entries, layout, model.fixed, max(len(self.group_names), 1))

    def entry(self, outcome: int, column: Column) -> Entry:
        name = f"{self.outcomes[outcome].name}~{column.name}"
        if column.state is None:
            return Entry(name, "coefficients", (outcome, self._covariate_keys.index(column.key)))
        return Entry(
            name, "loadings", (outcome, self.model.states.index(column.state), self._gate_keys.index(column.key))
        )

    def regressor(self, entry: Entry) -> np.ndarray:
        """What a coefficient or loading multiplies in each row, apart from a state."""
        column = (self.gates if entry.array == "loadings" else self.covariates)[:, entry.index[-1]]
        return column if entry.group is None else column * (self.groups[self.panel.codes] == entry.group)

    def fingerprints(self) -> list[str]:
        """Of the outcomes' values, which fits must share to be compared, and of all that the likelihood reads."""

        def digest(*columns: np.ndarray) -> int:
            # Rounded, so that a table is still itself after a trip through text. The rows' order does not count.
            table = pd.DataFrame(np.column_stack(columns).astype(np.float32) + 0)
            return int(pd.util.hash_pandas_object(table, index=False).to_numpy().sum())

        outcomes = [
            (own.name, own.family.is_discrete, digest(values[~np.isnan(values)]))
            for own, values in zip(self.outcomes, self.values.T, strict=True)
        ]
        codes, times = self.panel.codes, self.panel.steps - self.panel.steps[self.panel.starts][self.panel.codes]
        rows = digest(codes, times, self.groups[codes], self.values, self.sizes, self.gates, self.covariates)
        return [hashlib.sha256(repr(own).encode()).hexdigest()[:16] for own in (sorted(outcomes), rows)]

    @cached_property
    def _most_gaps(self) -> int:
        """The most distinct steps of any subject, rounded up so that like studies share compiled code."""
        most = int(pd.Series(self.steps).groupby(self.panel.codes).nunique().max())
        return 1 << (most - 1).bit_length()

    def pack(self, batch: Batch) -> tuple[Design, Outcomes]:
        columns = batch.pack(self.steps, PADDING), batch.pack(self.gates, 0), batch.pack(self.covariates, 0)
        families = [outcome.family.name for outcome in self.outcomes]
        values, is_ordinal = batch.pack(self.values, np.nan), np.equal(families, "ordinal")[:, None]
        levels = np.where(is_ordinal, np.nan_to_num(values, nan=-1), -1) if self.ordinal else None
        sizes = batch.pack(self.sizes, 1) if (self.sizes != 1).any() else None
        design = Design.of(*columns, self._longest_step, levels)
        if design.step_bits > 2 and 2 * self._most_gaps <= batch.rows:
            design = design.with_gaps(self._most_gaps)
        return design, Outcomes.of(families, values, sizes)

    @staticmethod
    def checked_sizes(outcome: Outcome, panel: Panel, needed: np.ndarray | bool) -> np.ndarray:
        """Trials or exposures, with NaN for an invalid one that is not needed."""
        if outcome.sizes is None:
            return np.ones(len(panel))
        sizes, is_whole = panel.numbers(outcome.sizes), outcome.family.size == "trials"
        valid = (sizes >= 0) & (sizes == sizes.round()) if is_whole else sizes > 0
        rule = f"'{outcome.name}' needs its {outcome.family.size} as a {'whole' if is_whole else 'positive'} number"
        panel.refuse_where(~valid & needed, outcome.sizes, lambda row: rule)
        return np.where(valid, sizes, np.nan)

    def _read_groups(self, earlier: Levels | None) -> tuple[list[str], np.ndarray]:
        """Their names, and each subject's group."""
        panel, column = self.panel, self.model.group
        if column is None:
            return [], np.zeros(len(panel.subjects), int)
        names = list((earlier or {}).get(_GROUPS) or find_levels(panel.column(column)))
        if not 2 <= len(names) <= MOST_GROUPS:
            raise InputError(f"column '{column}' has {len(names)} groups, and needs 2 to {MOST_GROUPS}")
        by_row = panel.levels(column, names)
        groups = np.fmax.reduceat(by_row, panel.starts)
        panel.refuse_where(np.isnan(groups)[panel.codes], column, lambda row: "the subject's group is missing")
        panel.refuse_where(by_row < groups[panel.codes], column, lambda row: "a subject must stay in one group")
        return names, groups.astype(int)

    def _checked_values(self, outcome: Outcome, responses: Mapping[str, np.ndarray] | None) -> np.ndarray:
        """The values, and their sizes."""
        panel, family = self.panel, outcome.family
        if levels := self.ordinal.get(outcome.name):
            return np.array([panel.levels(outcome.name, levels), np.full(len(panel), len(levels) - 1)])
        values = panel.numbers(outcome.name) if responses is None else responses[outcome.name]
        sizes = np.nan_to_num(self.checked_sizes(outcome, panel, ~np.isnan(values)), nan=1.0)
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
