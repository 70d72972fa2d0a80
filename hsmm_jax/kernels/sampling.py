"""Whole paths drawn from their posterior, by walking back along the filter.

The mass that leaves a state on a day is a sum over the days on which that sojourn may have begun.
The walk adds those terms up, and the sojourn begins where they pass a uniform share of the whole.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hsmm_jax.kernels.chain import Chain
from hsmm_jax.kernels.filtering import Filtered
from hsmm_jax.kernels.semirings import log_survivors

_ROUNDING = 1e-9  # The shares may add up to this much less than 1.


class _Walk(NamedTuple):
    """The sojourn being traced back, for each draw and subject."""

    state: Array
    earned: Array  # its emissions so far, over the mass at its end, in logs
    days: Array
    censored: Array
    lacking: Array  # the share still to be passed; not positive once the sojourn has begun


def draw_paths(chain: Chain, log_emissions: Array, lengths: Array, filtered: Filtered, uniforms: Array) -> Array:
    """[day, draw, subject], from a normalised chain and `uniforms` of shape [day, 2, draw, subject]."""
    subject = np.arange(len(lengths))
    own = subject % chain.initial.shape[-1]  # The chain may be one for all.
    weights = jnp.stack([chain.sojourns, log_survivors(chain.sojourns)])
    days = jnp.arange(len(log_emissions))
    is_last = days[:, None] == lengths - 1
    ends = jnp.where(is_last[:, None], jnp.log(filtered.probabilities), filtered.leaving)
    scores = log_emissions - filtered.log_predictive[:, None]

    def step(walk: _Walk, row: tuple) -> tuple[_Walk, Array]:
        day, is_last, ends, entering, scores, (choice, share) = row
        logs = ends[:, None] + jnp.where(is_last, 0.0, chain.transitions[:, walk.state, own])
        cumulative = jnp.exp(logs - logs.max(0)).cumsum(0)
        is_new = is_last | (walk.lacking <= 0)
        state = jnp.where(is_new, (cumulative <= choice * cumulative[-1]).sum(0).clip(0, len(ends) - 1), walk.state)
        earned = jnp.where(is_new, -ends[state, subject], walk.earned) + scores[state, subject]
        length, censored = jnp.where(is_new, 0, walk.days), jnp.where(is_new, is_last, walk.censored)
        term = jnp.exp(entering[state, subject] + earned + weights[censored.astype(int), state, length, own])
        lacking = jnp.where(is_new, (1 - share) * (1 - _ROUNDING), walk.lacking) - term
        return _Walk(state, earned, length + 1, censored, lacking), jnp.where(day < lengths, state, -1)

    nothing = jnp.zeros(uniforms.shape[2:])
    start = _Walk(nothing.astype(int), nothing, nothing.astype(int), nothing > 0, nothing)
    rows = lax.stop_gradient((days, is_last, ends, filtered.entering, scores, uniforms))
    states = lax.scan(step, start, rows, reverse=True)[1]
    return jnp.where(jnp.isfinite(filtered.log_predictive.sum(0)), states, -1)
