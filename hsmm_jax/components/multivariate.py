"""Several columns that are jointly normal. Any of them may be missing on any day."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hsmm_jax.components.by_state import require_each
from hsmm_jax.components.emissions import Arrays, Emission
from hsmm_jax.components.observation import Density
from hsmm_jax.components.parameters import Parameter, Path, Scale, Values, libraries
from latent_core.errors import InputError

ListByState = Sequence[float] | Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class MultivariateNormal(Emission):
    """`mean` and `sd` are lists in the order of `columns`.

    `correlation` lists the pairs (1, 2), (1, 3), ... (2, 3), ..., and is 0 by default.
    """

    columns: Sequence[str]
    mean: ListByState
    sd: ListByState
    correlation: ListByState | None = None
    family = "multivariate_normal"

    def names(self, variable: str) -> tuple[str, ...]:
        return checked_columns(self.columns)

    def parameters(self, path: Path, states: Sequence[str]) -> Arrays:
        columns = checked_columns(self.columns)
        pairs = [".".join(pair) for pair in itertools.combinations(columns, 2)]
        given = [0.0] * len(pairs) if self.correlation is None else self.correlation
        mean = Parameter.read((*path, "mean"), self.mean, states, Scale.REAL, columns)
        sd = Parameter.read((*path, "sd"), self.sd, states, Scale.POSITIVE, columns)
        correlation = Parameter.read((*path, "correlation"), given, states, Scale.CORRELATION, pairs)
        smallest = np.linalg.eigvalsh(_covariance(np.ones_like(sd.values), correlation.values).T)[:, 0]
        require_each(smallest > 0, states, "correlation", "make a positive definite matrix")
        return {"mean": replace(mean, unit=sd.values, block=1, reach=np.inf), "sd": sd, "correlation": correlation}

    def density(self) -> Density:
        return _log_density

    def draw(self, parameters: Arrays, rng: np.random.Generator) -> np.ndarray:
        factors = np.linalg.cholesky(_covariance(parameters["sd"], parameters["correlation"]).T)
        return parameters["mean"] + np.einsum("dij,dj->id", factors, rng.normal(size=factors.shape[:2]))

    def moments(self, parameters: Arrays, columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        known = parameters["mean"], _covariance(parameters["sd"], parameters["correlation"]), 0.0
        for index, column in enumerate(columns):
            known = _condition(known, index, column, ~np.isnan(column))
        return known[0], np.einsum("ii...->i...", known[1])


def checked_columns(columns: object) -> tuple[str, ...]:
    if not isinstance(columns, list | tuple) or len(columns) < 2 or not all(isinstance(name, str) for name in columns):
        raise InputError(f"columns must be a list of two or more names, but is {columns!r}")
    return tuple(columns)


def _covariance(sd: Values, correlation: Values) -> Values:
    """[column, column, ...]"""
    xp, places = libraries(sd)[0], np.zeros((len(sd), len(sd)), int)
    places[np.triu_indices(len(sd), 1)] = 1 + np.arange(len(correlation))
    return xp.concatenate([xp.ones_like(correlation[:1]), correlation])[places + places.T] * sd * sd[:, None]


def _condition(known: tuple, index: Values, values: Values, seen: Values) -> tuple:
    """The mean, covariance and log-density so far, after one more column."""
    mean, covariance, logs = known
    xp, variance = libraries(mean, values)[0], covariance[index, index]
    error, gain = xp.nan_to_num(values) - mean[index], xp.where(seen, covariance[index] / variance, 0.0)
    logs = logs - xp.where(seen, error**2 / variance + xp.log(2 * np.pi * variance), 0.0) / 2
    return mean + gain * error, covariance - gain[:, None] * covariance[index], logs


def _log_density(parameters: Arrays, columns: list[Array]) -> Array:
    values = jnp.stack(columns)
    seen, covariance = ~jnp.isnan(values), _covariance(parameters["sd"], parameters["correlation"])
    shape = jnp.broadcast_shapes(values.shape, parameters["mean"].shape)

    def condition_on(seen: Array) -> Array:
        matrix = jnp.broadcast_to(covariance, jnp.broadcast_shapes(covariance.shape, seen.shape))
        start = jnp.broadcast_to(parameters["mean"], shape), matrix, jnp.zeros(shape[1:])
        rows = jnp.arange(len(values)), values, seen
        return lax.scan(lambda known, row: (_condition(known, *row), None), start, rows)[0][2]

    def whole_days() -> Array:  # Then one sequence of covariances serves every day.
        return jnp.where(seen[0], condition_on(jnp.ones((len(values), 1, 1, 1), bool)), 0.0)

    return lax.cond((seen == seen[0]).all(), whole_days, lambda: condition_on(seen))
