"""A fitted model: its tables, its summary and its saved form."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, get_args

import numpy as np
import pandas as pd
from scipy.special import ndtri

from latent_core.documents import as_count, as_names, as_seed, as_share, build, load_document, save_document
from latent_core.errors import InputError, require_one_of
from latent_core.files import FilePath
from latent_core.panel import Table
from mrss_jax.components.specification import Specification
from mrss_jax.effects import Scale, effect_table
from mrss_jax.inference.search import Estimates
from mrss_jax.likelihood import Given
from mrss_jax.prediction import forecast_table, state_table
from mrss_jax.study import Levels, Study

KIND, VERSION = "mrss-jax fit", 1
_Z = ndtri(0.975)


@dataclass(frozen=True, repr=False)
class Fit:
    """A fit holds no subject's data. Unless it `converged`, it has no standard errors, and `message` says why."""

    model: Specification
    levels: Levels
    parameters: pd.DataFrame  # by name: estimate, se, a 95% interval from lower to upper, and fixed
    covariance: pd.DataFrame  # of the free parameters
    likelihood: str  # "exact", "laplace" or "sampled"
    loglik: float
    converged: bool
    message: str
    iterations: int
    n_subjects: int
    n_observations: int
    monte_carlo_error: float | None
    smallest_effective_size: float | None

    @classmethod
    def of(cls, study: Study, estimates: Estimates, likelihood: str) -> "Fit":
        table, facts = study.parameters, asdict(estimates)
        names, values, se = (pd.Index(table.names, name="name"), facts.pop("values"), np.full(len(table.names), np.nan))
        se[table.free] = np.sqrt(np.diag(estimates.covariance))
        with np.errstate(all="ignore"):  # A variance's interval is symmetric on the log scale.
            lower, upper = (
                np.where(table.is_variance, values * np.exp(z * se / values), values + z * se) for z in (-_Z, _Z)
            )
        columns = {"estimate": values, "se": se, "lower": lower, "upper": upper, "fixed": ~table.free}
        return cls(
            study.model,
            study.levels,
            pd.DataFrame(columns, names),
            pd.DataFrame(facts.pop("covariance"), names[table.free], names[table.free]),
            likelihood,
            n_subjects=len(study.panel.subjects),
            n_observations=int((~np.isnan(study.values)).sum()),
            **facts,
        )

    @property
    def n_parameters(self) -> int:
        return len(self.covariance)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """With the subjects as the independent observations."""
        return np.log(self.n_subjects) * self.n_parameters - 2 * self.loglik

    def facts(self) -> dict[str, Any]:
        """Everything that is a single number or word."""
        derived = {"loglik": self.loglik, "aic": self.aic, "bic": self.bic, "n_parameters": self.n_parameters}
        return derived | {name: value for name, value in vars(self).items() if np.isscalar(value) or value is None}

    def summary(self) -> str:
        shown = self.parameters.drop(columns="fixed").map(lambda value: "" if np.isnan(value) else f"{value:#.4g}")
        shown.loc[self.parameters["fixed"], "se"] = "fixed"
        method = self.likelihood
        if self.monte_carlo_error is not None:
            method += f", Monte Carlo error {self.monte_carlo_error:.2g}"
            method += f", at least {self.smallest_effective_size:.0f} effective draws per subject"
        verdict = self.message if self.converged else f"NOT CONVERGED: {self.message}"
        lines = [
            f"Mixed-response state-space model: {self.n_subjects:,} subjects, {self.n_observations:,} observed values",
            f"Log-likelihood {self.loglik:.3f} ({method})",
            f"AIC {self.aic:.2f} with {self.n_parameters} free parameters",
            f"After {self.iterations} iterations: {verdict}",
            "",
            shown.rename(columns={"lower": "2.5%", "upper": "97.5%"}).to_string(index_names=False, col_space=10),
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()

    def states(self, data: Table, *, filtered: bool = False, level: float = 0.95) -> pd.DataFrame:
        """For each row, each state's posterior mode, `_sd`, `_lower` and `_upper`, at the estimates.

        They are given all of the subject's rows or, if `filtered`, the rows so far.
        """
        return state_table(
            self._study(data), self._estimates, "so far" if filtered else "all", as_share(level, "level")
        )

    def forecast(self, data: Table, *, one_step: bool = False, level: float = 0.95, seed: int = 0) -> pd.DataFrame:
        """For each row and outcome: its `mean`, an interval for its value, and its `signal`, at the estimates.

        To look ahead, or at a new subject, add rows with their covariates and empty outcomes. Each
        row is predicted from all of the subject's values or, if `one_step`, from earlier rows alone.
        """
        given: Given = "earlier" if one_step else "all"
        return forecast_table(self._study(data), self._estimates, given, as_share(level, "level"), as_seed(seed))

    def effects(
        self,
        data: Table,
        treatment: str | None = None,
        *,
        by: str | Sequence[str] | None = None,
        scale: Scale = "response",
        level: float = 0.95,
        draws: int = 1000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The `effect` on each outcome of the column `treatment` being 1 and not 0, with an interval.

        It is averaged over the rows that share the columns `by`: by default the subject and time, and with `[]` all.
        """
        require_one_of("scale", scale, get_args(Scale))
        if not self.converged:
            raise InputError(f"effects need a fit that converged, but {self.message}")
        groups = [self.model.subject, self.model.time] if by is None else as_names(by)
        options = as_share(level, "level"), as_count(draws, "draws", 20, 100_000), as_seed(seed)
        return effect_table(self._study(data), self._estimates, self.covariance, treatment, groups, scale, *options)

    @property
    def _estimates(self) -> dict[str, float]:
        return self.parameters["estimate"].to_dict()

    def _study(self, data: Table) -> Study:
        return Study(self.model, data, self.levels)

    def save(self, path: FilePath) -> None:
        def plain(table: pd.DataFrame) -> dict[str, Any]:
            # JSON has no NaN or infinity, so those are written as text.
            cells = [
                [cell if np.isfinite(cell) else str(cell) for cell in row] for row in table.to_numpy(float).tolist()
            ]
            return {"index": list(table.index), "columns": list(table.columns), "data": cells}

        tables = {"parameters": plain(self.parameters), "covariance": plain(self.covariance)}
        save_document(KIND, VERSION, vars(self) | tables | {"model": self.model.settings()}, path)


def read_fit(path: FilePath, model_class: type[Specification]) -> Fit:
    saved = load_document(KIND, VERSION, path)
    try:
        parameters, covariance = (
            pd.DataFrame(**saved[name]).astype(float).rename_axis("name") for name in ("parameters", "covariance")
        )
        tables = {
            "parameters": parameters.astype({"fixed": bool}),
            "covariance": covariance.rename_axis(columns="name"),
        }
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
    return build(Fit, saved | tables | {"model": build(model_class, saved.get("model"), "the model")}, str(path))
