"""The optimiser's coordinates: free of constraints and of the data's units, and 0 at the start.

Each outcome's coefficients are decorrelated over its design. A variance is its start times a squared
sinh, which acts like a log for large values, and makes an estimate of 0 an ordinary peak.
"""

import numpy as np

from latent_core.errors import InputError
from mrss_jax.inference.start import Start
from mrss_jax.study import Study

_AT_START = np.arcsinh(1.0)


class Coordinates:
    def __init__(self, study: Study, start: Start) -> None:
        table = study.parameters
        self._start, self._free = start.values, np.flatnonzero(table.free)
        self._is_variance = table.is_variance[self._free]
        entries = [table.entries[index] for index in self._free]
        position = {entry.name: index for index, entry in enumerate(entries)}

        self._basis, sd = np.eye(len(entries)), start.state_sd
        for index, entry in enumerate(entries):
            if entry.array in ("drift", "initial_mean"):
                self._basis[index, index] = sd[entry.index]
            elif entry.array == "transition":
                self._basis[index, index] = sd[entry.index[0]] / sd[entry.index[1]]
                # The drift moves too, to keep the states' means where they are, however far from 0.
                if (drift := position.get(f"drift[{study.model.states[entry.index[0]]}]")) is not None:
                    self._basis[drift, index] = -start.state_mean[entry.index[1]] * self._basis[index, index]
            elif entry.array == "noise" and not entry.is_variance:
                self._basis[index, index] = sd[entry.index[0]] * sd[entry.index[1]] / 4
        for outcome in range(len(study.outcomes)):
            names, basis = _outcome_basis(study, start, outcome, position)
            own = [position[name] for name in names]
            self._basis[np.ix_(own, own)] = basis

    def __len__(self) -> int:
        return len(self._free)

    def values(self, position: np.ndarray) -> np.ndarray:
        """Every named parameter's value; the fixed ones are never touched."""
        values, moves = self._start.copy(), self._basis @ position
        values[self._free] += np.where(self._is_variance, 0.0, moves)
        values[self._free[self._is_variance]] *= np.sinh(self.variance_roots(position)[self._is_variance]) ** 2
        return values

    def jacobian(self, position: np.ndarray) -> np.ndarray:
        """The slope of each free parameter in each coordinate."""
        stretch = self._start[self._free] * np.sinh(2 * self.variance_roots(position))
        return np.where(self._is_variance, stretch, 1.0)[:, None] * self._basis

    def variance_roots(self, position: np.ndarray) -> np.ndarray:
        """For a variance, its coordinate's distance from a variance of 0."""
        return np.where(self._is_variance, position + _AT_START, 0.0)

    def involved(self, directions: np.ndarray) -> np.ndarray:
        """Which free parameters move noticeably along some of the orthonormal `directions`."""
        return np.linalg.norm(self._basis @ directions, axis=1) > 0.1 * np.linalg.norm(self._basis, axis=1)


def _outcome_basis(study: Study, start: Start, outcome: int, free: dict[str, int]) -> tuple[list[str], np.ndarray]:
    """An outcome's free coefficients and loadings, and moves of them that each change its signal by one sd."""
    seen = ~np.isnan(study.values[:, outcome])
    named = [(study.entry(outcome, column).name, column) for column in study.columns[outcome]]
    columns = {name: column for name, column in named if name in free}
    if not seen.any():
        raise InputError(f"column '{study.outcomes[outcome].name}' has no values")
    if not columns:
        return [], np.eye(0)

    # Second moments of the regressors, with each state varying independently about its mean.
    states = np.array([study.model.states.index(column.state) if column.state else -1 for column in columns.values()])
    mean, sd = np.append(start.state_mean, 1)[states], np.append(start.state_sd, 0)[states]
    design = np.array([column.values[seen] for column in columns.values()])
    moments = design @ design.T / seen.sum() * (np.outer(mean, mean) + np.outer(sd, sd) * (states == states[:, None]))
    norms = np.sqrt(np.diag(moments))
    spreads, axes = np.linalg.eigh(moments / np.outer(norms, norms) if norms.all() else np.diag(norms > 0) * 1.0)
    if spreads[0] < 1e-13:
        names = [name for name, weight in zip(columns, axes[:, 0], strict=True) if abs(weight) > 1e-6]
        problem = "its column is always 0" if len(names) == 1 else "their columns are collinear"
        raise InputError(
            f"cannot estimate {', '.join(names)}: {problem} where the outcome is observed; remove or fix one"
        )
    return list(columns), start.signal_sd[outcome] * axes / np.sqrt(spreads) / norms[:, None]
