"""A model's numbers, with their names and constraints, and the working form in which they are computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, TypeAlias

import jax
import numpy as np
import scipy.special

from hsmm_jax.components.by_state import each_state, numbers_by_state, require_each, shares
from hsmm_jax.kernels.semirings import LOG_ZERO
from latent_core.documents import as_number
from latent_core.errors import InputError

Values: TypeAlias = Any
"""A NumPy or JAX array. Laws are written once for both: NumPy needs no compiling, and JAX has derivatives."""

Path: TypeAlias = tuple[str | None, ...]
"""The way to a number through the model's constructor. None stands for the name of each state."""


def libraries(*arrays: Values) -> tuple[Any, Any]:
    """`numpy` and `scipy.special`, or JAX's versions if any of the arrays is JAX's."""
    is_jax = any(isinstance(array, jax.Array) for array in arrays)
    return (jax.numpy, jax.scipy.special) if is_jax else (np, scipy.special)


def safe_log(values: Values) -> Values:
    """With `LOG_ZERO` for log 0, and a finite derivative."""
    xp, _ = libraries(values)
    return xp.where(values > 0, xp.log(xp.where(values > 0, values, 1.0)), LOG_ZERO)


class Scale(StrEnum):
    """A constraint. The value is the rule that an error message states."""

    REAL = "be finite"
    POSITIVE = "be positive"
    CORRELATION = "lie strictly between -1 and 1"
    CHANCE = "lie between 0 and 1"  # works as the logs of p and 1 - p, on a new first axis
    SHARES = "sum to 1"  # works as logs, along the first axis

    @property
    def is_probability(self) -> bool:
        return self in (Scale.CHANCE, Scale.SHARES)

    def allows(self, values: np.ndarray) -> np.ndarray:
        if self.is_probability:
            return (values >= 0) & (values <= 1)
        return values > 0 if self is Scale.POSITIVE else abs(values) < (1 if self is Scale.CORRELATION else np.inf)

    def to_working(self, values: Values) -> Values:
        xp, _ = libraries(values)
        if self.is_probability:
            return safe_log(xp.stack([values, 1 - values]) if self is Scale.CHANCE else values / values.sum(0))
        return xp.log(values) if self is Scale.POSITIVE else xp.arctanh(values) if self is Scale.CORRELATION else values

    def from_working(self, working: np.ndarray) -> np.ndarray:
        if self.is_probability:
            return np.exp(working[0] if self is Scale.CHANCE else working)
        return self.for_density(working)

    def for_density(self, working: Values) -> Values:
        """What a law is given: the parameter itself, except that probabilities stay logs."""
        xp, _ = libraries(working)
        return xp.exp(working) if self is Scale.POSITIVE else xp.tanh(working) if self is Scale.CORRELATION else working

    def shifted(self, working: Values, amount: Values) -> Values:
        """After covariates add `amount` on the scale of the link: identity, log or logit."""
        xp, special = libraries(working, amount)
        if self is Scale.CHANCE:
            amount = xp.stack([amount, xp.zeros_like(amount)]) if xp.ndim(amount) else 0.0
        return special.log_softmax(working + amount, axis=0) if self.is_probability else working + amount


@dataclass(frozen=True, eq=False)
class Parameter:
    """One parameter in some states. `values` is [state], or [label, state]."""

    path: Path
    states: Sequence[str]
    values: np.ndarray
    scale: Scale
    labels: Sequence[str] = ()
    unit: np.ndarray | float = 1.0  # a large change in the working value
    block: int = 0  # EM takes one Newton step per state for each block of a law's parameters
    reach: float = 1.0  # the longest such step, in units
    counted: bool = False  # The gradient in these logs is a count, so EM needs no Newton step.
    pinned: np.ndarray | bool = False  # never fitted
    covariate: str | None = None  # for a slope: its column,
    shifts: Path | None = None  # and the parameter that it shifts

    @classmethod
    def read(
        cls, path: Path, given: object, states: Sequence[str], scale: Scale, labels: Sequence[str] = (), **details: Any
    ) -> "Parameter":
        """Check what a user gave for the setting at `path`: one value for all states, or one for each by name."""
        what = ".".join(str(part) for part in path[2 if path[0] == "emissions" else 1 :])
        if not labels:
            values = numbers_by_state(given, states, what)
        else:
            rows = each_state(given, states, what) if isinstance(given, Mapping) else [given] * len(states)
            rows = [
                [*map(row.get, labels)] if isinstance(row, Mapping) and {*row} == {*labels} else row for row in rows
            ]
            complete = np.array([np.shape(np.array(row, object)) == (len(labels),) for row in rows])
            require_each(complete, states, what, f"have one entry for each of {', '.join(labels)}")
            values = np.transpose(
                [_row(row, scale, f"{what} in state '{state}'") for state, row in zip(states, rows, strict=True)]
            )
        require_each(np.atleast_2d(scale.allows(values)).all(0), states, what, scale.value)
        return cls((*path, None), states, values, scale, labels, **details)

    def working(self) -> np.ndarray:
        return self.scale.to_working(self.values)

    def names(self) -> list[str]:
        """State by state, in the order of `values.T.ravel()`."""
        stems = [".".join(state if part is None else part for part in self.path) for state in self.states]
        return [f"{stem}.{label}" for stem in stems for label in self.labels] or stems

    def with_effects(self, path: Path, effects: Mapping[str, Any]) -> tuple["Parameter", list["Parameter"]]:
        """This parameter as one that covariates shift, and their slopes."""
        if not isinstance(effects, Mapping) or not all(isinstance(name, str) for name in effects):
            raise InputError(f"effects must map each covariate's column to its slopes, but is {effects!r}")
        is_reference = np.arange(len(self.labels))[:, None] == 0 if self.scale is Scale.SHARES else False
        slopes = []
        for name, given in effects.items():
            given = [given] * len(self.labels) if self.labels and np.isscalar(given) else given
            slope = Parameter.read((*path, name), given, self.states, Scale.REAL, self.labels)
            steps: dict[str, Any] = {"unit": self.unit, "block": self.block, "reach": self.reach}
            slopes.append(replace(slope, **steps, pinned=is_reference, covariate=name, shifts=self.path))
        return replace(self, counted=self.counted and not effects), slopes


def _row(row: Any, scale: Scale, what: str) -> Sequence[float] | np.ndarray:
    return shares(row, what) if scale is Scale.SHARES else [as_number(value, f"each of {what}") for value in row]
