"""What a variable looks like in each state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from hsmm_jax.components.by_state import ByState, distribution, each_state, log, numbers_by_state, require_each
from latent_core.cells import level_key
from latent_core.errors import InputError
from latent_core.panel import Panel

Arrays = dict[str, np.ndarray]
# Up to this many levels, a chain of vector comparisons beats looking each value up.
_FEW_LEVELS = 12


class Emission:
    """A variable's values travel as floats, with NaN for a missing one."""

    family: ClassVar[str]

    def arrays(self, states: Sequence[str]) -> Arrays:
        """The checked parameters, with the states on their first axis."""
        raise NotImplementedError

    @staticmethod
    def log_density(arrays: Arrays, values: Array) -> Array:
        """[day, state, subject], from values of shape [day, 1, subject]."""
        raise NotImplementedError

    def draw(self, arrays: Arrays, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def encode(self, panel: Panel, name: str) -> np.ndarray:
        return panel.numbers(name)

    def decode(self, values: np.ndarray) -> np.ndarray:
        return values


@dataclass(frozen=True)
class Categorical(Emission):
    """`probs` gives each state's probabilities, in the order of `levels`."""

    levels: Sequence[str]
    probs: Mapping[str, Sequence[float]]
    family = "categorical"

    def arrays(self, states: Sequence[str]) -> Arrays:
        if not isinstance(self.levels, list | tuple) or len(set(map(level_key, self.levels))) != len(self.levels):
            raise InputError("levels must be a list of names that differ by more than case and spaces")
        rows = [
            distribution(row, f"the probabilities in state '{state}'")
            for state, row in zip(states, each_state(self.probs, states, "probs"), strict=True)
        ]
        complete = np.array([len(row) == len(self.levels) for row in rows])
        require_each(complete, states, "probs", f"have one entry for each of the {len(self.levels)} levels")
        return {"log_probs": log(np.array(rows))}

    @staticmethod
    def log_density(arrays: Arrays, values: Array) -> Array:
        table = jnp.asarray(arrays["log_probs"])
        if table.shape[1] > _FEW_LEVELS:
            return table[:, values[:, 0].astype(int)].swapaxes(0, 1)
        logs = table[:, 0, None] + jnp.zeros_like(values)
        for level in range(1, table.shape[1]):
            logs = jnp.where(values == level, table[:, level, None], logs)
        return logs

    def draw(self, arrays: Arrays, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.multinomial(1, np.exp(arrays["log_probs"])[states]).argmax(1).astype(float)

    def encode(self, panel: Panel, name: str) -> np.ndarray:
        return panel.levels(name, self.levels)

    def decode(self, values: np.ndarray) -> np.ndarray:
        return np.array([*self.levels, None], object)[np.nan_to_num(values, nan=-1).astype(int)]


@dataclass(frozen=True)
class Normal(Emission):
    mean: ByState
    sd: ByState
    family = "normal"

    def arrays(self, states: Sequence[str]) -> Arrays:
        mean, sd = numbers_by_state(self.mean, states, "mean"), numbers_by_state(self.sd, states, "sd")
        require_each(sd > 0, states, "sd", "be positive")
        return {"mean": mean, "sd": sd}

    @staticmethod
    def log_density(arrays: Arrays, values: Array) -> Array:
        mean, sd = arrays["mean"][:, None], arrays["sd"][:, None]
        return -(((values - mean) * (1 / sd)) ** 2) / 2 - jnp.log(sd * np.sqrt(2 * np.pi))

    def draw(self, arrays: Arrays, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(arrays["mean"][states], arrays["sd"][states])


FAMILIES: dict[str, type[Emission]] = {law.family: law for law in (Categorical, Normal)}
