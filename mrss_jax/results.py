"""A fitted model, and all that can be asked of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from latent_core.documents import as_count, as_mapping, as_names, as_plain, as_seed, as_share
from latent_core.errors import InputError, require_one_of
from latent_core.files import FilePath
from latent_core.panel import Panel, Table, as_frame
from mrss_jax.comparison import MOST_REPLICATES, compare
from mrss_jax.components.names import spelling
from mrss_jax.components.specification import Specification
from mrss_jax.draws import Draw, forecast_draws, joint_draws, normal_draws
from mrss_jax.effects import Scale, effect_table, treatment_column
from mrss_jax.inference.fit import estimate
from mrss_jax.inference.intervals import bootstrap_estimates, profile_ends, restart, wald_ends
from mrss_jax.inference.options import MOST_DRAWS, Options
from mrss_jax.prediction import forecast_table, residual_table, state_table, summary_of_draws
from mrss_jax.rows import as_panel, given_columns, is_constant, read_rows, with_future
from mrss_jax.saving import save_fit
from mrss_jax.simulate import Replicator, simulate_design
from mrss_jax.study import Levels, Study

if TYPE_CHECKING:
    from latent_core.bayes.priors import Priors
    from mrss_jax.bayes import Posterior

_MIXED = 100  # posterior draws whose states are mixed
Interval = Literal["wald", "robust", "profile", "bootstrap"]
Ahead = int | Table | None
"""So many steps after each subject's last row, or a table of future rows, which may be new subjects'."""


@dataclass(frozen=True, repr=False)
class Fit:
    """A fit holds no subject's data. Unless it `converged`, it has no standard errors, and `message` says why."""

    model: Specification  # with the `pinned` parameters among the fixed
    levels: Levels
    parameters: pd.DataFrame  # by name: estimate, se, a 95% interval from lower to upper, robust_se and fixed
    covariance: pd.DataFrame  # of the free parameters
    robust_covariance: pd.DataFrame
    likelihood: str  # "exact", "laplace" or "sampled"
    loglik: float
    converged: bool
    message: str
    iterations: int
    start_logliks: list[float]
    pinned: list[str]
    notes: list[str]
    n_subjects: int
    n_observations: int
    fingerprints: list[str]  # of the data
    constants: list[str]  # the covariates that never changed within a subject, and so can be carried forward
    seed: int
    draws: int | None
    monte_carlo_error: float | None
    monte_carlo_share: float | None
    smallest_effective_size: float | None
    pareto_k: list[float] | None  # of the subjects' importance weights: the median and the largest
    samples: pd.DataFrame | None = None  # of the posterior. States, forecasts and effects then average over them.

    @classmethod
    def to(cls, study: Study, options: Options) -> "Fit":
        study, estimates = estimate(study, options)
        table, facts = study.parameters, dict(vars(estimates))
        names, values = pd.Index(table.names, dtype=str, name="name"), facts.pop("values")
        se, robust_se = np.full((2, len(names)), np.nan)
        se[table.free], robust_se[table.free] = np.sqrt(
            [np.diag(estimates.covariance), np.diag(estimates.robust_covariance)]
        )
        lower, upper = wald_ends(values, se, table.is_variance, ndtri(0.975))
        columns = {"estimate": values, "se": se, "lower": lower, "upper": upper, "robust_se": robust_se}
        for name in "covariance", "robust_covariance":
            facts[name] = pd.DataFrame(facts[name], names[table.free], names[table.free])
        return cls(
            study.model,
            study.levels,
            pd.DataFrame(columns | {"fixed": ~table.free}, names),
            likelihood="exact" if study.model.is_gaussian else options.likelihood,
            n_subjects=len(study.panel.subjects),
            n_observations=int((~np.isnan(study.values)).sum()),
            fingerprints=study.fingerprints(),
            constants=[
                name for name in given_columns(study.model) if is_constant(study.panel, study.panel.column(name))
            ],
            seed=options.seed,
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
        """With the number of observed values as the sample size, as in lme4 and statsmodels."""
        return float(np.log(max(self.n_observations, 1))) * self.n_parameters - 2 * self.loglik

    def facts(self) -> dict[str, Any]:
        """Everything but the model and the tables."""
        derived = {"loglik": self.loglik, "aic": self.aic, "bic": self.bic, "n_parameters": self.n_parameters}
        return derived | {
            name: own
            for name, own in vars(self).items()
            if name != "samples" and not isinstance(own, pd.DataFrame | Specification | dict)
        }

    def summary(self) -> str:
        shown = self.parameters.drop(columns="fixed").map(lambda value: "" if np.isnan(value) else f"{value:#.4g}")
        shown.loc[self.parameters["fixed"], "se"] = "fixed"
        shown.loc[self.pinned, "se"] = "pinned"
        lines = [
            f"Mixed-response state-space model: {self.n_subjects:,} subjects, {self.n_observations:,} observed values",
            f"Log-likelihood {self.loglik:.3f} ({self.likelihood}), AIC {self.aic:.2f}, BIC {self.bic:.2f}, "
            f"{self.n_parameters} free parameters",
            f"After {self.iterations} iterations: {'' if self.converged else 'NOT CONVERGED: '}{self.message}",
        ]
        if self.draws:
            error = f"{self.monte_carlo_error:.2g} in the log-likelihood"
            share = (
                f" and {self.monte_carlo_share:.2g} standard errors in an estimate" if self.monte_carlo_share else ""
            )
            lines.append(f"With {self.draws:,} draws, the Monte Carlo error is {error}{share}.")
        if self.pareto_k:
            shapes = "a median Pareto k of {:.2f} (at most {:.2f})".format(*self.pareto_k)
            lines.append(
                f"The subjects' weights have {shapes}, and are worth at least {self.smallest_effective_size:.0f} draws."
            )
        if self.samples is not None:
            lines.append(f"States, forecasts and effects average over {len(self.samples):,} posterior draws.")
        if len(heights := np.array(self.start_logliks)) > 1:
            lines.append(f"{(heights > heights.max() - 0.01).sum()} of {len(heights)} starts reached this peak.")
        headers = {"lower": "2.5%", "upper": "97.5%", "robust_se": "robust se"}
        return "\n".join(
            [*lines, *self.notes, "", shown.rename(columns=headers).to_string(index_names=False, col_space=10)]
        )

    def __repr__(self) -> str:
        return self.summary()

    def save(self, path: FilePath) -> None:
        save_fit(vars(self), path)

    def intervals(
        self,
        data: Table,
        method: Interval = "profile",
        *,
        parameters: str | Sequence[str] | None = None,
        level: float = 0.95,
        replicates: int = 199,
        seed: int = 0,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """By name: the `estimate`, and an interval from `lower` to `upper`, for these or for all free parameters."""
        require_one_of("method", method, get_args(Interval))
        self._require_converged("intervals")
        study, level = self.own_study(data), as_share(level, "level")
        table, values, tail = study.parameters, self.values(study), (1 + level) / 2
        chosen = [
            index for name in as_names(parameters) or self.covariance.index for index in table.free_positions(name)
        ]
        found = self.parameters.iloc[chosen]
        extra: dict[str, Any] = {}
        if method == "profile":
            options = replace(self._options(progress), draws=self.draws)
            ends = list(
                profile_ends(study, values, self.covariance.to_numpy(), chosen, level, options).reshape(-1, 2).T
            )
        elif method == "bootstrap":
            count = as_count(replicates, "replicates", 2, MOST_REPLICATES)
            drawn, converged = bootstrap_estimates(study, values, count, replace(self._options(progress), seed=seed))
            ends = list(np.quantile(drawn[:, chosen], [1 - tail, tail], 0, method="weibull"))
            extra = {"se": drawn[:, chosen].std(0, ddof=1), "replicates": count, "converged": converged}
        else:
            extra = {"se": found["se" if method == "wald" else "robust_se"].to_numpy()}
            reach = ndtri(tail) if method == "wald" else stdtrit(self.n_subjects - 1, tail)
            ends = wald_ends(values[chosen], extra["se"], table.is_variance[chosen], reach)
        return found[["estimate"]].assign(lower=ends[0], upper=ends[1], **extra)

    def test(
        self, data: Table, null: Mapping[str, float], *, progress: bool | None = None, **options: Any
    ) -> pd.Series:
        """The likelihood-ratio test that these parameters have these values. The options are those of `compare`."""
        table, null = as_frame(data), as_mapping(as_plain(null), "the null hypothesis")
        study = self.own_study(table)
        if not [index for name in null for index in study.parameters.free_positions(name)]:
            raise InputError("the null hypothesis must give some parameter a value")
        held = study.holding(null)
        free = {
            spelling(name) for name, is_free in zip(held.parameters.names, held.parameters.free, strict=True) if is_free
        }
        # Covariances start at 0, which suits any variance that the null may set.
        start = {
            name: value
            for name, value in restart(study, self.values(study)).items()
            if spelling(name) in free and not held.parameters.is_covariance(name)
        }
        fits = {"null": Fit.to(held, replace(self._options(progress), start=start)), "fit": self}
        return (
            compare(fits, table, progress=progress, **options)
            .iloc[1][["statistic", "df", "p_value", "test"]]
            .rename(None)
        )

    def states(self, data: Table, *, filtered: bool = False, level: float = 0.95) -> pd.DataFrame:
        """For each row, each state's posterior mean, `_sd`, `_lower` and `_upper`, at the estimates.

        They are given all of the subject's rows or, if `filtered`, the rows so far.
        """
        study, _ = self._study(data)
        return state_table(study, self._versions(study), filtered, as_share(level, "level"))

    def forecast(
        self, data: Table, ahead: Ahead = None, *, one_step: bool = False, level: float = 0.95, seed: int = 0
    ) -> pd.DataFrame:
        """For each row `ahead` and each outcome, its predictive law and its signal's, at the estimates.

        Without `ahead` the rows are those of `data`, given all of the subject's values or, if `one_step`, earlier ones.
        """
        study, rows = self._study(data, ahead)
        if self.samples is not None and ahead is not None and not one_step:
            drawn = forecast_draws(study, rows, self._joint_draws(study, len(self.samples), seed), seed)
            return summary_of_draws(study, rows, drawn, as_share(level, "level"))
        return forecast_table(study, self._versions(study), rows, one_step, as_share(level, "level"), as_seed(seed))

    def forecast_draws(self, data: Table, ahead: Ahead, *, draws: int = 1000, seed: int = 0) -> pd.DataFrame:
        """Whole future paths of the outcomes, signals and states. Each `draw` has its own parameters."""
        study, rows = self._study(data, ahead)
        return forecast_draws(
            study, rows, self._joint_draws(study, as_count(draws, "draws", 1, MOST_DRAWS), seed), seed
        )

    def effects(
        self,
        data: Table,
        treatment: str | None = None,
        *,
        by: str | Sequence[str] | None = None,
        ahead: Ahead = None,
        scale: Scale = "response",
        level: float = 0.95,
        draws: int = 1000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The `effect` on each outcome of the column `treatment` being 1 and not 0, with an interval.

        It is averaged over the rows that share the columns `by`: by default the subject and time, and with `[]` all.
        The rows are those of `data`, or those `ahead`.
        """
        require_one_of("scale", scale, get_args(Scale))
        treatment = treatment_column(self.model, treatment)
        study, rows = self._study(data, ahead, optional=[treatment])
        count, groups = (
            as_count(draws, "draws", 20, MOST_DRAWS),
            [self.model.subject, self.model.time] if by is None else by,
        )
        drawn = self._joint_draws(study, count, seed)
        return effect_table(study, rows, drawn, treatment, as_names(groups), scale, as_share(level, "level"))

    def residuals(self, data: Table, *, seed: int = 0) -> pd.DataFrame:
        """For each value, its one-step `signal` and its quantile `residual`: standard normal if the model is right."""
        study, _ = self._study(data)
        return residual_table(study, self._centre(study), as_seed(seed))

    def simulate(self, data: Table, *, seed: int = 0) -> pd.DataFrame:
        """New outcomes and states at the estimates, for the rows of `data`, whose empty outcomes stay empty."""
        panel = as_panel(self.model, data)
        if not any(map(panel.has, self.model.outcomes)):
            return simulate_design(self.model, panel, self.parameters["estimate"], self.levels, as_seed(seed))
        study, _ = self._study(panel)
        return Replicator(study, self._centre(study)).table(as_seed(seed))

    def sample(
        self,
        data: Table,
        *,
        priors: "Priors | None" = None,
        method: Literal["nuts", "normal"] = "nuts",
        chains: int = 4,
        warmup: int = 200,
        draws: int | None = None,
        seed: int = 0,
        progress: bool | None = None,
    ) -> "Posterior":
        """The posterior of the free parameters, explored from this fit.

        `priors` replace the defaults by name. By default each chain runs until the draws are enough. "normal" is
        a quick approximation for large cohorts.
        """
        from latent_core.bayes.sampling import Sampling
        from mrss_jax.bayes import sample_fit

        options = Sampling(method=method, chains=chains, warmup=warmup, draws=draws, seed=seed, progress=progress)
        return sample_fit(self, self.own_study(data), priors, options)

    def own_study(self, data: Table) -> Study:
        """On the data that it was fitted to."""
        study, _ = self._study(data)
        if study.fingerprints() != self.fingerprints:
            raise InputError("this needs the data that the model was fitted to, and these differ from them")
        return study

    def values(self, study: Study) -> np.ndarray:
        return study.parameters.values(self.parameters["estimate"])

    def _study(
        self, data: Table | Panel, ahead: Ahead = None, optional: Sequence[str] = ()
    ) -> tuple[Study, np.ndarray]:
        """And the rows that are asked about."""
        panel = read_rows(self.model, data)
        panel, asked = (
            (panel, np.ones(len(panel), bool))
            if ahead is None
            else with_future(self.model, panel, ahead, self.constants, optional)
        )
        return Study(self.model, panel, self.levels), np.flatnonzero(asked)

    def _centre(self, study: Study) -> np.ndarray:
        return self.values(study) if self.samples is None else study.parameters.values(self.samples.mean())

    def _versions(self, study: Study) -> list[np.ndarray]:
        return (
            [self.values(study)]
            if self.samples is None
            else list(islice(self._parameter_draws(study, 0), min(_MIXED, len(self.samples))))
        )

    def _joint_draws(self, study: Study, count: int, seed: int) -> Iterator[Draw]:
        return joint_draws(
            study, self._centre(study), self._parameter_draws(study, as_seed(seed)), count, as_seed(seed)
        )

    def _parameter_draws(self, study: Study, seed: int) -> Iterator[np.ndarray]:
        values, rng = self.values(study), np.random.default_rng(seed)
        if self.samples is None:
            self._require_converged("draws and effects")
            return normal_draws(study.parameters, values, self.covariance.to_numpy(), rng)
        every = np.tile(values, (len(self.samples), 1))
        every[:, study.parameters.free] = self.samples[self.covariance.index]
        return cycle(rng.permutation(every))

    def _options(self, progress: bool | None) -> Options:
        return Options(
            likelihood="sampled" if self.likelihood == "sampled" else "laplace", seed=self.seed, progress=progress
        )

    def _require_converged(self, what: str) -> None:
        if not self.converged:
            raise InputError(f"{what} need a fit that converged, but {self.message}")
