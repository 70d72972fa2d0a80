"""Parameters by name, and where each one lies in the kernels' arrays."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from latent_core.documents import as_mapping, as_number
from latent_core.errors import InputError, choices
from mrss_jax.components.entries import Entry
from mrss_jax.components.layout import Arrays, Layout
from mrss_jax.components.names import spelling


class ParameterTable:
    """The free and fixed parameters of a model on some data. Vectors of values follow `names`.

    A name without its group stands for every group's parameter.
    """

    def __init__(self, entries: Sequence[Entry], layout: Layout, fixed: Mapping[str, float], groups: int = 1) -> None:
        self._known: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        for entry in entries:
            if spelling(entry.name) in self._known:
                raise InputError(f"two parameters would be named {entry.name}; rename a column")
            for name in filter(None, (entry.name, entry.shared_name)):
                self._known[spelling(name)].append(entry)
        held = self.check(fixed)
        self.entries = [entry for entry in entries if entry.implied is None or entry in held]
        self.names = [entry.name for entry in self.entries]
        self.fixed = np.array([held.get(entry, np.nan) for entry in self.entries], float)
        self.free = np.isnan(self.fixed)
        self.is_variance = np.array([entry.is_variance for entry in self.entries], bool)
        self.layout, self.places = layout, layout.split(np.arange(layout.size))

        # The named parameter in each place of each group's flat array, or -1 where it holds its implied value.
        self.sources, self.implied = np.full((layout.size, groups), -1), np.zeros((layout.size, groups))
        for entry in entries:
            self.implied[self.place(entry)] = entry.implied or 0.0
        for position, entry in enumerate(self.entries):
            places = getattr(self.places, entry.array)
            for index in entry.index, entry.index[:: -1 if entry.is_symmetric else 1]:
                self.sources[places[index], slice(None) if entry.group is None else entry.group] = position

    def place(self, entry: Entry) -> int:
        return getattr(self.places, entry.array)[entry.index]

    def to_flat(self, values: np.ndarray) -> np.ndarray:
        """[entry of the arrays, group]"""
        return np.where(self.sources < 0, self.implied, np.append(values, 0.0)[self.sources])

    def arrays(self, values: np.ndarray) -> Arrays:
        """With the groups on their last axis."""
        return self.layout.split(self.to_flat(values))

    def from_flat(self, flat: np.ndarray) -> np.ndarray:
        """From one flat array for all groups."""
        return flat[[self.place(entry) for entry in self.entries]]

    def scores(self, flat_scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Slopes in the named parameters, from slopes in every array entry, for subjects of these groups."""
        subjects = len(groups)
        cells = (self.sources[:, groups] + 1) * subjects + np.arange(subjects)
        return np.bincount(cells.ravel(), flat_scores.ravel(), (len(self.names) + 1) * subjects).reshape(-1, subjects)[
            1:
        ]

    @cached_property
    def covariance_blocks(self) -> list[np.ndarray]:
        """For each matrix with named covariances, the position of each of its entries, or -1 for a 0."""
        sources, count = self.layout.split(self.sources), self.layout.correlated
        errors = sources.covariances.copy()
        errors[range(count), range(count)] = sources.variances[self.layout.outcomes - count :]
        blocks = {}
        for matrices in sources.noise, sources.initial_variance, errors:
            for matrix in np.moveaxis(matrices, -1, 0):
                covaries = ((matrix >= 0) & ~np.eye(len(matrix), dtype=bool)).any(0)
                if covaries.any():
                    block = matrix[np.ix_(covaries, covaries)]
                    blocks[block.tobytes()] = block
        return list(blocks.values())

    def fault(self, values: np.ndarray, margin: float = -1e-12) -> str | None:
        """Why these values are not a model, or lie within `margin` of that."""
        for block in self.covariance_blocks:
            matrix = np.append(values, 0.0)[block]
            sd = np.sqrt(np.diag(matrix)).clip(1e-150)
            correlations = np.where(np.eye(len(sd)), 1.0, matrix / sd / sd[:, None])
            if not np.isfinite(correlations).all() or np.linalg.eigvalsh(correlations)[0] <= margin:
                name = self.names[block[~np.eye(len(sd), dtype=bool)].max()]
                return f"covariances such as {name} are too large for their variances"
        settled = np.logical_or(self.layout.settled_means, self.layout.settled_variances)
        if settled.any():
            moves = np.moveaxis(self.arrays(values).transition[np.ix_(settled, settled)], -1, 0)
            if not np.isfinite(moves).all() or abs(np.linalg.eigvals(moves)).max() > 1 - max(margin, 1e-8):
                return "a state with a stationary start does not revert to a mean; give it another start in 'initial'"
        return None

    def values(self, given: Mapping[str, float], defaults: np.ndarray | None = None) -> np.ndarray:
        """A vector from values by name. Those that are not given or fixed come from `defaults`."""
        values = np.where(self.free, np.nan if defaults is None else defaults, self.fixed)
        positions = {entry: position for position, entry in enumerate(self.entries)}
        for entry, value in self.check(dict(given) if hasattr(given, "keys") else given).items():
            current = values[positions[entry]] if entry in positions else entry.implied
            if entry in positions and self.free[positions[entry]]:
                values[positions[entry]] = value
            elif value != current:
                raise InputError(f"the model holds {entry.name} at {current:g}, so it cannot be {value:g}")
        if lacking := [name for name, value in zip(self.names, values, strict=True) if np.isnan(value)]:
            raise InputError(f"no value is given for {', '.join(lacking)}")
        if fault := self.fault(values):
            raise InputError(fault)
        return values

    def named(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.names, values.tolist(), strict=True))

    def is_covariance(self, name: str) -> bool:
        return any(entry.is_symmetric and not entry.is_variance for entry in self._lookup(name))

    def free_positions(self, name: str) -> list[int]:
        """Of the parameter that a user names, in each group if it has no group's name."""
        found = [self.entries.index(entry) for entry in self._lookup(name) if entry in self.entries]
        if not found or not self.free[found].all():
            raise InputError(f"{name} is not estimated in this model")
        return found

    def _lookup(self, name: str) -> list[Entry]:
        if spelling(name) not in self._known:
            known = {entry.name: None for entries in self._known.values() for entry in entries}
            raise InputError(f"the model has no parameter '{name}'; {choices(name, known)}")
        return self._known[spelling(name)]

    def check(self, given: object) -> dict[Entry, float]:
        """A value for one group overrides one for all."""
        values: dict[Entry, float] = {}
        spelt: set[tuple[str, ...]] = set()
        for name, value in as_mapping(given, "parameters").items():
            entries, number = self._lookup(name), as_number(value, name)
            if spelling(name) in spelt:
                raise InputError(f"{name} is given twice")
            if entries[0].is_variance and number < 0:
                raise InputError(f"{name} is a variance, dispersion or width, so it cannot be {value}")
            spelt.add(spelling(name))
            for entry in entries:
                if entry not in values or spelling(entry.name) == spelling(name):
                    values[entry] = number
        return values
