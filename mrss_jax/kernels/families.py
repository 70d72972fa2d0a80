"""The outcomes' laws, given their signals.

A new family needs `log_density`, `mean` and `law`. Its log density must be concave in the signal,
with a curvature that changes at most e-fold when the signal moves by 1.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from scipy import special


class Cells(NamedTuple):
    """All that a value's law depends on, but for its signal."""

    values: Any
    sizes: Any  # trials or exposure
    shapes: Any  # the family's own parameter


def _stats() -> Any:
    return import_module("scipy.stats")  # It takes a second to load, and a fit has no need of it.


@dataclass(frozen=True)
class Family:
    is_gaussian: ClassVar[bool] = False  # If so, the filter takes the values exactly, and needs only `constant`.
    is_log_concave: ClassVar[bool] = False  # of the curvature, which lets the mode search take longer steps
    is_discrete: ClassVar[bool] = False
    name: ClassVar[str]
    allowed: ClassVar[str] = "a number"
    size: ClassVar[str | None] = None  # the setting that names a column of sizes
    shape: ClassVar[str | None] = None  # the name of its own parameter, which is positive

    def accepts(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.ones(values.shape, bool)

    def constant(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The part of the log density that no parameter changes."""
        return np.zeros_like(values)

    def normaliser(self, cells: Cells) -> Array:
        """The part that the signal does not change."""
        return jnp.zeros_like(cells.values)

    def log_density(self, cells: Cells, signals: Array) -> Array:
        """The rest of it."""
        raise NotImplementedError

    def derivatives(self, cells: Cells, signals: Array) -> tuple[Array, Array, Array]:
        """The log density's slope, its curvature (positive), and the slope of the log of that curvature."""

        def derivative(function: Any) -> Any:
            return lambda at: jax.jvp(function, (at,), (jnp.ones_like(at),))[1]

        slope = derivative(lambda at: self.log_density(cells, at))
        second, third = derivative(slope)(signals), derivative(derivative(slope))(signals)
        return slope(signals), -second, third / jnp.minimum(second, -1e-300)

    def guess(self, values: Any, sizes: Any = 1.0) -> Any:
        """A finite signal that suits each value taken alone, in NumPy or JAX."""
        return values * 0

    def mean(self, signals: np.ndarray) -> np.ndarray:
        """Per trial, or per unit of exposure."""
        raise NotImplementedError

    def law(self, signals: np.ndarray, sizes: np.ndarray, shape: Any) -> Any:
        """SciPy's, or one like it."""
        raise NotImplementedError

    def simplified(self, values: np.ndarray, sizes: np.ndarray) -> tuple["Family", np.ndarray]:
        """For starting values: a Gaussian, Bernoulli or Poisson outcome with about the same signal."""
        return Gaussian(), self.guess(values, sizes)


class Gaussian(Family):
    name, shape, is_gaussian = "gaussian", "variance", True

    def constant(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.full_like(values, -np.log(2 * np.pi) / 2)

    def guess(self, values: Any, sizes: Any = 1.0) -> Any:
        return values

    def mean(self, signals: np.ndarray) -> np.ndarray:
        return signals

    def mean_slope(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def law(self, signals: np.ndarray, sizes: np.ndarray, shape: Any) -> Any:
        return _stats().norm(signals, np.sqrt(shape).clip(1e-150))


@jax.custom_jvp
def _softplus(signals: Array) -> Array:
    """log(1 + exp(signals)), in about half the time of `logaddexp`, and with no logarithm in its slope."""
    return jnp.maximum(signals, 0) + jnp.log(1 + jnp.exp(-abs(signals)))


_softplus.defjvps(lambda change, _, signals: change * jax.nn.sigmoid(signals))


def _logistic_terms(successes: Array, trials: Array, signals: Array) -> tuple[Array, Array, Array]:
    # From the rarer value's chance, which keeps its precision far out in either tail.
    is_high = signals > 0
    odds = jnp.exp(jnp.where(is_high, -signals, signals))
    rare = odds / (1 + odds)
    slope = jnp.where(is_high, successes - trials + trials * rare, successes - trials * rare)
    return slope, trials * rare * (1 - rare), jnp.where(is_high, 2 * rare - 1, 1 - 2 * rare)


def _is_count(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values == np.round(values))


class Binomial(Family):
    """With the logit link."""

    name, allowed, is_log_concave = "binomial", "a whole number from 0 to the number of trials", True
    size: ClassVar[str | None] = "trials"
    is_discrete = True

    def accepts(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return _is_count(values) & (values <= sizes)

    def constant(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return special.gammaln(sizes + 1) - special.gammaln(values + 1) - special.gammaln(sizes - values + 1)

    def log_density(self, cells: Cells, signals: Array) -> Array:
        return cells.values * signals - cells.sizes * _softplus(signals)

    def derivatives(self, cells: Cells, signals: Array) -> tuple[Array, Array, Array]:
        return _logistic_terms(cells.values, cells.sizes, signals)

    def guess(self, values: Any, sizes: Any = 1.0) -> Any:
        return values.__array_namespace__().log((values + 0.5) / (sizes - values + 0.5))

    def mean(self, signals: np.ndarray) -> np.ndarray:
        return special.expit(signals)

    def mean_slope(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def law(self, signals: np.ndarray, sizes: np.ndarray, shape: Any) -> Any:
        return _stats().binom(sizes.astype(int), special.expit(signals))

    def simplified(self, values: np.ndarray, sizes: np.ndarray) -> tuple[Family, np.ndarray]:
        return Bernoulli(), values / np.where(sizes > 0, sizes, np.nan)


class Bernoulli(Binomial):
    name, allowed, size = "bernoulli", "0 or 1", None


class Poisson(Family):
    """With the log link, and the mean `exposure * exp(signal)`."""

    name, allowed, size, is_log_concave = "poisson", "a count: 0, 1, 2, ...", "exposure", True
    is_discrete = True

    def accepts(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return _is_count(values)

    def constant(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return special.xlogy(values, sizes) - special.gammaln(values + 1)

    def log_density(self, cells: Cells, signals: Array) -> Array:
        return cells.values * signals - cells.sizes * jnp.exp(signals)

    def derivatives(self, cells: Cells, signals: Array) -> tuple[Array, Array, Array]:
        mean = cells.sizes * jnp.exp(signals)
        return cells.values - mean, mean, jnp.ones_like(mean)

    def guess(self, values: Any, sizes: Any = 1.0) -> Any:
        return values.__array_namespace__().log((values + 0.5) / sizes)

    def mean(self, signals: np.ndarray) -> np.ndarray:
        return np.exp(signals)

    def mean_slope(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def law(self, signals: np.ndarray, sizes: np.ndarray, shape: Any) -> Any:
        return _stats().poisson(sizes * np.exp(signals))

    def simplified(self, values: np.ndarray, sizes: np.ndarray) -> tuple[Family, np.ndarray]:
        return (Poisson(), values) if (sizes == 1).all() else (Gaussian(), self.guess(values, sizes))


class NegativeBinomial(Poisson):
    """With the variance `mean + dispersion * mean**2`."""

    name, shape = "negative_binomial", "dispersion"

    def normaliser(self, cells: Cells) -> Array:
        counts, size = cells.values, 1 / cells.shapes
        # For a tiny dispersion the exact form cancels, and its series is as good.
        series = cells.shapes * counts * (counts - 1) / 2 * (1 - cells.shapes * (2 * counts - 1) / 6)
        exact = gammaln(counts + size) - gammaln(size) - counts * jnp.log(size)
        return jnp.where(cells.shapes * counts < 1e-4, series, exact)

    def log_density(self, cells: Cells, signals: Array) -> Array:
        spread = _softplus(signals + jnp.log(cells.sizes * cells.shapes))
        return cells.values * signals - (cells.values + 1 / cells.shapes) * spread

    def derivatives(self, cells: Cells, signals: Array) -> tuple[Array, Array, Array]:
        return _logistic_terms(
            cells.values, cells.values + 1 / cells.shapes, signals + jnp.log(cells.sizes * cells.shapes)
        )

    def law(self, signals: np.ndarray, sizes: np.ndarray, shape: Any) -> Any:
        shape = np.maximum(shape, 1e-9)
        return _stats().nbinom(1 / shape, 1 / (1 + shape * sizes * np.exp(signals)))


class Gamma(Family):
    """With the mean `exp(signal)` and the variance `dispersion * mean**2`."""

    name, allowed, shape, is_log_concave = "gamma", "positive", "dispersion", True

    def accepts(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return values > 0

    def normaliser(self, cells: Cells) -> Array:
        order = 1 / cells.shapes
        return order * jnp.log(order) - gammaln(order) - jnp.log(cells.values)

    def log_density(self, cells: Cells, signals: Array) -> Array:
        excess = jnp.log(cells.values) - signals
        return (excess - jnp.exp(excess)) / cells.shapes

    def guess(self, values: Any, sizes: Any = 1.0) -> Any:
        return values.__array_namespace__().log(values)

    def mean(self, signals: np.ndarray) -> np.ndarray:
        return np.exp(signals)

    def law(self, signals: np.ndarray, sizes: np.ndarray, shape: Any) -> Any:
        return _stats().gamma(1 / shape, scale=shape * np.exp(signals))


class _Ordered:
    """An ordinal outcome's law. Its values are the levels' numbers, and its moments those of their scores."""

    def __init__(self, signals: np.ndarray, ends: np.ndarray, scores: np.ndarray) -> None:
        self._signals, self._ends, self._scores = signals, ends, scores

    def cdf(self, values: np.ndarray) -> np.ndarray:
        ends = np.pad(self._ends, [(0, 0), (1, 1)], constant_values=[(0, 0), (-np.inf, np.inf)])
        return special.expit(ends[np.arange(len(ends)), values.astype(int) + 1] - self._signals)

    def rvs(self, random_state: np.random.Generator) -> np.ndarray:
        noisy = random_state.logistic(self._signals)
        return np.sum([noisy > end for end in self._ends.T], 0)

    @np.errstate(over="ignore")
    def mean(self, power: int = 1) -> np.ndarray:
        odds, rises = np.exp(-self._signals), np.diff(self._scores**power)
        return sum(
            (rise / (1 + odds * np.exp(end.clip(max=700))) for rise, end in zip(rises, self._ends.T, strict=True)),
            self._scores[0] ** power,
        )

    def var(self) -> np.ndarray:
        return self.mean(2) - self.mean() ** 2


class Ordinal(Family):
    """Cumulative logits: the level is the interval into which the signal, plus logistic noise, falls.

    A value is its level's number, from 0, and its size is that of the highest level. The lowest level
    ends at 0. `build_system` measures the signal from the level's lower end, and makes its width the shape.
    """

    name, allowed, is_discrete = "ordinal", "a level's number", True

    def accepts(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return _is_count(values) & (values <= sizes)

    def normaliser(self, cells: Cells) -> Array:
        is_inner = (cells.values > 0) & (cells.values < cells.sizes)
        return jnp.where(is_inner, jnp.log(-jnp.expm1(-jnp.where(is_inner, cells.shapes, 1.0))), 0.0)

    def log_density(self, cells: Cells, signals: Array) -> Array:
        above, below = _softplus(-signals), _softplus(signals - cells.shapes)
        return -jnp.where(cells.values > 0, above, 0.0) - jnp.where(cells.values < cells.sizes, below, 0.0)

    def derivatives(self, cells: Cells, signals: Array) -> tuple[Array, Array, Array]:
        has_floor, has_ceiling = (cells.values > 0) * 1.0, (cells.values < cells.sizes) * 1.0
        lower, upper = (
            _logistic_terms(has_floor, has_floor, signals),
            _logistic_terms(0 * signals, has_ceiling, signals - cells.shapes),
        )
        curvature = lower[1] + upper[1]
        return (
            lower[0] + upper[0],
            curvature,
            (lower[1] * lower[2] + upper[1] * upper[2]) / jnp.maximum(curvature, 1e-150),
        )

    def law(self, signals: np.ndarray, sizes: np.ndarray, shape: Any) -> Any:
        """`shape` has the levels' ends and scores."""
        return _Ordered(signals, *shape)

    def simplified(self, values: np.ndarray, sizes: np.ndarray) -> tuple[Family, np.ndarray]:
        ends = self.rough_ends(values, int(sizes.max()))
        middles = np.r_[-1.5, (ends[1:] + ends[:-1]) / 2, ends[-1] + 1.5, np.nan]
        return Gaussian(), middles[np.nan_to_num(values, nan=-1).astype(int)]

    def rough_ends(self, values: np.ndarray, highest: int) -> np.ndarray:
        """Where each level but the highest ends. The states widen the levels beyond their share of the values."""
        counts = np.bincount(values[~np.isnan(values)].astype(int), minlength=highest + 1) + 0.5
        ends = 1.3 * special.logit(counts.cumsum()[:-1] / counts.sum())
        return ends - ends[0]


FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (Bernoulli(), Binomial(), Ordinal(), Poisson(), NegativeBinomial(), Gamma(), Gaussian())
}
