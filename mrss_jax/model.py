"""The mixed-response state-space model, on pandas tables."""

import itertools
import tomllib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from latent_core.documents import as_mapping, as_names, as_plain, as_seed, build
from latent_core.errors import InputError, naming
from latent_core.files import FilePath, read_text
from latent_core.panel import Table, as_frame
from mrss_jax.batched import Batched
from mrss_jax.comparison import compare
from mrss_jax.components.resizing import resized_settings
from mrss_jax.components.specification import Specification
from mrss_jax.inference.options import Method, Options
from mrss_jax.likelihood import Likelihood
from mrss_jax.results import Fit
from mrss_jax.sampling import ROUND, Sampler, rounds_for
from mrss_jax.saving import saved_fields
from mrss_jax.simulate import simulate_design
from mrss_jax.study import Levels, Study

if TYPE_CHECKING:
    from latent_core.bayes.priors import Priors
    from mrss_jax.functional import BoundMRSS


class MRSS(Specification):
    """Hidden states that follow a linear autoregression, seen through outcomes of mixed families.

    `outcomes` gives each outcome's `family` and `formula`. A term that names one of the `states` is a
    loading, `a:treatment` is a loading multiplied by column `a`, and any other term is a covariate.
    `fixed` holds parameters at given values. docs/mrss.md has the other settings.

    The methods take `data`, a DataFrame or a file with the columns `subject` and `time` and those
    that the formulas name. Outcomes may have empty cells, and times may have gaps. Where a table may lack
    some of a fit's categories, pass that fit's `levels`.
    """

    @classmethod
    def from_toml(cls, path: FilePath) -> "MRSS":
        """Read a model file, which has the constructor's words."""
        text = read_text(path)
        with naming(str(path)):
            try:
                return build(cls, tomllib.loads(text), "the model")
            except tomllib.TOMLDecodeError as error:
                raise InputError(f"not valid TOML: {error}") from None

    def fit(
        self,
        data: Table,
        *,
        likelihood: Method = "sampled",
        start: Mapping[str, float] | None = None,
        starts: int = 1,
        optimiser: Any = "lbfgs",
        batch_size: int | None = None,
        draws: int | None = None,
        seed: int = 0,
        max_iterations: int = 1000,
        progress: bool | None = None,
    ) -> Fit:
        """Maximum likelihood, from values found in the data or given in `start`, and from further random `starts`.

        The Laplace approximation is maximised by "lbfgs", "blocks", "em", "adam" or any optax `optimiser`; the last two
        can take minibatches of subjects. "sampled" then corrects it by importance sampling, by default with as many
        `draws` per subject as make the Monte Carlo error negligible.
        """
        options = Options(
            likelihood=likelihood,
            start=start,
            starts=starts,
            optimiser=optimiser,
            batch_size=batch_size,
            draws=draws,
            seed=seed,
            max_iterations=max_iterations,
            progress=progress,
        )
        return Fit.to(Study(self, data), options)

    def with_states(self, **counts: int) -> "MRSS":
        """With so many states of each named kind: `health=2` adds `health_2`, and `treatment=0` removes that state."""
        return MRSS(**resized_settings(self, counts))

    def over_states(self, counts: Mapping[str, Sequence[int]]) -> "dict[str, MRSS]":
        """`with_states` for every combination of the counts, by a name that gives them."""
        counts = as_mapping(counts, "counts")
        grid = (dict(zip(counts, own, strict=True)) for own in itertools.product(*map(as_names, counts.values())))
        models = [(own, self.with_states(**own)) for own in grid]
        return {", ".join(f"{state}={count:g}" for state, count in own.items()): model for own, model in models}

    def compare_states(self, data: Table, counts: Mapping[str, Sequence[int]], **options: Any) -> pd.DataFrame:
        """AIC and BIC for the models of `over_states`, as the table of `compare`. The options are those of `fit`."""
        table = as_frame(data)
        return compare({name: model.fit(table, **options) for name, model in self.over_states(counts).items()})

    def log_likelihood(
        self,
        data: Table,
        parameters: Mapping[str, float],
        *,
        likelihood: Method = "sampled",
        draws: int = 1000,
        seed: int = 0,
        levels: Levels | None = None,
    ) -> pd.DataFrame:
        """Each subject's `loglik`; "sampled" adds its Monte Carlo `error` and the draws' `effective_size`."""
        options, study = Options(likelihood=likelihood, draws=draws, seed=seed), Study(self, data, levels)
        values, table = study.parameters.values(parameters), pd.DataFrame({self.subject: study.panel.subjects})
        if likelihood == "laplace":
            batched, found = (function := Likelihood(study)).batched, {"loglik": function(values).loglik}
        else:
            sampler = Sampler(batched := Batched(study), values, options.seed, with_scores=False, size=4 * ROUND)
            sampled = sampler(values, range(rounds_for(options.draws or 1, 4 * ROUND)))
            found = {name: np.asarray(getattr(sampled, name)) for name in ("loglik", "error", "effective_size")}
        batched.require_finite(found["loglik"], "at these parameters")
        return table.assign(**found)

    def bind(
        self,
        data: Table,
        parameters: Mapping[str, float] | None = None,
        *,
        priors: "Priors | None" = None,
        inputs: str | Sequence[str] = (),
        precision: Literal["float64", "float32"] = "float64",
        levels: Levels | None = None,
    ) -> "BoundMRSS":
        """Pure functions of the parameters, for your own JAX or NumPyro code. `inputs` name more columns.

        Those `parameters` that are not given start as in a fit, and the states' scales are pinned as there.
        """
        from mrss_jax.bayes import bind_study

        given = as_mapping(as_plain({} if parameters is None else parameters), "parameters")
        return bind_study(Study(self, data, levels), given, priors, as_names(inputs), precision)

    def simulate(
        self,
        design: Table,
        parameters: Mapping[str, float] | None = None,
        *,
        seed: int = 0,
        levels: Levels | None = None,
    ) -> pd.DataFrame:
        """Outcomes, and each state as `true_<state>`, for the subjects, times and covariates of `design`."""
        return simulate_design(self, design, {} if parameters is None else parameters, levels, as_seed(seed))


def load_fit(path: FilePath) -> Fit:
    """Open what `Fit.save` wrote."""
    fields = saved_fields(path)
    return build(Fit, fields | {"model": build(MRSS, fields.get("model"), "the model")}, str(path))
