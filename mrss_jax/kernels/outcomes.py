"""The observed values, and the Gaussian readings that stand in for them near given signals."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from latent_core.errors import InputError, require_one_of
from mrss_jax.kernels.families import FAMILIES, Cells, Family
from mrss_jax.kernels.kalman import Readings
from mrss_jax.kernels.system import System


class Local(NamedTuple):
    """The outcomes' log densities, expanded about some signals."""

    readings: Readings
    log_density: Array  # [row, outcome, subject]
    growth: Array  # [row, outcome, subject]: the slope of the log curvature


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outcomes:
    """Outcomes of one family are fastest side by side."""

    families: tuple[Family, ...] = field(metadata={"static": True})
    values: Array  # [row, outcome, subject], NaN where empty
    constant: Array  # [subject]
    sizes: Array | None = None  # as `values`: trials, exposures, or the number of an ordinal outcome's highest level

    @classmethod
    def of(cls, families: Sequence[str], values: Any, sizes: Any = None) -> "Outcomes":
        """Check the values, outside any `jit`; the result can then be passed into one. Sizes are 1 by default."""
        values, constant = np.asarray(values, float), 0.0
        if values.ndim != 3 or values.shape[1] != len(families):
            raise InputError(f"values must be [row, {len(families)} outcomes, subject], not {values.shape}")
        every = np.where(np.isnan(values), 1.0, 1.0 if sizes is None else sizes)
        for name, own, size in zip(families, values.swapaxes(0, 1), every.swapaxes(0, 1), strict=True):
            require_one_of("family", name, FAMILIES)
            if not (FAMILIES[name].accepts(own, size) | np.isnan(own)).all():
                raise InputError(f"a {name} value must be {FAMILIES[name].allowed}")
            constant += np.where(np.isnan(own), 0.0, FAMILIES[name].constant(own, size)).sum(0)
        return cls(tuple(FAMILIES[name] for name in families), values, constant, None if sizes is None else every)  # type: ignore[arg-type]

    @property
    def all_gaussian(self) -> bool:
        return all(family.is_gaussian for family in self.families)

    @property
    def has_shapes(self) -> bool:
        """Whether a family that is not Gaussian has a parameter of its own."""
        return any(not family.is_gaussian and (family.shape or family.name == "ordinal") for family in self.families)

    def approximated(self) -> Array:
        """Which cells hold a value that is not Gaussian."""
        return ~jnp.isnan(self.values) & np.array([not family.is_gaussian for family in self.families])[:, None]

    def groups(self) -> Iterator[tuple[Family, slice]]:
        start = 0
        for family, members in itertools.groupby(self.families):
            stop = start + len(list(members))
            yield family, slice(start, stop)
            start = stop

    def cells(self, system: System) -> Cells:
        """With a value that every family allows in the empty ones."""
        seen = ~jnp.isnan(self.values)
        sizes = jnp.ones_like(self.values) if self.sizes is None else self.sizes
        return Cells(jnp.where(seen, self.values, 1.0), sizes, jnp.where(seen, system.variances, 1.0))

    def guess(self, system: System) -> Array:
        return self._by_group(system, lambda family, cells, seen, own: family.guess(cells.values, cells.sizes))

    def expand(self, system: System, signals: Array) -> Local:
        def group(family: Family, cells: Cells, seen: Array, own: slice) -> Local:
            offsets, zero = system.offsets[:, own], jnp.zeros_like(cells.values)
            if family.is_gaussian:
                return Local(Readings(cells.values - offsets, zero, seen.astype(float), cells.shapes), zero, zero)
            at = jnp.where(seen, signals[:, own], 0.0)
            terms = family.log_density(cells, at) + family.normaliser(cells), *family.derivatives(cells, at)
            log_density, slope, curvature, growth = (jnp.where(seen, term, 0.0) for term in terms)
            return Local(Readings(at - offsets, slope, curvature, zero + 1), log_density, growth)

        return self._by_group(system, group)

    def _by_group(self, system: System, function: Callable[[Family, Cells, Array, slice], Any]) -> Any:
        seen, cells = ~jnp.isnan(self.values), self.cells(system)
        parts = [
            function(family, Cells._make(part[:, own] for part in cells), seen[:, own], own)
            for family, own in self.groups()
        ]
        return jax.tree.map(lambda *groups: jnp.concatenate(groups, 1), *parts)
