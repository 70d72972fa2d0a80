"""How long a state lasts. A law is its family's density at the whole numbers `min` to `max`, normalised."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from hsmm_jax.components.by_state import shares
from hsmm_jax.components.parameters import Parameter, Scale, Values, libraries, safe_log
from hsmm_jax.kernels.semirings import LOG_ZERO
from latent_core.documents import Plain, as_count, as_number
from latent_core.errors import InputError

LONGEST_SOJOURN = 100_000
NEGLIGIBLE = 1e-12  # what a law may lose when it chooses its own `max`


class Sojourn(Plain):
    family: ClassVar[str]
    scales: ClassVar[dict[str, Scale]] = {}

    def span(self) -> tuple[int, int]:
        """The shortest and the longest length."""
        raise NotImplementedError

    def parameters(self, state: str) -> dict[str, Parameter | np.ndarray]:
        """Checked, for this one state. A plain array is a constant."""
        found: dict[str, Parameter | np.ndarray] = {}
        for name, scale in self.scales.items():
            value = np.array([as_number(getattr(self, name), name)])
            if not scale.allows(value).all():
                raise InputError(f"{name} must {scale.value}, but is {getattr(self, name)}")
            unit = getattr(self, "sd", getattr(self, "scale", 1.0)) if name in ("mean", "location") else 1.0
            found[name] = Parameter(("sojourns", None, name), [state], value, scale, unit=unit)
        return found

    @staticmethod
    def log_weights(steps: Values, extra: Values, *parameters: Values, **named: Values) -> Values:
        """Up to a constant. `extra` is `steps` less the shortest length."""
        return np.zeros_like(steps)

    def log_pmf(self) -> np.ndarray:
        """Log-probabilities of lasting 1, 2, ... steps, up to the longest."""
        shortest, longest = self.span()
        logs = special.log_softmax(self._weigh(shortest, longest))
        return np.concatenate([np.full(shortest - 1, -np.inf), np.where(logs < LOG_ZERO / 2, -np.inf, logs)])

    def lost_mass(self) -> float:
        """The share of the family's own law that lies beyond `max`."""
        return 0.0

    def _weigh(self, shortest: int, longest: int) -> np.ndarray:
        steps, given = np.arange(shortest, longest + 1.0)[:, None], self.parameters("")
        with np.errstate(all="ignore"):
            arrays = {
                name: part.scale.for_density(part.working()) if isinstance(part, Parameter) else part
                for name, part in given.items()
            }
            logs = self.log_weights(steps, steps - shortest, **arrays)[:, 0]
        if np.isnan(logs).any() or not LOG_ZERO / 2 < logs.max() < np.inf:
            raise InputError(f"{self} gives no probability to any length from min to max")
        return logs


