"""What a variable looks like in each state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from hsmm_jax.components.by_state import ByState
from hsmm_jax.components.observation import Density, Term, look_up
from hsmm_jax.components.parameters import Parameter, Path, Scale, Values
from latent_core.cells import as_text, level_key
from latent_core.documents import Plain, as_count
from latent_core.errors import InputError
from latent_core.panel import Panel

Arrays = dict[str, Values]


@dataclass(frozen=True, kw_only=True)
class Emission(Plain):
    """Values travel as floats, with NaN for a missing one.

    `effects` maps a covariate's column to its slope in each state. Slopes act on the law's first
    parameter: directly on a mean, and on the log of a rate or the logit of a probability.
    """

    effects: Mapping[str, Any] = field(default_factory=dict)
    family: ClassVar[str]

    def names(self, variable: str) -> tuple[str, ...]:
        """The columns that the law describes."""
        return (variable,)

    def parameters(self, path: Path, states: Sequence[str]) -> Arrays:
        """Checked `Parameter`s, and plain arrays for constants, with the states on their last axis."""
        raise NotImplementedError

    def density(self) -> Density:
        """It must compare equal for all laws of one form, so that they share compiled code."""
        raise NotImplementedError

    def draw(self, parameters: Arrays, rng: np.random.Generator) -> np.ndarray:
        """[column, day], from each day's parameters."""
        raise NotImplementedError

    def moments(self, parameters: Arrays, columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each unseen column, given the seen ones, as [column, day, state]."""
        raise NotImplementedError

    def encode(self, panel: Panel, column: str) -> np.ndarray:
        return panel.numbers(column)

    def decode(self, values: np.ndarray) -> np.ndarray:
        return values

    def term(self, variable: str, states: Sequence[str]) -> Term:
        path = "emissions", variable
        arrays = self.parameters(path, states)
        first = next(iter(arrays))
        if not self.effects:
            return Term.of(self.density(), self.names(variable), arrays)
        if not isinstance(arrays[first], Parameter):
            raise InputError(f"effects act on the first parameter, but '{first}' is a constant")
        arrays[first], slopes = arrays[first].with_effects((*path, "effects"), self.effects)
        return Term.of(self.density(), self.names(variable), arrays, {first: slopes})


@dataclass(frozen=True)
class Categorical(Emission):
    """`probs` gives each state's probabilities, in the order of `levels`. A slope is a list in that order too."""

    levels: Sequence[str]
    probs: Mapping[str, Sequence[float]]
    family = "categorical"

    def parameters(self, path: Path, states: Sequence[str]) -> Arrays:
        if not isinstance(self.levels, list | tuple) or not 0 < len(self.levels) == len({*map(level_key, self.levels)}):
            raise InputError("levels must be a list of names that differ by more than case and spaces")
        levels = [as_text(level) for level in self.levels]
        return {"probs": Parameter.read((*path, "probs"), self.probs, states, Scale.SHARES, levels, counted=True)}

    def density(self) -> Density:
        return _log_chance_of_level

    def draw(self, parameters: Arrays, rng: np.random.Generator) -> np.ndarray:
        return rng.multinomial(1, np.exp(parameters["probs"]).T).argmax(1).astype(float)[None]

    def encode(self, panel: Panel, column: str) -> np.ndarray:
        return panel.levels(column, self.levels)

    def decode(self, values: np.ndarray) -> np.ndarray:
        return np.array([*self.levels, None], object)[np.nan_to_num(values, nan=-1).astype(int)]


def _log_chance_of_level(parameters: Arrays, columns: list[Array]) -> Array:
    return look_up(parameters["probs"], columns[0])


class Scalar(Emission):
    """A law of one number. A family states its `scales`, its `log_prob`, its SciPy `law` and what it `allows`."""

    scales: ClassVar[dict[str, Scale]]
    spread: ClassVar[str | None] = None  # the parameter that gives the mean its unit
    counted: ClassVar[bool] = False
    reach: ClassVar[float] = 1.0  # of a step in the mean
    rule: ClassVar[str] = ""
    typical: ClassVar[float] = 0.0  # stands in for an unseen value, so that derivatives stay finite

    @staticmethod
    def log_prob(values: Array, *parameters: Values, **named: Values) -> Array:
        raise NotImplementedError

    @staticmethod
    def law(stats: Any, *parameters: Values, **named: Values) -> Any:
        raise NotImplementedError

    def allows(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values)

    def scipy_law(self, parameters: Arrays) -> Any:
        from scipy import stats  # It takes half a second to load.

        return self.law(stats, **parameters)

    def parameters(self, path: Path, states: Sequence[str]) -> Arrays:
        found = {
            name: Parameter.read((*path, name), getattr(self, name), states, scale, counted=self.counted)
            for name, scale in self.scales.items()
        }
        if self.spread is not None:  # Far from the optimum, a joint Newton step in mean and spread can go astray.
            found["mean"] = replace(found["mean"], unit=found[self.spread].values, block=1, reach=self.reach)
        return dict(found)

    def density(self) -> Density:
        return self._log_density

    @classmethod
    def _log_density(cls, parameters: Arrays, columns: list[Array]) -> Array:
        unseen = jnp.isnan(columns[0])
        return jnp.where(unseen, 0.0, cls.log_prob(jnp.where(unseen, cls.typical, columns[0]), **parameters))

    def draw(self, parameters: Arrays, rng: np.random.Generator) -> np.ndarray:
        return np.atleast_2d(self.scipy_law(parameters).rvs(random_state=rng)).astype(float)

    def moments(self, parameters: Arrays, columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.scipy_law(parameters).stats("mv")
        return mean[None], variance[None]

    def encode(self, panel: Panel, column: str) -> np.ndarray:
        values = panel.numbers(column)
        panel.refuse_where(
            ~self.allows(values) & ~np.isnan(values), column, lambda row: f"{values[row]:g} is not {self.rule}"
        )
        return values


@dataclass(frozen=True)
class Normal(Scalar):
    mean: ByState
    sd: ByState
    family, spread, reach = "normal", "sd", np.inf
    scales: ClassVar = {"mean": Scale.REAL, "sd": Scale.POSITIVE}

    @staticmethod
    def log_prob(values: Array, mean: Array, sd: Array) -> Array:
        return -(((values - mean) * (1 / sd)) ** 2) / 2 - jnp.log(sd * np.sqrt(2 * np.pi))

    @staticmethod
    def law(stats: Any, mean: np.ndarray, sd: np.ndarray) -> Any:
        return stats.norm(mean, sd)


@dataclass(frozen=True)
class StudentT(Scalar):
    mean: ByState
    scale: ByState
    df: ByState
    family, spread = "student_t", "scale"
    scales: ClassVar = {"mean": Scale.REAL, "scale": Scale.POSITIVE, "df": Scale.POSITIVE}

    @staticmethod
    def log_prob(values: Array, mean: Array, scale: Array, df: Array) -> Array:
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - jnp.log(scale * jnp.sqrt(np.pi * df))
        return constant - (df + 1) / 2 * jnp.log1p(((values - mean) / scale) ** 2 / df)

    @staticmethod
    def law(stats: Any, mean: np.ndarray, scale: np.ndarray, df: np.ndarray) -> Any:
        return stats.t(df, mean, scale)


@dataclass(frozen=True)
class Beta(Scalar):
    """With shapes `mean * precision` and `(1 - mean) * precision`."""

    mean: ByState
    precision: ByState
    family, rule, typical = "beta", "strictly between 0 and 1", 0.5
    scales: ClassVar = {"mean": Scale.CHANCE, "precision": Scale.POSITIVE}

    @staticmethod
    def log_prob(values: Array, mean: Array, precision: Array) -> Array:
        a, b = jnp.exp(mean) * precision
        return (a - 1) * jnp.log(values) + (b - 1) * jnp.log1p(-values) - (gammaln(a) + gammaln(b) - gammaln(a + b))

    @staticmethod
    def law(stats: Any, mean: np.ndarray, precision: np.ndarray) -> Any:
        return stats.beta(np.exp(mean[0]) * precision, np.exp(mean[1]) * precision)

    def allows(self, values: np.ndarray) -> np.ndarray:
        return (values > 0) & (values < 1)


class Count(Scalar):
    rule = "a whole number of 0 or more"

    def allows(self, values: np.ndarray) -> np.ndarray:
        return (values >= 0) & (values == np.round(values))


@dataclass(frozen=True)
class Poisson(Count):
    rate: ByState
    family = "poisson"
    scales: ClassVar = {"rate": Scale.POSITIVE}

    @staticmethod
    def log_prob(values: Array, rate: Array) -> Array:
        return values * jnp.log(rate) - rate - gammaln(values + 1)

    @staticmethod
    def law(stats: Any, rate: np.ndarray) -> Any:
        return stats.poisson(rate)


@dataclass(frozen=True)
class NegativeBinomial(Count):
    """With variance `mean + mean**2 / size`."""

    mean: ByState
    size: ByState
    family = "negative_binomial"
    scales: ClassVar = {"mean": Scale.POSITIVE, "size": Scale.POSITIVE}

    @staticmethod
    def log_prob(values: Array, mean: Array, size: Array) -> Array:
        ways = gammaln(values + size) - gammaln(size) - gammaln(values + 1)
        return ways - size * jnp.log1p(mean / size) - values * jnp.log1p(size / mean)

    @staticmethod
    def law(stats: Any, mean: np.ndarray, size: np.ndarray) -> Any:
        return stats.nbinom(size, size / (size + mean))


@dataclass(frozen=True)
class Binomial(Count):
    p: ByState
    trials: int
    family, rule, counted = "binomial", "a whole number from 0 to the number of trials", True
    scales: ClassVar = {"p": Scale.CHANCE}

    def parameters(self, path: Path, states: Sequence[str]) -> Arrays:
        trials = as_count(self.trials, "trials", 1, 10**9)
        return super().parameters(path, states) | {"trials": np.full(len(states), float(trials))}

    @staticmethod
    def log_prob(values: Array, p: Array, trials: Array) -> Array:
        trials = trials[..., :1, :1]  # One for all states, so the log-factorials are taken once.
        ways = gammaln(trials + 1) - gammaln(values + 1) - gammaln(trials - values + 1)
        return ways + values * p[0] + (trials - values) * p[1]

    @staticmethod
    def law(stats: Any, p: np.ndarray, trials: np.ndarray) -> Any:
        return stats.binom(trials.astype(int), np.exp(p[0]))

    def allows(self, values: np.ndarray) -> np.ndarray:
        return super().allows(values) & (values <= self.trials)


@dataclass(frozen=True)
class Bernoulli(Count):
    p: ByState
    family, rule, counted = "bernoulli", "0 or 1", True
    scales: ClassVar = {"p": Scale.CHANCE}

    @staticmethod
    def log_prob(values: Array, p: Array) -> Array:
        return jnp.where(values == 1, p[0], p[1])

    @staticmethod
    def law(stats: Any, p: np.ndarray) -> Any:
        return stats.bernoulli(np.exp(p[0]))

    def allows(self, values: np.ndarray) -> np.ndarray:
        return (values == 0) | (values == 1)
