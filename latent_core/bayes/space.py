"""A model's free parameters with their priors, and the map from an unconstrained vector to their values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions.transforms import biject_to


def static(default: Any = None) -> Any:
    """A field that compiled code may depend on."""
    return field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Site:
    """Some parameters under one prior. For correlations it is over their matrix's Cholesky factor."""

    prior: Any
    unit: Any  # a large change in each unconstrained number
    total: Any  # what a list of probabilities adds up to, once its fixed entries have had their share
    positions: tuple[int, ...] = static()
    kind: Literal["plain", "correlations"] = static("plain")

    @property
    def transform(self) -> Any:
        return biject_to(self.prior.support)

    @property
    def size(self) -> int:
        return math.prod(self.transform.inverse_shape(self.prior.shape()))

    def named(self, drawn: Array) -> Array:
        return drawn * self.total if self.kind == "plain" else (drawn @ drawn.T)[np.tril_indices(len(drawn), -1)]

    def drawn(self, named: Array) -> Array:
        if self.kind == "plain":
            return named / self.total
        size = self.prior.shape()[0]
        lower = jnp.zeros((size, size)).at[np.tril_indices(size, -1)].set(named)
        return jnp.linalg.cholesky(lower + lower.T + jnp.eye(size))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Space:
    """Vectors of values have every named parameter, the fixed ones too."""

    values: Any
    sites: tuple[Site, ...]
    covariances: tuple[tuple[int, int, int], ...] = static(
        ()
    )  # each with its two variances; its site has a correlation

    @property
    def free(self) -> list[int]:
        return sorted(position for site in self.sites for position in site.positions)

    def constrain(self, vector: Array) -> Array:
        return self.assemble([site.transform(own) for site, own in self._split(vector)])

    def assemble(self, drawn: list[Array]) -> Array:
        """From a value of each site's prior."""
        values = jnp.asarray(self.values)
        for site, own in zip(self.sites, drawn, strict=True):
            values = values.at[np.array(site.positions)].set(site.named(own))
        return self._rescaled(values, 0.5)

    def drawn(self, values: Array) -> list[Array]:
        """The reverse of `assemble`."""
        values = self._rescaled(jnp.asarray(values), -0.5)
        return [site.drawn(values[np.array(site.positions)]) for site in self.sites]

    def unconstrain(self, values: Array) -> Array:
        parts = [site.transform.inv(own) / site.unit for site, own in zip(self.sites, self.drawn(values), strict=True)]
        return jnp.concatenate([jnp.zeros(0), *parts])

    def log_prior(self, vector: Array) -> Array:
        """The density of the unconstrained vector, up to a constant."""
        total = jnp.zeros(())
        for site, own in self._split(vector):
            drawn = site.transform(own)
            total += site.prior.log_prob(drawn).sum() + site.transform.log_abs_det_jacobian(own, drawn).sum()
        return total

    def _split(self, vector: Array) -> Iterator[tuple[Site, Array]]:
        start = 0
        for site in self.sites:
            yield site, site.unit * vector[start : (start := start + site.size)]

    def _rescaled(self, values: Array, power: float) -> Array:
        if not self.covariances:
            return values
        own, one, other = np.array(self.covariances).T
        return values.at[own].set(values[own] * (values[one] * values[other]) ** power)
