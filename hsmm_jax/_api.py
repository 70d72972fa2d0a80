from hsmm_jax import kernels, reproductive
from hsmm_jax.components import sojourns
from hsmm_jax.components.emissions import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
)
from hsmm_jax.components.missingness import Missingness
from hsmm_jax.components.multivariate import MultivariateNormal
from hsmm_jax.components.plugin import Distribution
from hsmm_jax.inference.results import Fit
from hsmm_jax.model import HSMM, discover
from hsmm_jax.paths import Accuracy, accuracy, sojourn_table
from hsmm_jax.saving import load_model, save_model
from hsmm_jax.tables import ExpectedCounts
from latent_core.errors import InputError, NumericalError, SubjectsFailedError
from latent_core.files import read_table, write_table

__all__ = [
    "HSMM",
    "Accuracy",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Distribution",
    "ExpectedCounts",
    "Fit",
    "InputError",
    "Missingness",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "NumericalError",
    "Poisson",
    "StudentT",
    "SubjectsFailedError",
    "accuracy",
    "discover",
    "kernels",
    "load_model",
    "read_table",
    "reproductive",
    "save_model",
    "sojourn_table",
    "sojourns",
    "write_table",
]
