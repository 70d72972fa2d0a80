"""The free parameters as unconstrained distances from their start, scaled so that 1 is a large change.

Arrays are [coordinate, model] or [entry, model]. The free entries of a list of probabilities share
what the fixed ones leave, and their coordinates are log odds against the largest of them.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from hsmm_jax.components.parameters import Parameter, Scale
from hsmm_jax.kernels.semirings import LOG_ZERO
from hsmm_jax.layout import Layout


class Coordinates:
    def __init__(self, layout: Layout, free: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        """`free` is by name. `columns` holds the covariates, which are centred and scaled."""
        self.start = layout.working
        entries = pd.concat([_describe(*placed) for placed in layout.parameters])
        entries["name"] = pd.Series(np.arange(len(free)), layout.entries)[entries["named"]].to_numpy()
        entries["start"] = self.start[entries.index, 0]
        entries = entries[free[entries["name"]] & ~entries["pinned"] & (entries["start"] > LOG_ZERO / 2)]
        entries = entries[(entries["simplex"] < 0) | entries["simplex"].duplicated(keep=False)]
        self.free = np.isin(layout.entries, entries.index)  # [name]

        shares = entries[entries["simplex"] >= 0].sort_values(["simplex", "start"], ascending=[True, False])
        self._shares = shares.index.to_numpy()
        _, self._firsts, self._simplex = np.unique(shares["simplex"], return_index=True, return_inverse=True)
        self._mass = self._log_total(self.start)
        references = pd.Series(self._shares[self._firsts], shares["simplex"].unique())
        self.table = table = entries.drop(index=references)  # a row per coordinate
        self.entries, self.counted = table.index.to_numpy(), table["counted"].to_numpy()
        self.references = references.reindex(table["simplex"], fill_value=0).to_numpy(int)
        self.free_entries = entries

        moves = sparse.lil_array((len(self.start), len(table)))
        moves[self.entries, np.arange(len(table))] = table["unit"].to_numpy()
        targets = {part.path: own[0] if part.scale is Scale.CHANCE else own for part, own in layout.parameters}
        for slope, own in layout.parameters:
            if slope.covariate is not None and slope.shifts is not None:
                values = columns[slope.covariate][~np.isnan(columns[slope.covariate])]
                for entry, target in zip(own.flat, targets[slope.shifts].flat, strict=True):
                    for coordinate in np.flatnonzero(self.entries == entry):
                        centre = values.mean() if len(values) and target in entries.index else 0.0
                        spread = np.sqrt(((values - centre) ** 2).sum() / max(len(values), 1))
                        moves[entry, coordinate] /= spread if spread > 1e-12 * abs(centre) else 1.0
                        moves[target, coordinate] = -centre * moves[entry, coordinate]
        self.moves = moves.tocsr()  # from coordinates to entries

    def __len__(self) -> int:
        return len(self.entries)

    def working(self, position: np.ndarray) -> np.ndarray:
        working = self.start + self.moves @ position
        working[self._shares] += self._mass - self._log_total(working)
        return working

    def gradient(self, working: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """From the gradient in the entries."""
        slopes = slopes.copy()
        slopes[self._shares] -= self._expected(working, slopes)
        return self.moves.T @ slopes

    def share_information(self, working: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """What these counts would tell about each log odds."""
        information = np.zeros_like(counts)
        information[self._shares] = self._expected(working, counts) * -np.expm1(working[self._shares] - self._mass)
        return information[self.entries]

    def matching(self, counts: np.ndarray) -> np.ndarray:
        """The coordinates at which the counted probabilities are in proportion to `counts`."""
        own, reference = (
            np.log(counts[entries[self.counted]]) - self.start[entries[self.counted]]
            for entries in (self.entries, self.references)
        )
        return own - reference

    def _expected(self, working: np.ndarray, counts: np.ndarray) -> np.ndarray:
        totals = np.add.reduceat(counts[self._shares], self._firsts)[self._simplex]
        return totals * np.exp(working[self._shares] - self._mass)

    def _log_total(self, working: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduceat(working[self._shares], self._firsts)[self._simplex]


def _describe(parameter: Parameter, entries: np.ndarray) -> pd.DataFrame:
    """A row for each of a parameter's entries."""
    head, scale = parameter.path[0], parameter.scale
    columns = {
        "named": entries[0] if scale is Scale.CHANCE else entries,
        "simplex": entries[0] if scale.is_probability else -1,
        "head": head,
        "law": parameter.path[1] if head == "emissions" else "",
        "state": np.array(parameter.states),
        "is_singular": scale in (Scale.POSITIVE, Scale.CORRELATION),  # The likelihood can be infinite at its bound.
        **{name: getattr(parameter, name) for name in ("unit", "block", "reach", "counted", "pinned")},
    }
    return pd.DataFrame(
        {name: np.broadcast_to(part, entries.shape).ravel() for name, part in columns.items()}, entries.ravel()
    )
