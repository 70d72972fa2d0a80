"""The recursions, on arrays: usable under `jax.jit`, `jax.grad` and `jax.vmap`, with x64 on.

Every function takes a `Chain`, `log_emissions` of shape [day, state, subject], and each subject's
number of days. What lies beyond a subject's last day is ignored.
"""

from hsmm_jax.kernels.chain import Chain
from hsmm_jax.kernels.counting import Counts
from hsmm_jax.kernels.posterior import (
    expected_counts,
    filtered_probabilities,
    log_likelihood,
    sample_paths,
    state_probabilities,
)
from hsmm_jax.kernels.viterbi import BestPath, most_correct_path, viterbi

__all__ = [
    "BestPath",
    "Chain",
    "Counts",
    "expected_counts",
    "filtered_probabilities",
    "log_likelihood",
    "most_correct_path",
    "sample_paths",
    "state_probabilities",
    "viterbi",
]
