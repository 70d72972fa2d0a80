from latent_core.errors import InputError, NumericalError
from latent_core.files import read_table, write_table
from mrss_jax import examples, kernels
from mrss_jax.comparison import compare
from mrss_jax.model import MRSS, load_fit
from mrss_jax.results import Fit

__all__ = [
    "MRSS",
    "Fit",
    "InputError",
    "NumericalError",
    "compare",
    "examples",
    "kernels",
    "load_fit",
    "read_table",
    "write_table",
]
