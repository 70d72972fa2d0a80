"""The recursions, on arrays: usable under `jax.jit`, `jax.grad` and `jax.vmap`, with x64 on.

Arrays are [row, ..., subject]. `build_system` makes a `System` from parameters and a design.
"""

from mrss_jax.kernels.approximation import Belief
from mrss_jax.kernels.correlation import with_correlated_errors
from mrss_jax.kernels.filtering import filter_states
from mrss_jax.kernels.importance import SampledLikelihood, sampled_likelihood
from mrss_jax.kernels.laplace import Posterior, laplace_likelihood, laplace_posterior
from mrss_jax.kernels.outcomes import Outcomes
from mrss_jax.kernels.paths import sample_states
from mrss_jax.kernels.propagation import Proposal, match_moments, smooth_states
from mrss_jax.kernels.system import Design, Parameters, System, build_system, with_diffuse_start, with_stationary_start

__all__ = [
    "Belief",
    "Design",
    "Outcomes",
    "Parameters",
    "Posterior",
    "Proposal",
    "SampledLikelihood",
    "System",
    "build_system",
    "filter_states",
    "laplace_likelihood",
    "laplace_posterior",
    "match_moments",
    "sample_states",
    "sampled_likelihood",
    "smooth_states",
    "with_correlated_errors",
    "with_diffuse_start",
    "with_stationary_start",
]
