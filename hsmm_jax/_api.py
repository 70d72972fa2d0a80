from hsmm_jax import kernels, reproductive
from hsmm_jax.components import sojourns
from hsmm_jax.components.emissions import Categorical, Normal
from hsmm_jax.components.missingness import Missingness
from hsmm_jax.model import HSMM
from hsmm_jax.results import ExpectedCounts
from hsmm_jax.saving import load_model, save_model
from latent_core.errors import InputError, NumericalError, SubjectsFailedError
from latent_core.files import read_table, write_table

__all__ = [
    "HSMM",
    "Categorical",
    "ExpectedCounts",
    "InputError",
    "Missingness",
    "Normal",
    "NumericalError",
    "SubjectsFailedError",
    "kernels",
    "load_model",
    "read_table",
    "reproductive",
    "save_model",
    "sojourns",
    "write_table",
]
