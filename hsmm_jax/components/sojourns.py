"""How long a state lasts. A law is its family's density at the whole numbers `min` to `max`, normalised."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from hsmm_jax.components.by_state import distribution, log
from latent_core.documents import as_count, as_number
from latent_core.errors import InputError

LONGEST_SOJOURN = 100_000


class Sojourn:
    family: ClassVar[str]

    def log_pmf(self) -> np.ndarray:
        """Log-probabilities of lasting 1, 2, ... steps, up to the longest."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class _Ranged(Sojourn):
    min: int = 1
    max: int
    positive: ClassVar[tuple[str, ...]] = ()

    def log_density(self, steps: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        raise NotImplementedError

    def log_pmf(self) -> np.ndarray:
        shortest = as_count(self.min, "min", 1, LONGEST_SOJOURN)
        longest = as_count(self.max, "max", shortest, LONGEST_SOJOURN)
        for name, value in vars(self).items():
            if as_number(value, name) <= 0 and name in self.positive:
                raise InputError(f"{name} must be positive, but is {value}")
        with np.errstate(all="ignore"):
            logs = special.log_softmax(self.log_density(np.arange(shortest, longest + 1.0)))
        if np.isnan(logs).any():
            raise InputError(f"{self} gives no probability to any length from min to max")
        return np.concatenate([np.full(shortest - 1, -np.inf), logs])


@dataclass(frozen=True)
class Gamma(_Ranged):
    shape: float
    scale: float
    family = "gamma"
    positive = ("shape", "scale")

    def log_density(self, steps: np.ndarray) -> np.ndarray:
        return (self.shape - 1) * np.log(steps) - steps / self.scale


@dataclass(frozen=True)
class Normal(_Ranged):
    mean: float
    sd: float
    family = "normal"
    positive = ("sd",)

    def log_density(self, steps: np.ndarray) -> np.ndarray:
        return -(((steps - self.mean) / self.sd) ** 2) / 2


@dataclass(frozen=True)
class SkewNormal(_Ranged):
    location: float
    scale: float
    slant: float
    family = "skew_normal"
    positive = ("scale",)

    def log_density(self, steps: np.ndarray) -> np.ndarray:
        standard = (steps - self.location) / self.scale
        return special.log_ndtr(self.slant * standard) - standard**2 / 2


@dataclass(frozen=True)
class Uniform(_Ranged):
    family = "uniform"

    def log_density(self, steps: np.ndarray) -> np.ndarray:
        return np.zeros_like(steps)


@dataclass(frozen=True)
class Fixed(Sojourn):
    length: int
    family = "fixed"

    def log_pmf(self) -> np.ndarray:
        length = as_count(self.length, "length", 1, LONGEST_SOJOURN)
        return Uniform(min=length, max=length).log_pmf()


@dataclass(frozen=True)
class Nonparametric(Sojourn):
    """Any law: `probs` are the probabilities of lasting 1, 2, ... steps."""

    probs: Sequence[float]
    family = "nonparametric"

    def log_pmf(self) -> np.ndarray:
        pmf = np.trim_zeros(distribution(self.probs, "the probabilities"), "b")
        as_count(len(pmf), "the longest length", 1, LONGEST_SOJOURN)
        return log(pmf)


FAMILIES: dict[str, type[Sojourn]] = {
    law.family: law for law in (Gamma, Normal, SkewNormal, Uniform, Fixed, Nonparametric)
}
