"""The observed values, and the Gaussian readings that stand in for them near given signals."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mrss_jax.kernels.kalman import Readings
from mrss_jax.kernels.system import System


class Density(Protocol):
    """What the kernels need of a family. The log of its curvature must be concave in the signal."""

    is_gaussian: bool  # If so, the filter takes its values exactly, and only `constant` is used.

    def constant(self, values: np.ndarray) -> np.ndarray:
        """The part of the log density that no parameter changes."""

    def log_density(self, values: Array, signals: Array) -> Array:
        """The rest of it."""

    def derivatives(self, values: Array, signals: Array) -> tuple[Array, Array, Array]:
        """Its slope, its curvature (positive), and the slope of the log of that curvature."""

    def guess(self, values: Any) -> Any:
        """A finite signal that suits each value taken alone."""


class Local(NamedTuple):
    """The outcomes' log densities, expanded about some signals."""

    readings: Readings
    log_density: Array  # [row, outcome, subject]
    growth: Array  # [row, outcome, subject]: the slope of the log curvature


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outcomes:
    """Outcomes of one family are fastest side by side."""

    families: tuple[Density, ...] = field(metadata={"static": True})
    values: Array  # [row, outcome, subject], NaN where empty
    constant: Array  # [subject]

    @classmethod
    def of(cls, families: Sequence[Density], values: np.ndarray) -> "Outcomes":
        constants = [family.constant(values[:, index]) for index, family in enumerate(families)]
        constant = np.where(np.isnan(values), 0.0, np.stack(constants, 1)).sum((0, 1))
        return cls(tuple(families), values, constant)  # type: ignore[arg-type]

    @property
    def all_gaussian(self) -> bool:
        return all(family.is_gaussian for family in self.families)

    def approximated(self) -> Array:
        """Which cells hold a value that is not Gaussian."""
        return ~jnp.isnan(self.values) & np.array([not family.is_gaussian for family in self.families])[:, None]

    def groups(self) -> Iterator[tuple[Density, slice]]:
        start = 0
        for family, members in itertools.groupby(self.families):
            stop = start + len(list(members))
            yield family, slice(start, stop)
            start = stop

    def guess(self) -> Array:
        return self._by_group(lambda family, values, seen, own: family.guess(values))

    def expand(self, system: System, signals: Array) -> Local:
        def group(family: Density, values: Array, seen: Array, own: slice) -> Local:
            offsets, zero = system.offsets[:, own], jnp.zeros_like(values)
            if family.is_gaussian:
                variances = jnp.where(seen, system.variances[:, own], 1.0)
                return Local(Readings(values - offsets, zero, seen.astype(float), variances), zero, zero)
            at = jnp.where(seen, signals[:, own], 0.0)
            terms = family.log_density(values, at), *family.derivatives(values, at)
            log_density, slope, curvature, growth = (jnp.where(seen, term, 0.0) for term in terms)
            return Local(Readings(at - offsets, slope, curvature, zero + 1), log_density, growth)

        return self._by_group(group)

    def _by_group(self, function: Callable[[Density, Array, Array, slice], Any]) -> Any:
        seen = ~jnp.isnan(self.values)
        values = jnp.where(seen, self.values, 0.0)
        parts = [function(family, values[:, own], seen[:, own], own) for family, own in self.groups()]
        return jax.tree.map(lambda *groups: jnp.concatenate(groups, 1), *parts)
