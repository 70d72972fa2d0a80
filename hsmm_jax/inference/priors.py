"""Priors that pull towards the starting model. Each has a weight, in observations, and is 0 at the start.

Probabilities and sojourn laws get that many pseudo-counts, spread as the starting law is. For other
parameters the penalty is weight x distance² / 2 near the start. Further out it grows faster for a
scale, which must not collapse, and more slowly for a location, which may have started far off.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hsmm_jax.inference.coordinates import Coordinates
from hsmm_jax.kernels import Chain
from hsmm_jax.layout import Layout
from latent_core.documents import as_number
from latent_core.errors import InputError

Weights = float | Mapping[str, float]

# Too weak to move an estimate, and enough to keep it finite. The joint table is sparse and needs more.
DEFAULT, DEFAULT_SOJOURNS, DEFAULT_JOINT = 0.01, 0.001, 10.0
DEFAULT_LOCATION = 1e-8  # A mean is finite anyway, and its unit is only the starting spread.
_LEAST = 1e-12  # With no data at all, a probability keeps its start.
_QUADRATIC = 5.0  # how far from its start a location's penalty is about quadratic


def weights_by_name(layout: Layout, given: Weights | None, known: Sequence[str]) -> np.ndarray:
    """Where patterns overlap, the later one holds."""
    heads = np.array([name.partition(".")[0] for name in layout.names])
    kinds = [heads == "sojourns", heads == "joint", layout.by_name("block") == 1]
    weights = np.select(kinds, [DEFAULT_SOJOURNS, DEFAULT_JOINT, DEFAULT_LOCATION], DEFAULT)
    for pattern, weight in ({} if given is None else given if isinstance(given, Mapping) else {"*": given}).items():
        if as_number(weight, "a prior's weight") < 0:
            raise InputError(f"a prior's weight must not be negative, but is {weight}")
        weights[layout.select(pattern, known)] = weight
    return weights


class Prior:
    def __init__(self, coordinates: Coordinates, weights: np.ndarray, states: Sequence[str], chain: Chain) -> None:
        """`weights` is by name, and `chain` is the start's."""
        entries = coordinates.free_entries.assign(weight=lambda table: weights[table["name"]])
        on_law = entries["head"] == "sojourns"
        by_state = entries[on_law].groupby("state")["weight"].max().reindex(states, fill_value=0.0).to_numpy()
        self.start_pmfs = np.exp(chain.sojourns[: len(states)])
        self.sojourn_counts = by_state[:, None, None] * self.start_pmfs
        entries.loc[on_law, "weight"] = 0.0

        counted, self.start = entries[entries["counted"]], coordinates.start
        self.counts = np.zeros_like(self.start)
        self.counts[counted.index, 0] = np.maximum(counted["weight"], _LEAST) * np.exp(counted["start"])
        self._weights = np.where(coordinates.counted, 0.0, entries["weight"][coordinates.entries])[:, None]
        self._is_singular = coordinates.table["is_singular"].to_numpy()[:, None]

    def of_sojourns(self, chain: Chain) -> np.ndarray:
        """The log prior of each lane's sojourn laws."""
        state, length, _ = np.nonzero(self.sojourn_counts > 1e-200)
        changes = np.asarray(chain.sojourns)[state, length] - np.log(self.start_pmfs[state, length])
        return (self.sojourn_counts[state, length] * changes).sum(0)

    def of_others(self, position: np.ndarray, working: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log prior, and its gradient and curvature in the coordinates that have no pseudo-counts."""
        bounded, spread = (
            np.where(self._is_singular & (self._weights > 0), position, 0.0),
            1 + (position / _QUADRATIC) ** 2,
        )
        penalty = np.where(self._is_singular, np.cosh(bounded) - 1, _QUADRATIC**2 / 2 * np.log(spread))
        slope = np.where(self._is_singular, np.sinh(bounded), position / spread)
        curvature = np.where(self._is_singular, np.cosh(bounded), 1 / spread)
        value = self.counts[:, 0] @ (working - self.start) - (self._weights * penalty).sum(0)
        return value, -self._weights * slope, self._weights * curvature
