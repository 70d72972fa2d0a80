"""The recursions, on arrays: usable under `jax.jit`, `jax.grad` and `jax.vmap`, with x64 on.

Arrays are [row, ..., subject]. `build_system` makes a `System` from parameters and a design.
"""

from mrss_jax.kernels.filtering import filter_states
from mrss_jax.kernels.importance import SampledLikelihood, sample_states, sampled_likelihood
from mrss_jax.kernels.laplace import Posterior, laplace_likelihood, laplace_posterior
from mrss_jax.kernels.outcomes import Outcomes
from mrss_jax.kernels.system import Design, Parameters, System, build_system

__all__ = [
    "Design",
    "Outcomes",
    "Parameters",
    "Posterior",
    "SampledLikelihood",
    "System",
    "build_system",
    "filter_states",
    "laplace_likelihood",
    "laplace_posterior",
    "sample_states",
    "sampled_likelihood",
]
