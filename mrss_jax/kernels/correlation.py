"""Correlated errors among the Gaussian outcomes.

The filter needs independent readings. So each outcome's law is replaced by its law given the errors of
the earlier ones that the row has, which leaves the likelihood and the states' posterior as they were.
"""

import jax.numpy as jnp
from jax import Array, lax

from mrss_jax.kernels.algebra import outer
from mrss_jax.kernels.system import System


def with_correlated_errors(system: System, values: Array, covariances: Array) -> System:
    """`covariances` is [outcome, outcome, subject] for the last outcomes, which are Gaussian. Its diagonal is 0."""
    count = len(covariances)
    own, diagonal = slice(values.shape[1] - count, None), jnp.eye(count)[..., None]
    seen, filled = ~jnp.isnan(values[:, own]), jnp.nan_to_num(values[:, own])

    def condition(laws: tuple[Array, Array, Array], k: Array) -> tuple[tuple[Array, Array, Array], None]:
        loadings, offsets, errors = laws
        pivot = errors[:, k, k, None]
        tells = seen[:, k, None] & (pivot > 0) & (jnp.arange(count)[:, None] > k)
        slopes = jnp.where(tells, errors[:, k] / jnp.where(pivot > 0, pivot, 1.0), 0.0)
        offsets += slopes * (filled - offsets)[:, k, None]
        return (loadings - outer(slopes, loadings[:, k]), offsets, errors - outer(slopes, slopes * pivot)), None

    marginal = system.loadings[:, own], system.offsets[:, own], covariances + diagonal * system.variances[:, own, None]
    (loadings, offsets, errors), _ = lax.scan(condition, marginal, jnp.arange(count - 1))
    return system._replace(
        loadings=system.loadings.at[:, own].set(loadings),
        offsets=system.offsets.at[:, own].set(offsets),
        variances=system.variances.at[:, own].set((errors * diagonal).sum(2)),
    )