@dataclass(frozen=True, kw_only=True)
class Ranged(Sojourn):
    """Without `max`, the law runs on until under 1e-12 of it is left."""

    min: int = 1
    max: int | None = None

    def span(self) -> tuple[int, int]:
        shortest = as_count(self.min, "min", 1, LONGEST_SOJOURN)
        if self.max is not None:
            return shortest, as_count(self.max, "max", shortest, LONGEST_SOJOURN)
        if (longest := self.needed_length()) > LONGEST_SOJOURN:
            raise InputError(f"{self} reaches beyond {LONGEST_SOJOURN:,} steps; give it a max")
        return shortest, longest

    def needed_length(self) -> int:
        return int(self.min) + int(np.count_nonzero(self._tails() >= NEGLIGIBLE)) - 1

    def lost_mass(self) -> float:
        shortest, longest = self.span()
        return float(self._tails()[longest - shortest + 1 :][:1].sum())

    def _tails(self) -> np.ndarray:
        """P(at least `min`, `min` + 1, ... steps), as far as that matters."""
        for count in (2**8, 2**11, 2**14, 2**17, 2**20):
            pmf = special.softmax(self._weigh(int(self.min), int(self.min) + count))
            if pmf[count // 2 :].sum() < NEGLIGIBLE / 1000:
                break
        return pmf[::-1].cumsum()[::-1]


@dataclass(frozen=True)
class Gamma(Ranged):
    shape: float
    scale: float
    family = "gamma"
    scales: ClassVar = {"shape": Scale.POSITIVE, "scale": Scale.POSITIVE}

    @staticmethod
    def log_weights(steps: Values, extra: Values, shape: Values, scale: Values) -> Values:
        return (shape - 1) * np.log(steps) - steps * (1 / scale)


@dataclass(frozen=True)
class Weibull(Ranged):
    shape: float
    scale: float
    family = "weibull"
    scales: ClassVar = {"shape": Scale.POSITIVE, "scale": Scale.POSITIVE}

    @staticmethod
    def log_weights(steps: Values, extra: Values, shape: Values, scale: Values) -> Values:
        xp, _ = libraries(shape)
        return (shape - 1) * np.log(steps) - xp.exp(xp.minimum(shape * (np.log(steps) - xp.log(scale)), 60))


@dataclass(frozen=True)
class LogNormal(Ranged):
    meanlog: float
    sdlog: float
    family = "log_normal"
    scales: ClassVar = {"meanlog": Scale.REAL, "sdlog": Scale.POSITIVE}

    @staticmethod
    def log_weights(steps: Values, extra: Values, meanlog: Values, sdlog: Values) -> Values:
        return -(((np.log(steps) - meanlog) / sdlog) ** 2) / 2 - np.log(steps)


@dataclass(frozen=True)
class Normal(Ranged):
    mean: float
    sd: float
    family = "normal"
    scales: ClassVar = {"mean": Scale.REAL, "sd": Scale.POSITIVE}

    @staticmethod
    def log_weights(steps: Values, extra: Values, mean: Values, sd: Values) -> Values:
        return -(((steps - mean) / sd) ** 2) / 2


@dataclass(frozen=True)
class SkewNormal(Ranged):
    location: float
    scale: float
    slant: float
    family = "skew_normal"
    scales: ClassVar = {"location": Scale.REAL, "scale": Scale.POSITIVE, "slant": Scale.REAL}

    @staticmethod
    def log_weights(steps: Values, extra: Values, location: Values, scale: Values, slant: Values) -> Values:
        standard = (steps - location) / scale
        return libraries(slant)[1].log_ndtr(slant * standard) - standard**2 / 2


@dataclass(frozen=True)
class Poisson(Ranged):
    """`min` plus a Poisson count with mean `rate`."""

    rate: float
    family = "poisson"
    scales: ClassVar = {"rate": Scale.POSITIVE}

    @staticmethod
    def log_weights(steps: Values, extra: Values, rate: Values) -> Values:
        return extra * safe_log(rate) - special.gammaln(extra + 1)


@dataclass(frozen=True)
class NegativeBinomial(Ranged):
    """`min` plus a count with mean `rate` and variance `rate + rate**2 / size`."""

    rate: float
    size: float
    family = "negative_binomial"
    scales: ClassVar = {"rate": Scale.POSITIVE, "size": Scale.POSITIVE}

    @staticmethod
    def log_weights(steps: Values, extra: Values, rate: Values, size: Values) -> Values:
        xp, functions = libraries(rate)
        return functions.gammaln(extra + size) - special.gammaln(extra + 1) - extra * xp.log1p(size / rate)


@dataclass(frozen=True)
class Geometric(Ranged):
    """From `min` on, it ends at each step with probability `p`, as in a plain hidden Markov model."""

    p: float
    family = "geometric"
    scales: ClassVar = {"p": Scale.CHANCE}

    @staticmethod
    def log_weights(steps: Values, extra: Values, p: Values) -> Values:
        return extra * p[1]


@dataclass(frozen=True)
class Logarithmic(Ranged):
    """In proportion to `p**length / length`."""

    p: float
    family = "logarithmic"
    scales: ClassVar = {"p": Scale.CHANCE}

    @staticmethod
    def log_weights(steps: Values, extra: Values, p: Values) -> Values:
        return extra * p[0] - np.log(steps)


@dataclass(frozen=True, kw_only=True)
class Uniform(Sojourn):
    min: int = 1
    max: int
    family = "uniform"

    def span(self) -> tuple[int, int]:
        shortest = as_count(self.min, "min", 1, LONGEST_SOJOURN)
        return shortest, as_count(self.max, "max", shortest, LONGEST_SOJOURN)


@dataclass(frozen=True)
class Fixed(Sojourn):
    length: int
    family = "fixed"

    def span(self) -> tuple[int, int]:
        length = as_count(self.length, "length", 1, LONGEST_SOJOURN)
        return length, length


@dataclass(frozen=True)
class Absorbing(Sojourn):
    """The state is never left, and needs no row of transitions."""

    family = "absorbing"

    def span(self) -> tuple[int, int]:
        return 1, 1  # To the kernels it lasts a step, and then leads to itself.


@dataclass(frozen=True)
class Nonparametric(Sojourn):
    """Any law: `probs` are the probabilities of lasting 1, 2, ... steps."""

    probs: Sequence[float]
    family = "nonparametric"

    def span(self) -> tuple[int, int]:
        return 1, as_count(len(self._probs()), "the longest length", 1, LONGEST_SOJOURN)

    def parameters(self, state: str) -> dict[str, Parameter | np.ndarray]:
        probs = self._probs()
        lengths = [str(length + 1) for length in range(len(probs))]
        path = "sojourns", None, "probs"
        return {"probs": Parameter(path, [state], probs[:, None], Scale.SHARES, lengths, counted=True)}

    @staticmethod
    def log_weights(steps: Values, extra: Values, probs: Values) -> Values:
        return probs

    def _probs(self) -> np.ndarray:
        return np.trim_zeros(shares(self.probs, "the probabilities"), "b")


@dataclass(frozen=True)
class KernelSmoothed(Nonparametric):
    """A mixture of normal bumps with sd `bandwidth`, one at each length, weighted by `probs`.

    Each bump is spread over the lengths whose weight is not 0, so impossible lengths stay impossible.
    """

    bandwidth: float = 1.0
    family = "kernel_smoothed"

    def parameters(self, state: str) -> dict[str, Parameter | np.ndarray]:
        possible, bandwidth = self._probs() > 0, as_number(self.bandwidth, "bandwidth")
        if not 0 < bandwidth <= 100:
            raise InputError(f"bandwidth must be positive and at most 100, but is {self.bandwidth}")
        reach = min(int(np.ceil(4 * bandwidth)), len(possible) - 1)
        offsets, neighbours = _neighbours(reach, len(possible))
        inside = np.pad(possible, reach)[neighbours + reach] * np.exp(-((offsets / bandwidth) ** 2) / 2) * possible
        kernel = inside / np.pad(np.where(possible, inside.sum(0), 1), reach, constant_values=1)[neighbours + reach]
        return super().parameters(state) | {"kernel": kernel[..., None]}

    @staticmethod
    def log_weights(steps: Values, extra: Values, probs: Values, kernel: Values) -> Values:  # type: ignore[override]
        neighbours = _neighbours(len(kernel) // 2, len(probs))[1].clip(0, len(probs) - 1)
        return safe_log((libraries(probs)[0].exp(probs)[neighbours] * kernel).sum(0))


def _neighbours(reach: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.arange(-reach, reach + 1)[:, None]
    return offsets, offsets + np.arange(count)


FAMILIES: dict[str, type[Sojourn]] = {
    law.family: law
    for law in (
        *(Gamma, Weibull, LogNormal, Normal, SkewNormal, Poisson, NegativeBinomial, Geometric, Logarithmic),
        *(Uniform, Fixed, Absorbing, Nonparametric, KernelSmoothed),
    )
}
