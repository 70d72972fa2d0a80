"""The optimiser's coordinates: free of constraints and of the data's units, and 0 at the start.

Each outcome's coefficients are decorrelated over its design. A variance is its start times a squared
sinh, which acts like a log for large values, and makes an estimate of 0 an ordinary peak. A free covariance
matrix is a product of Cholesky factors with such a diagonal, which does the same for a correlation of 1.
"""

import numpy as np

from latent_core.errors import InputError
from mrss_jax.components.entries import Entry
from mrss_jax.inference.start import Start
from mrss_jax.study import Study

_AT_START = np.arcsinh(1.0)


class Coordinates:
    """Of the parameters that are `free`, by default all that the model leaves so."""

    def __init__(self, study: Study, start: Start, free: np.ndarray | None = None) -> None:
        table = study.parameters
        self.free = table.free if free is None else free
        self._start, self.is_variance = start.values, table.is_variance[self.free]
        self.entries = [table.entries[index] for index in np.flatnonzero(self.free)]
        self._basis = _dynamics_basis(self.entries, study, start)
        for outcome in range(len(study.outcomes)):
            own, basis = _outcome_basis(self.entries, study, start, outcome)
            self._basis[np.ix_(own, own)] = basis

        # Coordinates map to "roots" one by one or linearly, and those to values by products of factors.
        self._roots = np.where(self.is_variance, np.sqrt(abs(start.values[self.free])), start.values[self.free])
        places, blocks = np.cumsum(self.free) - 1, table.covariance_blocks
        uses = np.bincount(np.concatenate([[0], *(np.unique(block) + 1 for block in blocks)]))
        self._factored = [
            places[own] for own in blocks if own.min() >= 0 and (self.free[own] & (uses[own + 1] == 1)).all()
        ]
        for block in self._factored:
            matrix, lower = start.values[self.free][block], np.tril_indices(len(block))
            self._roots[block[lower]] = _cholesky(matrix)[lower]
            for i, j in zip(*np.tril_indices(len(block), -1), strict=True):
                self._basis[block[i, j], block[i, j]] = np.sqrt(matrix[i, i]) / 2

    def __len__(self) -> int:
        return len(self.entries)

    def values(self, position: np.ndarray) -> np.ndarray:
        """Every named parameter's value; the fixed ones are never touched."""
        roots, values = self._roots_at(position), self._start.copy()
        own = np.where(self.is_variance, roots**2, roots)
        for block in self._factored:
            own[block] = np.tril(roots[block]) @ np.tril(roots[block]).T
        values[self.free] = own
        return values

    def position(self, values: np.ndarray) -> np.ndarray:
        """The reverse of `values`, but a little way off any boundary, where there would be no slope to follow."""
        own = values[self.free]
        roots = np.where(self.is_variance, np.sqrt(own.clip(0)), own)
        for block in self._factored:
            roots[block[np.tril_indices(len(block))]] = _cholesky(own[block])[np.tril_indices(len(block))]
        ratios = (roots / np.where(self.is_variance, self._roots, 1.0)).clip(0.02)
        return np.where(
            self.is_variance, np.arcsinh(ratios) - _AT_START, np.linalg.solve(self._basis, roots - self._roots)
        )

    def jacobian(self, position: np.ndarray) -> np.ndarray:
        """The slope of each free parameter in each coordinate."""
        roots = self._roots_at(position)
        inner = (
            np.where(self.is_variance, self._roots * np.cosh(self.variance_roots(position)), 1.0)[:, None] * self._basis
        )
        jacobian = np.where(self.is_variance, 2 * roots, 1.0)[:, None] * inner
        for block in self._factored:
            half = np.einsum("ikc,jk->ijc", inner[block] * np.tri(len(block))[..., None], np.tril(roots[block]))
            jacobian[block] = half + half.swapaxes(0, 1)
        return jacobian

    def variance_roots(self, position: np.ndarray) -> np.ndarray:
        """For a variance, its coordinate's distance from the boundary."""
        return np.where(self.is_variance, position + _AT_START, 0.0)

    def sharing_a_boundary(self, reached: np.ndarray) -> np.ndarray:
        """A singular matrix puts all of its entries on the boundary."""
        reached = reached.copy()
        for block in self._factored:
            reached[block] = reached[block].any()
        return reached

    def involved(self, directions: np.ndarray) -> np.ndarray:
        """Which free parameters move noticeably along some of the orthonormal `directions`."""
        return np.linalg.norm(self._basis @ directions, axis=1) > 0.1 * np.linalg.norm(self._basis, axis=1)

    def _roots_at(self, position: np.ndarray) -> np.ndarray:
        stretched = self._roots * np.sinh(self.variance_roots(position))
        return np.where(self.is_variance, stretched, self._roots + self._basis @ position)


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    """Of a matrix that may be singular by a rounding error."""
    return np.linalg.cholesky(matrix + np.diag(1e-8 * np.diag(matrix) + 1e-300))


def _dynamics_basis(entries: list[Entry], study: Study, start: Start) -> np.ndarray:
    basis, sd = np.eye(len(entries)), start.state_sd
    error_sd = start.signal_sd[len(study.outcomes) - study.parameters.layout.correlated :]
    for index, entry in enumerate(entries):
        if entry.array in ("drift", "initial_mean"):
            basis[index, index] = sd[entry.index]
        elif entry.array == "transition":
            basis[index, index] = sd[entry.index[0]] / sd[entry.index[1]]
            # The drift moves too, to keep the states' means where they are, however far from 0.
            for drift, other in enumerate(entries):
                if (other.array, other.index) == ("drift", entry.index[:1]) and entry.group in (None, other.group):
                    basis[drift, index] = -start.state_mean[entry.index[1]] * basis[index, index]
        elif entry.is_symmetric and not entry.is_variance:
            basis[index, index] = (error_sd if entry.array == "covariances" else sd)[list(entry.index)].prod() / 4
    return basis


def _outcome_basis(entries: list[Entry], study: Study, start: Start, outcome: int) -> tuple[list[int], np.ndarray]:
    """An outcome's free coefficients and loadings, and moves of them that each change its signal by one sd."""
    seen = ~np.isnan(study.values[:, outcome])
    own = {
        index: entry
        for index, entry in enumerate(entries)
        if entry.array in ("loadings", "coefficients") and entry.index[0] == outcome
    }
    if not seen.any():
        raise InputError(f"column '{study.outcomes[outcome].name}' has no values")
    if not own:
        return [], np.eye(0)

    # Second moments of the regressors, with each state varying independently about its mean.
    states = np.array([entry.index[1] if entry.array == "loadings" else -1 for entry in own.values()])
    mean, sd = np.append(start.state_mean, 1)[states], np.append(start.state_sd, 0)[states]
    design = np.array([study.regressor(entry)[seen] for entry in own.values()])
    moments = design @ design.T / seen.sum() * (np.outer(mean, mean) + np.outer(sd, sd) * (states == states[:, None]))
    norms = np.sqrt(np.diag(moments))
    spreads, axes = np.linalg.eigh(moments / np.outer(norms, norms) if norms.all() else np.diag(norms > 0) * 1.0)
    if spreads[0] < 1e-13:
        names = [entry.name for entry, weight in zip(own.values(), axes[:, 0], strict=True) if abs(weight) > 1e-6]
        problem = "its column is always 0" if len(names) == 1 else "their columns are collinear"
        raise InputError(
            f"cannot estimate {', '.join(names)}: {problem} where the outcome is observed; remove or fix one"
        )
    return list(own), start.signal_sd[outcome] * axes / np.sqrt(spreads) / norms[:, None]
