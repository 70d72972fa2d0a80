"""All of a model's numbers in one array, [entry, subject], so that one model or thousands run the same code."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from hsmm_jax.components.by_state import SUM_TOLERANCE
from hsmm_jax.components.dynamics import Dynamics
from hsmm_jax.components.observation import Observation
from hsmm_jax.components.parameters import Parameter, Path, Scale, Values, libraries
from latent_core.documents import as_names
from latent_core.errors import InputError, choices


@dataclass(frozen=True)
class Form:
    """A part of a model without its numbers. Compiled code depends on nothing else."""

    tree: Any
    shapes: tuple[tuple[int, ...], ...]
    offset: int

    def fill(self, working: Values) -> Any:
        arrays, start = [], self.offset
        for shape in self.shapes:
            arrays.append(working[start : (start := start + math.prod(shape))].reshape(*shape, working.shape[-1]))
        return self.tree.unflatten(arrays)


class Placement(NamedTuple):
    """Where a parameter begins in the working array. Its values follow those of the one before."""

    scale: Scale
    shape: tuple[int, ...]
    start: int


def fill_working(constants: Values, placements: Sequence[Placement], values: Values) -> Values:
    """The working array, from values as [name, subject] in NumPy or JAX. `constants` is any earlier one."""
    xp, parts, used, filled = libraries(values)[0], [], 0, 0
    for scale, shape, start in placements:
        own = values[used : (used := used + math.prod(shape))].reshape(*shape, -1, order="F")
        parts += [constants[filled:start], scale.to_working(own).reshape(-1, values.shape[-1])]
        filled = start + len(parts[-1])
    return xp.concatenate(
        [xp.broadcast_to(part, (len(part), values.shape[-1])) for part in (*parts, constants[filled:])]
    )


class Layout:
    """`working` values are as the laws take them. `values` are as users state them, one for each of `names`."""

    def __init__(self, dynamics: Dynamics, observation: Observation) -> None:
        self.columns = observation.columns
        self.parameters: list[tuple[Parameter, np.ndarray]] = []  # each with its entries in the working array
        arrays: list[np.ndarray] = []

        def place(part: Dynamics | Observation) -> Form:
            (leaves, tree), first, offset = jax.tree.flatten(part), len(arrays), sum(array.size for array in arrays)
            start = offset
            for leaf in leaves:
                arrays.append(leaf.working() if isinstance(leaf, Parameter) else leaf)
                entries = np.arange(start, start := start + arrays[-1].size).reshape(arrays[-1].shape)
                if isinstance(leaf, Parameter):
                    self.parameters.append((leaf, entries))
            return Form(tree, tuple(array.shape for array in arrays[first:]), offset)

        self.dynamics, self.observation = place(dynamics), place(observation)
        self.working = np.concatenate([array.ravel() for array in arrays])[:, None]
        self.values = np.concatenate([parameter.values.T.ravel() for parameter, _ in self.parameters])

    @cached_property
    def names(self) -> list[str]:
        return [name for parameter, _ in self.parameters for name in parameter.names()]

    @cached_property
    def entries(self) -> np.ndarray:
        """Where each named value lies in the working array."""
        return np.concatenate(
            [(own[0] if part.scale is Scale.CHANCE else own).T.ravel() for part, own in self.parameters]
        )

    @cached_property
    def placements(self) -> tuple[Placement, ...]:
        return tuple(Placement(part.scale, part.values.shape, int(own.flat[0])) for part, own in self.parameters)

    def by_name(self, setting: str) -> np.ndarray:
        """One of `Parameter`'s settings for each of `names`."""
        return np.concatenate(
            [np.broadcast_to(getattr(part, setting), part.values.shape).T.ravel() for part, _ in self.parameters]
        )

    def select(self, patterns: str | Iterable[str], known: Iterable[str] | None = None) -> np.ndarray:
        """Which names match or begin with any pattern, where `*` is any text. Each must match a `known` name."""
        chosen, known = np.zeros(len(self.names), bool), list(self.names if known is None else known)
        for pattern in as_names(patterns):
            matches = re.compile(re.sub(r"(\\\*)+", ".*", re.escape(str(pattern))) + r"(\..*)?", re.DOTALL).fullmatch
            if not any(map(matches, known)):
                raise InputError(f"no parameter's name is, or begins with, '{pattern}'; {choices(pattern, known)}")
            chosen |= [bool(matches(name)) for name in self.names]
        return chosen

    def to_values(self, working: np.ndarray) -> np.ndarray:
        """[name, subject]"""
        parts = [part.scale.from_working(working[own]) for part, own in self.parameters]
        return np.concatenate([part.T.reshape(working.shape[-1], -1).T for part in parts])

    def to_working(self, values: np.ndarray) -> np.ndarray:
        """From [name, subject]. Values that break their constraint are refused."""
        for (parameter, _), own in zip(self.parameters, self._split(values), strict=True):
            valid = parameter.scale.allows(own)
            if parameter.scale is Scale.SHARES:
                valid &= abs(own.sum(0) - 1) < SUM_TOLERANCE
            if not valid.all():
                raise InputError(f"{parameter.names()[int(valid.all(-1).T.argmin())]} must {parameter.scale.value}")
            if parameter.path[0] == "transitions" and own[parameter.values == 0].any():
                raise InputError("a transition that the model rules out must stay impossible")
        return fill_working(self.working, self.placements, values)

    def changes(self, model: Any, values: np.ndarray) -> dict[str, Any]:
        """The arguments of the model's constructor that differ once it has these `values`."""
        changed: dict[str, Any] = {}
        for (parameter, _), own in zip(self.parameters, self._split(values), strict=True):
            if np.array_equal(own, parameter.values):
                continue
            head, by_state = str(parameter.path[0]), dict(zip(parameter.states, own.T.tolist(), strict=True))
            if head in ("initial", "transitions"):
                by_state = {
                    state: {label: chance for label, chance in zip(parameter.labels, row, strict=True) if chance}
                    for state, row in by_state.items()
                    if head == "initial" or state in model.transitions
                }
            changed.setdefault(head, getattr(model, head))
            if parameter.path[-1] is None:
                changed = _assigned(changed, parameter.path[:-1], by_state)
            else:
                for state, value in by_state.items():
                    changed = _assigned(
                        changed, tuple(state if part is None else part for part in parameter.path), value
                    )
        return changed

    def _split(self, values: np.ndarray) -> list[np.ndarray]:
        shapes = [parameter.values.shape for parameter, _ in self.parameters]
        parts = np.split(values, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return [part.reshape(*shape, *values.shape[1:], order="F") for part, shape in zip(parts, shapes, strict=True)]


def _assigned(holder: Any, path: Path, value: Any) -> Any:
    """A copy of nested mappings and dataclasses, with `value` at `path`."""
    if not path:
        return value
    key = str(path[0])
    if isinstance(holder, Mapping):
        return {**holder, key: _assigned(holder.get(key, {}), path[1:], value)}
    assert is_dataclass(holder)
    assert not isinstance(holder, type)
    return replace(holder, **{key: _assigned(getattr(holder, key), path[1:], value)})
