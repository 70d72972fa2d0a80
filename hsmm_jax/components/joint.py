"""Dependence between variables within a state, as a table over their combinations.

A day falls in one cell: a level or bin of each variable, with "missing" as a level. The table
replaces the probability that the independent laws give the cell, and leaves their shape within it.
Only the cells that were seen are listed. All others share one last entry, in proportion to the
independent laws.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jax import Array

from hsmm_jax.components.emissions import Arrays, Categorical, Emission, Scalar
from hsmm_jax.components.missingness import log_chance_of_pattern
from hsmm_jax.components.observation import Term, look_up
from hsmm_jax.components.parameters import Parameter, Scale, safe_log
from latent_core.documents import as_count, as_mapping, as_number, as_plain
from latent_core.errors import InputError, require_one_of

CELL = " cell"
LARGEST_TABLE = 2_000_000  # cells x states
Bins = int | Mapping[str, int | Sequence[float]]


@dataclass(frozen=True)
class JointTable:
    """`HSMM.with_joint_table` builds one. A bin includes its upper edge, and -1 in a cell means missing."""

    edges: Mapping[str, Sequence[float]]  # between the bins of each numeric variable
    cells: Sequence[Sequence[int]]  # in the order of the model's variables
    probs: Mapping[str, Sequence[float]]  # by state: for each cell, and then for all others

    def term(self, states: Sequence[str], independent: np.ndarray) -> Term:
        labels = [*(str(cell + 1) for cell in range(len(self.cells))), "other"]
        probs = Parameter.read(("joint", "probs"), self.probs, states, Scale.SHARES, labels, counted=True)
        if ((probs.values > 0) & (independent == 0)).any():
            raise InputError("it gives a probability to a cell that the emissions or missingness rule out")
        return Term.of(_log_ratio, [CELL], {"probs": probs, "independent": safe_log(independent)})

    def find(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each day's row in the table."""
        listed = pd.MultiIndex.from_arrays(np.transpose(self.cells))
        rows = listed.get_indexer(pd.MultiIndex.from_arrays(_codes(self.edges, columns)))
        return np.where(rows < 0, len(listed), rows).astype(float)

    def independent_chances(self, emissions: Mapping[str, Emission], laws: Sequence[Arrays]) -> np.ndarray:
        """[cell, state], from the parameters of each variable and, last, of the missingness."""
        cells = self._checked_cells(emissions)
        unseen = [np.where(codes < 0, np.nan, 0.0)[:, None] for codes in cells.T]
        chances = np.exp(log_chance_of_pattern(laws[-1], unseen))
        for (name, emission), law, codes in zip(emissions.items(), laws, cells.T, strict=False):
            if isinstance(emission, Scalar):
                below, above = _cumulative(emission, law, self.edges[name])
                shares = np.where(below[:-1] < 0.5, np.diff(below, axis=0), -np.diff(above, axis=0))
            else:
                shares = np.exp(law["probs"])
            chances = chances * np.where(codes[:, None] < 0, 1.0, shares[codes])
        chances = np.where(chances < 1e-200, 0.0, chances)
        # Rounding must not rule out the cells that are not listed.
        return np.vstack([chances, np.maximum(1 - chances.sum(0), 1e-15)])

    def draw_within(
        self, name: str, emission: Emission, law: Arrays, rows: np.ndarray, rng: np.random.Generator, place: int
    ) -> np.ndarray:
        """One variable's values on days with these `rows`, from each day's parameters."""
        codes = np.array(self.cells)[rows, place]
        values = codes.astype(float)
        if isinstance(emission, Scalar):
            ends = np.array([-np.inf, *self.edges[name], np.inf])[[codes, codes + 1]]
            scipy_law, share = emission.scipy_law(law), rng.random(len(rows))
            below, above = (
                (1 - share) * tail[0] + share * tail[1] for tail in (scipy_law.cdf(ends), scipy_law.sf(ends))
            )
            values = np.where(below < 0.5, scipy_law.ppf(below), scipy_law.isf(above))
        return np.where(codes < 0, np.nan, values)

    def _checked_cells(self, emissions: Mapping[str, Emission]) -> np.ndarray:
        require_binnable(emissions)
        numeric = [name for name, emission in emissions.items() if isinstance(emission, Scalar)]
        if set(as_mapping(self.edges, "edges")) != set(numeric):
            raise InputError(f"edges must be given for the numeric variables, and no others: {', '.join(numeric)}")
        sizes = [
            len(emission.levels) if isinstance(emission, Categorical) else len(_checked_edges(self.edges[name])) + 1
            for name, emission in emissions.items()
        ]
        cells = np.array(self.cells, object)
        is_whole = cells.shape[1:] == (len(sizes),) and all(isinstance(code, int) for code in cells.flat)
        if not is_whole or ((cells < -1) | (cells >= sizes)).any() or len({*map(tuple, cells)}) < len(cells):
            raise InputError("cells must be distinct lists, each with a level's or bin's number for every variable")
        return cells.astype(int)


