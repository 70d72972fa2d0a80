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
from mrss_jax.kernels.families import FAMILIES, Family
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

    @classmethod
    def of(cls, families: Sequence[str], values: Any) -> "Outcomes":
        """Check the values, outside any `jit`; the result can then be passed into one."""
        values, constant = np.asarray(values, float), 0.0
        if values.ndim != 3 or values.shape[1] != len(families):
            raise InputError(f"values must be [row, {len(families)} outcomes, subject], not {values.shape}")
        for name, own in zip(families, values.swapaxes(0, 1), strict=True):
            require_one_of("family", name, FAMILIES)
            if not (FAMILIES[name].accepts(own) | np.isnan(own)).all():
                raise InputError(f"a {name} value must be {FAMILIES[name].allowed}")
            constant += np.where(np.isnan(own), 0.0, FAMILIES[name].constant(own)).sum(0)
        return cls(tuple(FAMILIES[name] for name in families), values, constant)  # type: ignore[arg-type]

    @property
    def all_gaussian(self) -> bool:
        return all(family.is_gaussian for family in self.families)

    def approximated(self) -> Array:
        """Which cells hold a value that is not Gaussian."""
        return ~jnp.isnan(self.values) & np.array([not family.is_gaussian for family in self.families])[:, None]

    def groups(self) -> Iterator[tuple[Family, slice]]:
        start = 0
        for family, members in itertools.groupby(self.families):
            stop = start + len(list(members))
            yield family, slice(start, stop)
            start = stop

    def guess(self) -> Array:
        return self._by_group(lambda family, values, seen, own: family.guess(values))

    def expand(self, system: System, signals: Array) -> Local:
        def group(family: Family, values: Array, seen: Array, own: slice) -> Local:
            offsets, zero = system.offsets[:, own], jnp.zeros_like(values)
            if family.is_gaussian:
                variances = jnp.where(seen, system.variances[:, own], 1.0)
                return Local(Readings(values - offsets, zero, seen.astype(float), variances), zero, zero)
            at = jnp.where(seen, signals[:, own], 0.0)
            terms = family.log_density(values, at), *family.derivatives(values, at)
            log_density, slope, curvature, growth = (jnp.where(seen, term, 0.0) for term in terms)
            return Local(Readings(at - offsets, slope, curvature, zero + 1), log_density, growth)

        return self._by_group(group)

    def _by_group(self, function: Callable[[Family, Array, Array, slice], Any]) -> Any:
        seen = ~jnp.isnan(self.values)
        values = jnp.where(seen, self.values, 0.0)
        parts = [function(family, values[:, own], seen[:, own], own) for family, own in self.groups()]
        return jax.tree.map(lambda *groups: jnp.concatenate(groups, 1), *parts)
