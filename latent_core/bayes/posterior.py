"""A model's posterior: its summary, its verdict, and its form for ArviZ."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latent_core.bayes.export import Grid, Label, as_arviz, by_draw, diagnostics, parameter_group
from latent_core.bayes.sampling import LEAST_ESS, MOST_R_HAT, Draws
from latent_core.documents import as_count
from latent_core.files import FilePath, writing

_PREDICTED_PER_CHAIN, _MOST_PREDICTED_CELLS = 25, 20_000_000


class Posterior:
    """`draws` has a column for each free parameter, and a row for each chain and draw."""

    def __init__(self, found: Draws, names: Sequence[str], free: Sequence[int], seed: int) -> None:
        self._found, self._free, self._seed = found, list(free), seed
        self.method = "normal" if found.logliks is None else "nuts"
        index = pd.MultiIndex.from_product(map(range, found.values.shape[:2]), names=["chain", "draw"])
        columns = pd.Index(names, name="name")[self._free]
        self.draws = pd.DataFrame(found.values[..., self._free].reshape(len(index), -1), index, columns)

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """The posterior mean as `estimate`, its sd as `se`, a central 95% interval, R-hat and the bulk ESS."""
        r_hat, ess = (
            diagnostics(self._found.values[..., self._free]) if self.method == "nuts" else (np.nan, len(self.draws))
        )
        lower, upper = (self.draws.quantile(tail) for tail in (0.025, 0.975))
        table = pd.DataFrame({"estimate": self.draws.mean(), "se": self.draws.std(), "lower": lower, "upper": upper})
        return table.assign(r_hat=r_hat, ess=ess)

    @property
    def problems(self) -> list[str]:
        found, table = self._found, self.parameters
        problems: list[str] = []
        if self.method == "normal":
            return problems
        if not table["r_hat"].max(skipna=False) < MOST_R_HAT:
            worst = table["r_hat"].fillna(np.inf).idxmax()
            problems.append(f"the chains disagree about {worst}; run more draws, or simplify the model")
        elif table["ess"].min() <= LEAST_ESS:
            problems.append(f"{table['ess'].idxmin()} has under {LEAST_ESS} effective draws; run more draws")
        if found.divergences:
            problems.append(f"{found.divergences} transitions diverged; give firmer priors, or simplify the model")
        # Nearly equal weights can have a heavy tail that does no harm.
        if found.weight_share is not None and found.weight_share < (0.8 if (found.pareto_k or 0) > 0.7 else 0.2):
            problems.append("the importance weights are too uneven to correct the draws")
        return problems

    @property
    def converged(self) -> bool:
        return not self.problems

    def facts(self) -> dict[str, Any]:
        found, table = self._found, self.parameters
        facts = {
            "method": self.method,
            "converged": self.converged,
            "message": "; ".join(self.problems) or ("converged" if self.method == "nuts" else "a normal approximation"),
            "chains": found.values.shape[0],
            "draws": found.values.shape[1],
            "largest_r_hat": float(table["r_hat"].max()),
            "smallest_ess": float(table["ess"].min()),
            "divergences": found.divergences,
            "weight_share": found.weight_share,
            "pareto_k": found.pareto_k,
        }
        return {name: None if pd.isna(value) else value for name, value in facts.items()}

    def summary(self) -> str:
        facts = self.facts()
        verdict = facts["message"] if self.converged else f"NOT CONVERGED: {facts['message']}"
        lines = [f"Posterior from {facts['chains']} chains of {facts['draws']:,} draws: {verdict}"]
        if self._found.weight_share is not None:
            share, shape = self._found.weight_share, self._found.pareto_k
            lines.append(
                f"Resampled by importance weights that are worth {share:.1%} of the draws, with Pareto k {shape:.2f}."
            )
        formats = {"r_hat": "{:.3f}".format, "ess": "{:.0f}".format}
        return "\n".join(
            [
                *lines,
                "",
                self.parameters.to_string(
                    float_format="{:#.4g}".format, formatters=formats, index_names=False, na_rep=""
                ),
            ]
        )

    def __repr__(self) -> str:
        return self.summary()

    def to_arviz(self) -> Any:
        """The installed version's container: `InferenceData` for ArviZ 0.23, and a `DataTree` for 1.x."""
        return as_arviz(self._tree.copy())

    def to_netcdf(self, path: FilePath) -> None:
        """The file holds the observed data too."""
        tree = self._tree
        with writing(Path(path)) as scratch:
            tree.to_netcdf(scratch, engine="h5netcdf")

    def spaced(self, count: int) -> np.ndarray:
        """So many vectors of all values, or all that there are, from evenly through the chains."""
        values = self._found.values.reshape(len(self.draws), -1)
        return values[evenly(len(values), as_count(count, "draws", 1, 10**9))]

    @cached_property
    def _tree(self) -> xr.DataTree:
        found, (labels, wholes), (keys, observed) = self._found, self._labels(), self._observed()
        grid, (chains, draws) = Grid(keys), found.values.shape[:2]
        affordable = _MOST_PREDICTED_CELLS // (chains * len(observed) * int(np.prod(grid.shape)))
        chosen, seeds = (
            evenly(draws, int(np.clip(affordable, 1, _PREDICTED_PER_CHAIN))),
            np.random.default_rng(self._seed),
        )
        new = [
            [self._replicate(values, int(seeds.integers(2**32))) for values in chain[chosen]] for chain in found.values
        ]
        groups = {
            "posterior": parameter_group(found.values[..., self._free], [labels[own] for own in self._free], wholes),
            "observed_data": grid.observed(observed),
            "posterior_predictive": grid.predicted(
                {name: np.array([[own[name] for own in chain] for chain in new]) for name in observed}, chosen
            ),
        }
        if found.logliks is not None:
            groups["sample_stats"] = by_draw({name: ((), own) for name, own in found.statistics.items()})
            groups["log_likelihood"] = by_draw(
                {"loglik": (["subject"], found.logliks)}, subject=grid.coordinates["subject"]
            )
        return xr.DataTree.from_dict(groups)

    def _labels(self) -> tuple[Sequence[Label], Mapping[str, Sequence[str]]]:
        """For each named parameter; and all the coordinates of each dimension."""
        raise NotImplementedError

    def _observed(self) -> tuple[pd.DataFrame, Mapping[str, np.ndarray]]:
        """Each row's subject and time, and its values as numbers."""
        raise NotImplementedError

    def _replicate(self, values: np.ndarray, seed: int) -> Mapping[str, np.ndarray]:
        """New values for those rows, from new states."""
        raise NotImplementedError


def evenly(total: int, count: int) -> np.ndarray:
    return np.linspace(0, total, min(count, total), endpoint=False).astype(int)
