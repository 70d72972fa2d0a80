"""One day's log-likelihood in each state, as a sum of terms: one per variable, one for missingness, and so on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from hsmm_jax.components.parameters import Parameter, Scale, Values, libraries
from hsmm_jax.kernels.semirings import with_infinities
from latent_core.compute import add_up

LabelRule = Literal["evidence", "paper"]
LABEL, TRUST, EXCLUDED = " label", " trust", " excluded"  # No table's column begins with a space.

Density = Callable[[dict[str, Values], list[Array]], Array]
"""[day, state, subject], from parameters that broadcast to it and columns of shape [day, 1, subject]."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Term:
    """Its arrays are `Parameter`s or constants until a `Layout` fills them with working values and a subject axis."""

    density: Density = field(metadata={"static": True})
    columns: tuple[str, ...] = field(metadata={"static": True})
    scales: tuple[tuple[str, Scale], ...] = field(metadata={"static": True})  # of all but counted logs and constants
    shifts: tuple[tuple[str, str], ...] = field(metadata={"static": True})  # the parameter and covariate of each slope
    arrays: dict[str, Values]
    slopes: list[Values]

    @classmethod
    def of(
        cls,
        density: Density,
        columns: Sequence[str],
        arrays: Mapping[str, Values],
        slopes: Mapping[str, Sequence[Parameter]] | None = None,
    ) -> "Term":
        scales = tuple(
            (name, part.scale) for name, part in arrays.items() if isinstance(part, Parameter) and not part.counted
        )
        listed = [(name, slope) for name, own in (slopes or {}).items() for slope in own]
        shifts = tuple((name, str(slope.covariate)) for name, slope in listed)
        return cls(density, tuple(columns), scales, shifts, dict(arrays), [slope for _, slope in listed])

    @property
    def covariates(self) -> list[str]:
        return [covariate for _, covariate in self.shifts]

    def parameters(self, table: Mapping[str, Values]) -> dict[str, Values]:
        """What the density is given. The covariates in `table` must broadcast with the arrays."""
        amounts: dict[str, Values] = {}
        for (name, covariate), slope in zip(self.shifts, self.slopes, strict=True):
            known = libraries(table[covariate])[0].nan_to_num(table[covariate])  # It is absent only where unused.
            amounts[name] = amounts.get(name, 0.0) + slope * known
        return self.arrays | {
            name: scale.for_density(scale.shifted(self.arrays[name], amounts.get(name, 0.0)))
            for name, scale in self.scales
        }

    def log_density(self, table: Mapping[str, Array]) -> Array:
        with_days = jax.tree.map(lambda part: part[..., None, :, :], self)
        return self.density(with_days.parameters(table), [table[name] for name in self.columns])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observation:
    terms: list[Term]  # the variables' come first, in their order
    label_rule: LabelRule | None = field(metadata={"static": True})
    excludes: bool = field(metadata={"static": True})  # whether some days say nothing, not even by being blank

    @property
    def columns(self) -> list[str]:
        names = [name for term in self.terms for name in (*term.columns, *term.covariates)]
        return list(dict.fromkeys(names + [LABEL, TRUST] * bool(self.label_rule) + [EXCLUDED] * self.excludes))

    def table(self, values: Array) -> dict[str, Array]:
        """Named columns, from values of shape [day, column, subject] with NaN for the unseen."""
        return {name: values[:, index, None] for index, name in enumerate(self.columns)}

    def log_emissions(self, values: Array) -> Array:
        """[day, state, subject]"""
        table = self.table(values)
        logs = add_up(term.log_density(table) for term in self.terms)
        logs = jnp.where(table[EXCLUDED] == 1, 0.0, logs) if self.excludes else logs
        return with_infinities(with_labels(logs, table, jnp.arange(logs.shape[1]), self.label_rule))

    def weights(self, table: Mapping[str, Array], probabilities: Array) -> Array:
        """How much each day counts towards each state's parameters."""
        if self.label_rule == "paper":
            is_label, trust = _labels(table, jnp.arange(probabilities.shape[1]))
            probabilities = (1 - trust) * probabilities + trust * is_label
        return jnp.where(table[EXCLUDED] == 1, 0.0, probabilities) if self.excludes else probabilities


def with_labels(
    logs: Array, table: Mapping[str, Array], states: Values, rule: LabelRule | None, count: int | None = None
) -> Array:
    """Log emissions, [day, row, subject], where `states` has each row's among the model's `count`."""
    if rule is None:
        return logs
    is_label, trust = _labels(table, states)
    if rule == "paper":
        labelled = jnp.logaddexp(jnp.log1p(-trust) + jax.nn.log_softmax(logs, 1), jnp.log(trust * is_label))
    else:
        doubt = (1 - trust) / (count or len(states))
        labelled = logs + jnp.where(is_label, jnp.log(doubt + trust), jnp.log(doubt))
    return jnp.where(jnp.isnan(table[LABEL]), logs, labelled)


def _labels(table: Mapping[str, Array], states: Values) -> tuple[Array, Array]:
    return table[LABEL] == states[:, None], jnp.where(jnp.isnan(table[LABEL]), 0.0, table[TRUST])


def look_up(table: Array, rows: Array) -> Array:
    """[day, state, subject], from a table of shape [row, day or 1, state, subject]; 0 where a day's row is NaN."""
    if len(table) > 12:
        found = jnp.take_along_axis(table, jnp.nan_to_num(rows).astype(int)[None], 0, mode="clip")[0]
        return jnp.where(jnp.isnan(rows), 0.0, found)
    return _among_few(table, rows) if isinstance(table, Array) else _compare(table, rows)


def _compare(table: Values, rows: Values) -> Values:
    """For a few rows, a chain of vector comparisons beats looking each value up."""
    found = 0.0
    for row, values in enumerate(table):
        found = libraries(table)[0].where(rows == row, values, found)
    return found


_among_few = jax.custom_jvp(_compare)


@_among_few.defjvp
def _(inputs: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """As a matrix product, whose transpose adds up counts several times faster than a sum for each row."""
    (table, rows), change = inputs, tangents[0]
    if table.shape[1] > 1:
        return _compare(table, rows), _compare(change, rows)
    is_row = (rows == jnp.arange(len(table))[:, None]).astype(float)
    change = jnp.broadcast_to(change[:, 0], (len(table), table.shape[2], rows.shape[-1]))
    return _compare(table, rows), jnp.einsum("drl,rsl->dsl", is_row, change)
