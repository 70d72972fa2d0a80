"""The mixed-response state-space model, on pandas tables."""

import tomllib
from collections.abc import Mapping
from typing import get_args

import pandas as pd

from latent_core.documents import as_count, as_seed, build
from latent_core.errors import InputError, naming, require_one_of
from latent_core.files import FilePath, read_text
from latent_core.panel import Table
from mrss_jax.components.specification import Specification
from mrss_jax.inference.fit import Method, estimate
from mrss_jax.likelihood import Likelihood
from mrss_jax.results import Fit, read_fit
from mrss_jax.simulate import simulate_study
from mrss_jax.study import Levels, Study

MOST_DRAWS = 100_000


class MRSS(Specification):
    """Hidden states that follow a linear autoregression, seen through outcomes of mixed families.

    `outcomes` gives each outcome's `family` and `formula`. A term that names one of the `states` is a
    loading, `a:treatment` is a loading multiplied by column `a`, and any other term is a covariate.
    `fixed` holds parameters at given values; fix one loading of each state to set its scale.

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
        draws: int = 1000,
        seed: int = 0,
        max_iterations: int = 1000,
    ) -> Fit:
        """Maximum likelihood, from starting values found in the data, or from those in `start`.

        "sampled" corrects the Laplace approximation by importance sampling, with `draws` per subject.
        """
        method = self._method(likelihood, draws, seed)
        study, limit = Study(self, data), as_count(max_iterations, "max_iterations", 0, 10**9)
        estimates = estimate(study, method, {} if start is None else start, draws, seed, limit)
        return Fit.of(study, estimates, "exact" if self._is_gaussian else method)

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
        self._method(likelihood, draws, seed)
        study = Study(self, data, levels)
        function, values = Likelihood(study), study.parameters.values(parameters)
        result = (
            function.laplace(values)
            if likelihood == "laplace"
            else function.sampled(values, draws, seed, with_scores=False)
        )
        function.require_finite(result.loglik, "at these parameters")
        table = pd.DataFrame({self.subject: study.panel.subjects, "loglik": result.loglik})
        return (
            table if likelihood == "laplace" else table.assign(error=result.error, effective_size=result.effective_size)
        )

    def simulate(
        self, design: Table, parameters: Mapping[str, float], *, seed: int = 0, levels: Levels | None = None
    ) -> pd.DataFrame:
        """Outcomes, and each state as `true_<state>`, for the subjects, times and covariates of `design`."""
        return simulate_study(self, design, parameters, levels, as_seed(seed))

    @property
    def _is_gaussian(self) -> bool:
        return all(outcome.family.is_gaussian for outcome in self.parsed)

    def _method(self, likelihood: Method, draws: int, seed: int) -> Method:
        """Check the options before any work is done. With only Gaussian outcomes, Laplace is exact."""
        require_one_of("likelihood", likelihood, get_args(Method))
        as_seed(seed)
        if as_count(draws, "draws", 4, MOST_DRAWS) % 2:
            raise InputError(f"draws come in antithetic pairs, so they must be an even number, not {draws}")
        return "laplace" if self._is_gaussian else likelihood


def load_fit(path: FilePath) -> Fit:
    """Open what `Fit.save` wrote."""
    return read_fit(path, MRSS)
