"""The outcomes' laws, given their signals."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special


@dataclass(frozen=True)
class Family:
    """The mode search's step control needs the log of a family's curvature to be concave in the signal."""

    is_gaussian = False  # If so, the filter takes the values exactly, and needs only `constant`.
    allowed = "a number"

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def accepts(self, values: np.ndarray) -> np.ndarray:
        return np.ones(values.shape, bool)

    def constant(self, values: np.ndarray) -> np.ndarray:
        """The part of the log density that no parameter changes."""
        return np.zeros_like(values)

    def log_density(self, values: Array, signals: Array) -> Array:
        """The rest of it."""
        raise NotImplementedError

    def derivatives(self, values: Array, signals: Array) -> tuple[Array, Array, Array]:
        """The log density's slope, its curvature (positive), and the slope of the log of that curvature."""
        raise NotImplementedError

    def guess(self, values: Any) -> Any:
        """A finite signal that suits each value taken alone, in NumPy or JAX."""
        return values

    def moments(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and its slope in the signal."""
        return signals, np.ones_like(signals)

    def draw(self, signals: np.ndarray, variance: float, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError


class Gaussian(Family):
    is_gaussian = True

    def constant(self, values: np.ndarray) -> np.ndarray:
        return np.full_like(values, -np.log(2 * np.pi) / 2)

    def draw(self, signals: np.ndarray, variance: float, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(signals, np.sqrt(variance))


class Bernoulli(Family):
    """With the logit link."""

    allowed = "0 or 1"

    def accepts(self, values: np.ndarray) -> np.ndarray:
        return (values == 0) | (values == 1)

    def log_density(self, values: Array, signals: Array) -> Array:
        return values * signals - jnp.logaddexp(0.0, signals)

    def derivatives(self, values: Array, signals: Array) -> tuple[Array, Array, Array]:
        # From the rarer value's chance, which keeps its precision far out in either tail.
        is_high = signals > 0
        odds = jnp.exp(jnp.where(is_high, -signals, signals))
        rare = odds / (1 + odds)
        slope = jnp.where(is_high, values - 1 + rare, values - rare)
        return slope, rare * (1 - rare), jnp.where(is_high, 2 * rare - 1, 1 - 2 * rare)

    def guess(self, values: Any) -> Any:
        return 2 * values - 1

    def moments(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chance = special.expit(signals)
        return chance, chance * (1 - chance)

    def draw(self, signals: np.ndarray, variance: float, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(1, special.expit(signals))


class Poisson(Family):
    """With the log link."""

    allowed = "a count: 0, 1, 2, ..."

    def accepts(self, values: np.ndarray) -> np.ndarray:
        return (values >= 0) & (values == np.round(values))

    def constant(self, values: np.ndarray) -> np.ndarray:
        return -special.gammaln(values + 1)

    def log_density(self, values: Array, signals: Array) -> Array:
        return values * signals - jnp.exp(signals)

    def derivatives(self, values: Array, signals: Array) -> tuple[Array, Array, Array]:
        mean = jnp.exp(signals)
        return values - mean, mean, jnp.ones_like(mean)

    def guess(self, values: Any) -> Any:
        return values.__array_namespace__().log(values + 0.5)

    def moments(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.exp(signals), np.exp(signals)

    def draw(self, signals: np.ndarray, variance: float, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.exp(signals))


FAMILIES: dict[str, Family] = {family.name: family for family in (Bernoulli(), Poisson(), Gaussian())}
