"""Parameters by name, and where each one lies in the kernels' arrays."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from latent_core.documents import as_mapping, as_number
from latent_core.errors import InputError, choices
from mrss_jax.components.specification import Specification
from mrss_jax.kernels import Parameters

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Entry:
    name: str
    array: str  # a field of `Parameters`
    index: tuple[int, ...]
    optional: bool = False  # 0 under the model's settings, unless it is fixed at something else

    @property
    def is_variance(self) -> bool:
        """Or like one, in that it cannot be negative."""
        return self.array in ("variances", "widths") or (
            self.array in ("noise", "initial_variance") and len(set(self.index)) == 1
        )


def array_shapes(outcomes: int, states: int, gates: int, covariates: int, levels: int) -> Shapes:
    square = states, states
    return (
        (outcomes, states, gates),
        (outcomes, covariates),
        (outcomes,),
        square,
        (states,),
        square,
        (states,),
        square,
        (outcomes, levels),
    )


def split_arrays(flat: Any, shapes: Shapes) -> Parameters:
    """The kernels' arrays, from all of their entries in a row on the first axis."""
    ends = itertools.accumulate(map(math.prod, shapes))
    return Parameters(
        *(
            flat[end - math.prod(shape) : end].reshape(shape + flat.shape[1:])
            for shape, end in zip(shapes, ends, strict=True)
        )
    )


def dynamics_entries(model: Specification) -> list[Entry]:
    states = list(enumerate(model.states))
    held = {_spelling(name): value for name, value in model.fixed.items()}
    still = {i for i, state in states if held.get(("noise", state, state)) == 0}  # These covary with nothing.
    pairs = [((i, j), f"[{one},{other}]") for i, one in states for j, other in states]
    return [
        *(
            Entry(f"transition{label}", "transition", (i, j), i != j and model.transition != "full")
            for (i, j), label in pairs
        ),
        *(Entry(f"drift[{state}]", "drift", (i,), not model.drift) for i, state in states),
        *(
            Entry(f"noise{label}", "noise", (i, j), i != j and (model.noise != "full" or bool({i, j} & still)))
            for (i, j), label in pairs
            if i <= j
        ),
        *(Entry(f"initial_mean[{state}]", "initial_mean", (i,), not model.drift) for i, state in states),
        *(Entry(f"initial_variance[{state}]", "initial_variance", (i, i)) for i, state in states),
    ]


class ParameterTable:
    """The free and fixed parameters of a model on some data. Vectors of values follow `names`."""

    def __init__(self, entries: list[Entry], shapes: Shapes, fixed: Mapping[str, float]) -> None:
        self._known = {_spelling(entry.name): entry for entry in entries}
        if len(self._known) < len(entries):
            twice = next(entry.name for entry in entries if self._known[_spelling(entry.name)] is not entry)
            raise InputError(f"two parameters would be named {twice}; rename a column")
        held = self._checked(fixed)
        self.entries = [entry for entry in entries if not entry.optional or entry.name in held]
        self.names = [entry.name for entry in self.entries]
        self.fixed = np.array([held.get(name, np.nan) for name in self.names])
        self.free = np.isnan(self.fixed)
        self.is_variance = np.array([entry.is_variance for entry in self.entries])
        self.shapes, self.size = shapes, sum(map(math.prod, shapes))

        places = split_arrays(np.arange(self.size), shapes)._asdict()
        self._places = np.array([places[entry.array][entry.index] for entry in self.entries])
        # A covariance stands in two places.
        self._mirrors = np.array(
            [places[entry.array][entry.index[:: -1 if entry.array == "noise" else 1]] for entry in self.entries]
        )

    def to_flat(self, values: np.ndarray) -> np.ndarray:
        flat = np.zeros(self.size)
        flat[self._places] = flat[self._mirrors] = values
        return flat

    def from_flat(self, flat: np.ndarray) -> np.ndarray:
        return flat[self._places]

    def scores(self, flat_scores: np.ndarray) -> np.ndarray:
        """Slopes in the named parameters, from slopes in every array entry."""
        return flat_scores[self._places] + flat_scores[self._mirrors] * (self._mirrors != self._places)[:, None]

    def is_valid(self, values: np.ndarray, margin: float = -1e-12) -> bool:
        """Whether the noise is a covariance matrix, whose correlations' eigenvalues all exceed `margin`."""
        if (self._mirrors == self._places).all():
            return True
        noise = np.asarray(split_arrays(self.to_flat(values), self.shapes).noise)
        sd = np.sqrt(np.diag(noise)).clip(1e-150)
        correlations = np.where(np.eye(len(sd)), 1.0, noise / sd / sd[:, None])
        return bool(np.linalg.eigvalsh(correlations)[0] > margin)

    def values(self, given: Mapping[str, float], defaults: np.ndarray | None = None) -> np.ndarray:
        """A vector from values by name. Those that are not given or fixed come from `defaults`."""
        values = np.where(self.free, np.nan if defaults is None else defaults, self.fixed)
        for name, value in self._checked(dict(given) if hasattr(given, "keys") else given).items():
            current = values[self.names.index(name)] if name in self.names else 0.0
            if name in self.names and self.free[self.names.index(name)]:
                values[self.names.index(name)] = value
            elif value != current:
                raise InputError(f"the model holds {name} at {current:g}, so it cannot be {value:g}")
        if lacking := [name for name, value in zip(self.names, values, strict=True) if np.isnan(value)]:
            raise InputError(f"no value is given for {', '.join(lacking)}")
        if not self.is_valid(values):
            raise InputError("the noise covariances are too large for their variances")
        return values

    def _checked(self, given: object) -> dict[str, float]:
        values: dict[str, float] = {}
        for name, value in as_mapping(given, "parameters").items():
            entry = self._known.get(_spelling(name))
            if entry is None:
                known = [entry.name for entry in self._known.values()]
                raise InputError(f"the model has no parameter '{name}'; {choices(name, known)}")
            if entry.name in values:
                raise InputError(f"{entry.name} is given twice")
            values[entry.name] = as_number(value, name)
            if entry.is_variance and value < 0:
                raise InputError(f"{name} is a variance, dispersion or width, so it cannot be {value}")
        return values


def _spelling(name: str) -> tuple[str, ...]:
    """What stays the same when spaces are added, or a product's or covariance's parts change places."""
    name = re.sub(r"\s*([~:,\[\]])\s*", r"\1", name.strip())
    if name.startswith("noise["):
        return "noise", *sorted(name[6:-1].split(","))
    outcome, _, term = name.partition("~")
    return outcome, *sorted(term.split(":"))