def require_binnable(emissions: Mapping[str, Emission]) -> None:
    for name, emission in emissions.items():
        if not isinstance(emission, Categorical | Scalar) or emission.effects:
            raise InputError(f"a joint table needs built-in laws of one column without covariates, and '{name}' is not")


def seen_cells(
    emissions: Mapping[str, Emission], columns: Mapping[str, np.ndarray], bins: Bins, states: int
) -> JointTable:
    """A table without its probabilities. A number of bins cuts a variable at its quantiles."""
    require_binnable(emissions)
    numeric = [name for name, emission in emissions.items() if isinstance(emission, Scalar)]
    given = as_mapping(bins, "bins") if isinstance(bins, Mapping) else dict.fromkeys(numeric, bins)
    edges = {}
    for name in given:
        require_one_of("numeric variable in bins:", name, numeric)
    for name in numeric:
        setting, values = as_plain(given.get(name, 5)), columns[name][~np.isnan(columns[name])]
        if np.ndim(setting):
            edges[name] = _checked_edges(setting)
            continue
        count, cuts = as_count(setting, "bins", 1, 1000), np.unique(values)
        if len(cuts) > count:
            cuts = np.unique(np.quantile(values, np.arange(1, count + 1) / count, method="inverted_cdf"))
        edges[name] = cuts[:-1].tolist()
    cells = np.unique(np.transpose(_codes(edges, columns)), axis=0)
    if len(cells) * states > LARGEST_TABLE:
        raise InputError(
            f"the logs have {len(cells):,} combinations, which in {states} states passes the joint table's limit of "
            f"{LARGEST_TABLE:,} entries; use fewer bins or variables"
        )
    return JointTable(edges, cells.tolist(), {})


def _checked_edges(edges: object) -> list[float]:
    numbers = [as_number(edge, "each edge") for edge in edges] if isinstance(edges, list | tuple | np.ndarray) else None
    if numbers is None or (np.diff(numbers) <= 0).any():
        raise InputError(f"the edges of bins must be a rising list, but are {edges!r}")
    return numbers


def _codes(edges: Mapping[str, Sequence[float]], columns: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    return [
        np.where(np.isnan(values), -1, np.searchsorted(edges[name], values) if name in edges else values).astype(int)
        for name, values in columns.items()
    ]


def _cumulative(emission: Scalar, law: Arrays, edges: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Both tails at every edge, since each is precise only where it is small."""
    ends, scipy_law = np.array([-np.inf, *edges, np.inf])[:, None], emission.scipy_law(law)
    return scipy_law.cdf(ends), scipy_law.sf(ends)


def _log_ratio(parameters: Arrays, columns: list[Array]) -> Array:
    return look_up(parameters["probs"] - parameters["independent"], columns[0])
