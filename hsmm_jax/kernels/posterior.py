"""Likelihoods, state probabilities and counts: fast where that is certain to be right, and exact otherwise."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from hsmm_jax.kernels.blocks import largest_under_vmap
from hsmm_jax.kernels.chain import Chain, checked
from hsmm_jax.kernels.counting import Counts
from hsmm_jax.kernels.filtering import Filtered, filter_days
from hsmm_jax.kernels.sampling import draw_paths
from hsmm_jax.kernels.semirings import LOGARITHMIC, QUICK, SCALED
from hsmm_jax.kernels.smoothing import Smoothed, smooth


def log_likelihood(chain: Chain, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> Array:
    """Each subject's log-likelihood: -inf if their days are impossible under the chain."""
    return _log_likelihood(*checked(chain, log_emissions, lengths))


def state_probabilities(chain: Chain, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> Array:
    """P(state on a day | all of the subject's days), as [day, state, subject]; NaN if those are impossible."""
    return _posterior(False, *checked(chain, log_emissions, lengths)).probabilities


def expected_counts(chain: Chain, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> Counts:
    """Each subject's expected first state, transitions and sojourn lengths."""
    counts = _posterior(True, *checked(chain, log_emissions, lengths)).counts
    assert counts is not None
    return counts


def filtered_probabilities(chain: Chain, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> Array:
    """P(state on a day | the subject's days up to it), as [day, state, subject]."""
    return _filtered(*checked(chain, log_emissions, lengths)).probabilities


def sample_paths(
    key: Array, draws: int, chain: Chain, log_emissions: ArrayLike, lengths: ArrayLike | None = None
) -> Array:
    """Paths drawn from their posterior, as [day, draw, subject]; -1 past a subject's end, or if none is possible."""
    chain, table, days = checked(chain, log_emissions, lengths)
    uniforms = jax.random.uniform(key, (len(table), 2, draws, len(days)))
    return draw_paths(chain, table, days, _filtered(chain, table, days), uniforms)


_smooth = jax.jit(smooth, static_argnames=("ring", "count"))


@jax.jit
def _filtered(*inputs: Any) -> Filtered:
    # Choose before differentiating: a scaled pass that failed would put NaN into the derivative.
    needs_logs = _needs_logs(filter_days(SCALED, *lax.stop_gradient(inputs)))
    return lax.cond(needs_logs, partial(filter_days, LOGARITHMIC), partial(filter_days, SCALED), *inputs)


def _needs_logs(scaled: Smoothed | Filtered) -> Array:
    return largest_under_vmap(~scaled.certified.all())


@partial(jax.custom_jvp, nondiff_argnums=(0,))
@partial(jax.jit, static_argnums=0)
def _posterior(count: bool, *inputs: Chain | Array) -> Smoothed:
    scaled = _smooth(QUICK, *inputs, count=count)
    return lax.cond(_needs_logs(scaled), lambda: _smooth(LOGARITHMIC, *inputs, count=count), lambda: scaled)


@_posterior.defjvp
@partial(jax.jit, static_argnums=0)
def _(count: bool, inputs: tuple, tangents: tuple) -> tuple[Smoothed, Smoothed]:
    # Choose before differentiating: a scaled pass that failed would put NaN into the derivative.
    needs_logs = _needs_logs(_smooth(SCALED, *lax.stop_gradient(inputs), count=count))
    branches = [partial(_smooth, ring, count=count) for ring in (LOGARITHMIC, SCALED)]
    return jax.jvp(partial(lax.cond, needs_logs, *branches), inputs, tangents)


@jax.custom_jvp
@jax.jit
def _log_likelihood(chain: Chain, log_emissions: Array, lengths: Array) -> Array:
    return _posterior(False, chain, log_emissions, lengths).log_likelihood


@_log_likelihood.defjvp
@jax.jit
def _(inputs: tuple[Chain, Array, Array], tangents: tuple[Chain, Array, Array]) -> tuple[Array, Array]:
    """The gradient is the expected counts, so reverse mode never has to enter a scan."""
    (_, log_emissions, lengths), (chain, emissions, _) = inputs, tangents
    loglik, *slopes, _, _ = _posterior(True, *inputs)
    # An impossible subject has no slope. Left as NaN, it would spoil the others' even when masked out.
    probabilities, counts = jax.tree.map(lambda slope: jnp.where(loglik == -jnp.inf, 0.0, slope), slopes)
    used = (jnp.arange(len(log_emissions))[:, None, None] < lengths) & (log_emissions > -jnp.inf)
    return loglik, (
        (probabilities * jnp.where(used, emissions, 0.0)).sum((0, 1))
        + (chain.initial * counts.initial).sum(0)
        + (chain.transitions * counts.transitions).sum((0, 1))
        + (chain.sojourns * counts.sojourns).sum((0, 1))
    )
