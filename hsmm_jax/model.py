"""The general hidden semi-Markov model, with named states, on pandas tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, get_args

import numpy as np
import pandas as pd

from hsmm_jax import tables
from hsmm_jax.components.joint import Bins, require_binnable, seen_cells
from hsmm_jax.components.sojourns import Absorbing
from hsmm_jax.decoding import Decoder
from hsmm_jax.imputation import imputed_columns
from hsmm_jax.inference.fit import Method, Search, fit_model
from hsmm_jax.inference.objective import Choices, Names, SojournRule
from hsmm_jax.inference.priors import Weights
from hsmm_jax.inference.results import Fit
from hsmm_jax.inference.starts import Variables, alike_states, overall_missingness
from hsmm_jax.logs import LONGEST_LOG, Logs, Reading, no_logs, read_logs, read_panel
from hsmm_jax.simulate import simulate_logs
from hsmm_jax.specification import MOST_STATES, Specification
from hsmm_jax.tables import ExpectedCounts, PathKind
from latent_core.documents import as_count, as_names, as_plain, as_seed
from latent_core.errors import InputError, require_one_of
from latent_core.panel import Table, as_frame

if TYPE_CHECKING:
    from hsmm_jax.bayes import Posterior
    from hsmm_jax.functional import BoundHSMM
    from latent_core.bayes.priors import Priors

MOST_ROWS = 500_000_000  # of a table that is simulated, drawn or forecast


@dataclass(frozen=True, kw_only=True, repr=False)
class HSMM(Specification):
    """A hidden semi-Markov model; `Specification` describes the arguments.

    The methods take `logs`, a DataFrame or a file with a row per subject and time and a column per
    variable, and the options of `Reading`: `subject`, `time`, `labels`, `trust`, `label_rule`, `exclude`.
    If no path can explain some subject's log they raise `SubjectsFailedError`, which holds the rest.
    """

    def __repr__(self) -> str:
        personal = f"; {len(self.personal):,} personal models" if self.personal else ""
        return f"HSMM(states: {', '.join(self.states)}; variables: {', '.join(self.emissions)}{personal})"

    def fit(
        self,
        logs: Table,
        *,
        free: Names = "*",
        fixed: Names = (),
        prior: Weights | None = None,
        sojourn_rule: SojournRule = "pseudo-counts",
        method: Method | None = None,
        optimiser: Any = None,
        batch_size: int | None = None,
        starts: int = 1,
        max_iterations: int = 1000,
        tolerance: float = 1e-4,
        seed: int = 0,
        progress: bool | None = None,
        **reading: Unpack[Reading],
    ) -> Fit:
        """One model for all subjects, starting from this one. Probabilities of 0 and 1 stay as they are.

        `free` and `fixed` name `parameters`, whole or by their beginning, with `*` for any text.
        `prior` pulls them towards this model with the weight of so many observations: one number,
        or a number by name. The method is EM, unless it is "gradient" or you give an optax
        `optimiser` or a `batch_size` of subjects. Starts after the first come from clusters of days.
        """
        search = Search(method, optimiser, batch_size, starts, max_iterations, tolerance, seed, progress)
        return fit_model(self, self.read(logs, **reading), Choices(free, fixed, prior, sojourn_rule), search)

    def personalise(
        self,
        logs: Table,
        *,
        free: Names = "*",
        fixed: Names = (),
        prior: Weights = 10.0,
        method: Method | None = None,
        optimiser: Any = None,
        max_iterations: int = 1000,
        tolerance: float = 1e-3,
        progress: bool | None = None,
        **reading: Unpack[Reading],
    ) -> Fit:
        """A model for each subject, shrunk towards this one by the `prior`. The other options are as for `fit`.

        The result's `model` uses each subject's own parameters, and this model's for anyone else.
        """
        search = Search(method, optimiser, max_iterations=max_iterations, tolerance=tolerance, progress=progress)
        weights = {"*": 10.0, **prior} if isinstance(prior, dict) else prior
        return fit_model(self, self.read(logs, **reading), Choices(free, fixed, weights, personal=True), search)

    def sample(
        self,
        logs: Table,
        *,
        free: Names = "*",
        fixed: Names = (),
        priors: "Priors | None" = None,
        method: Literal["nuts", "normal"] = "nuts",
        chains: int = 4,
        warmup: int = 200,
        draws: int | None = None,
        seed: int = 0,
        progress: bool | None = None,
        **reading: Unpack[Reading],
    ) -> "Posterior":
        """The posterior of the parameters, explored from this model, which should be a fitted one.

        `priors` replace the defaults by name. By default each chain runs until the draws are enough. "normal" is
        a quick approximation for large cohorts.
        """
        from hsmm_jax.bayes import sample_model
        from latent_core.bayes.sampling import Sampling

        options = Sampling(method=method, chains=chains, warmup=warmup, draws=draws, seed=seed, progress=progress)
        return sample_model(self, self.read(logs, **reading), Choices(free, fixed), priors, options)

    def bind(
        self,
        logs: Table,
        *,
        free: Names = "*",
        fixed: Names = (),
        priors: "Priors | None" = None,
        inputs: Names = (),
        precision: Literal["float64", "float32"] = "float64",
        **reading: Unpack[Reading],
    ) -> "BoundHSMM":
        """Pure functions of the parameters, for your own JAX or NumPyro code. `inputs` name more columns."""
        from hsmm_jax.bayes import bind_model

        return bind_model(self, self.read(logs, **reading), Choices(free, fixed), priors, as_names(inputs), precision)

    def with_joint_table(self, logs: Table, *, bins: Bins = 5, **reading: Unpack[Reading]) -> Self:
        """This model with a table of the combinations in `logs`, through which `fit` learns dependence within states.

        `bins` is a number, or by variable a number or a list of edges. A model without missingness
        gets one that is the same in all states. From then on, fits leave emissions and missingness alone.
        """
        require_binnable(self.emissions)
        model = replace(self, joint=None, personal={})
        seen = model.read(logs, **reading)
        columns = {name: seen.columns[name][~seen.excluded] for name in seen.variables}
        model = replace(model, missingness=self.missingness or overall_missingness(columns))
        if len(columns) < len(self.emissions):
            raise InputError(f"a joint table needs a column for every variable: {', '.join(self.emissions)}")
        table = seen_cells(self.emissions, columns, bins, len(self.states))
        chances = model.independent_chances(table, model.terms()).T.tolist()
        return replace(model, joint=replace(table, probs=dict(zip(self.states, chances, strict=True))))

    def score(self, logs: Table, *, best_path: bool = False, **reading: Unpack[Reading]) -> pd.DataFrame:
        """Each subject's `loglik` and, with `best_path`, the likeliest path's `best_path_logprob`."""
        return tables.scores(self._decoder(logs, reading), best_path)

    def label(
        self,
        logs: Table,
        *,
        path: PathKind = "most-correct",
        all_probabilities: bool = False,
        **reading: Unpack[Reading],
    ) -> pd.DataFrame:
        """A `state` for each day, and its `probability`; `all_probabilities` adds `p_<state>` for every state.

        The states form the possible path with the most expected correct days, or the likeliest path
        if `path` is "viterbi".
        """
        require_one_of("path", path, get_args(PathKind))
        return tables.labels(self._decoder(logs, reading), path, all_probabilities)

    def state_probabilities(self, logs: Table, *, filtered: bool = False, **reading: Unpack[Reading]) -> pd.DataFrame:
        """A column per state: its probability given the subject's whole log or, if `filtered`, the log so far."""
        decoder = self._decoder(logs, reading)
        loglik, probabilities = tables.filtered(decoder)[:2] if filtered else tables.smoothed(decoder)
        return tables.by_day(decoder, loglik, probabilities, self.states)

    def expected_counts(self, logs: Table, **reading: Unpack[Reading]) -> ExpectedCounts:
        """How often each first state, transition and sojourn length is expected to have occurred."""
        return tables.counts(self._decoder(logs, reading))

    def sample_paths(self, logs: Table, draws: int = 20, *, seed: int = 0, **reading: Unpack[Reading]) -> pd.DataFrame:
        """Whole paths drawn from their posterior: a `state` for each subject, `draw` and day."""
        decoder = self._decoder(logs, reading)
        count = as_count(draws, "draws", 1, MOST_ROWS // len(decoder.values))
        return tables.sampled_paths(decoder, count, as_seed(seed))

    def forecast(self, logs: Table | None, days: int = 30, **reading: Unpack[Reading]) -> pd.DataFrame:
        """Each state's probability on the `days` after a subject's last row or, without logs, on the first days."""
        decoder = self._decoder(logs, reading, looks_ahead=True)
        return tables.forecast(decoder, _horizon(days, decoder))

    def time_to(
        self, logs: Table | None, state: Names, days: int = 100, *, avoiding: Names = (), **reading: Unpack[Reading]
    ) -> pd.DataFrame:
        """The `probability` that the next sojourn in `state`, or any of several, begins on each of the coming `days`.

        `cumulative` is its running total. A path that first enters one of `avoiding` counts as `diverted` instead.
        """
        chosen = [as_names(state), as_names(avoiding)]
        for name in (*chosen[0], *chosen[1]):
            require_one_of("state", name, self.states)
        ends = np.array([np.isin(self.states, names) for names in chosen])
        if ends.all(0).any() or not ends[0].any():
            raise InputError("name at least one state to reach, and do not also avoid it")
        decoder = self._decoder(logs, reading, looks_ahead=True)
        return tables.first_passage(decoder, ends, _horizon(days, decoder))

    def impute(self, logs: Table, **reading: Unpack[Reading]) -> pd.DataFrame:
        """Every day's values, as the model sees them, with the gaps filled and marked in `<variable>_imputed`.

        A gap gets its likeliest level, with `<variable>_probability`, or its mean, with `<variable>_sd`.
        """
        decoder = self._decoder(logs, reading)
        loglik, probabilities = tables.smoothed(decoder)
        columns = imputed_columns(self, decoder, np.nan_to_num(probabilities))
        return tables.by_day(decoder, loglik, columns, columns.columns)

    def surprise(self, logs: Table, **reading: Unpack[Reading]) -> pd.DataFrame:
        """Minus the log-likelihood of each day's log, given the days before. Outliers have the highest."""
        decoder = self._decoder(logs, reading)
        loglik, _, predictive = tables.filtered(decoder)
        return tables.by_day(decoder, loglik, -predictive, ["surprise"])

    def simulate(
        self, subjects: int, days: int | Sequence[int], *, covariates: Table | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """Logs with columns `user`, `day`, the variables and `true_state`. `days` may differ by subject.

        `covariates` has a row for each subject, or for each of their days, in order.
        """
        count = as_count(subjects, "subjects", 1, MOST_ROWS)
        lengths = np.array([as_count(length, "days", 1, LONGEST_LOG) for length in np.atleast_1d(days).tolist()])
        if len(lengths) not in (1, count):
            raise InputError(f"days must be one number, or one for each of the {count} subjects")
        as_count(int(lengths.mean() * count), "the number of rows", 1, MOST_ROWS)
        return simulate_logs(self, np.broadcast_to(lengths, count), covariates, as_seed(seed))

    def describe_sojourns(self) -> pd.DataFrame:
        """Each state's law. `lost_mass` is the share of its family's law that `max` cuts off."""
        rows = {}
        for state, law in self.sojourns.items():
            pmf = np.exp(law.log_pmf())
            lengths = np.arange(1, len(pmf) + 1)
            mean = pmf @ lengths
            rows[state] = [law.family, mean, np.sqrt(pmf @ (lengths - mean) ** 2), *law.span(), law.lost_mass()]
            if isinstance(law, Absorbing):
                rows[state][1:5] = np.inf, np.nan, np.inf, np.inf
        columns = ["family", "mean", "sd", "min", "max", "lost_mass"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("state")

    def read(self, logs: Table, **reading: Unpack[Reading]) -> Logs:
        """The checked and prepared values, as the model sees them."""
        return read_logs(self, logs, **reading)

    def _decoder(self, logs: Table | None, reading: Reading, *, looks_ahead: bool = False) -> Decoder:
        return Decoder(self, no_logs(self) if logs is None and looks_ahead else self.read(logs, **reading))


def discover(
    logs: Table, states: int | Sequence[str], *, variables: Variables | None = None, starts: int = 8, **options: Any
) -> Fit:
    """Fit a model from the data and a number of states, or their names, alone. `options` go to `HSMM.fit`.

    `variables` lists the columns to use, by default all, or maps each to its family's name.
    """
    if isinstance(states := as_plain(states), list | tuple):
        as_count(len(set(names := list(states))), "the number of distinct states", max(len(states), 2), MOST_STATES)
    else:
        names = [f"s{index + 1}" for index in range(as_count(states, "states", 2, MOST_STATES))]
    frame, where = as_frame(logs), {"subject": options.get("subject", "user"), "time": options.get("time")}
    model = HSMM(**alike_states(read_panel(frame, **where), names, variables))
    seen = model.read(frame, **where, exclude=options.get("exclude"))
    columns = {name: seen.columns[name][~seen.excluded] for name in seen.variables}
    if np.isnan(list(columns.values())).any():
        model = replace(model, missingness=overall_missingness(columns))
    # The model itself is the first start. Its states are alike, and only labels can tell them apart.
    return model.fit(frame, starts=as_count(starts, "starts", 1, 10**6) + 1, **options)


def _horizon(days: int, decoder: Decoder) -> int:
    return as_count(days, "days", 1, min(LONGEST_LOG, MOST_ROWS // len(decoder.logs.lengths)))
