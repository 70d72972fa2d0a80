"""How long after a subject's last day a sojourn in some target state first begins.

The chain gets two more states, both absorbing: "reached" and "diverted". After the last day, what
would enter a target or an avoided state enters one of those instead, and the filter counts it.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from hsmm_jax.kernels.chain import Chain
from hsmm_jax.kernels.filtering import Filtered, filter_days
from hsmm_jax.kernels.semirings import Semiring

REACHED, DIVERTED = -2, -1


def filter_passage(
    ring: Semiring, chain: Chain, log_emissions: Array, lengths: Array, horizon: Array, ends: Array
) -> Filtered:
    """The filter over `lengths + horizon` days. `ends`, [2, state], marks the targets and the avoided states."""
    states, lanes = chain.initial.shape

    def widen(logs: Array, axis: int, fill: float = -np.inf) -> Array:
        return jnp.pad(logs, [(0, 2 * (other == axis)) for other in range(logs.ndim)], constant_values=fill)

    into = jnp.log((jnp.exp(chain.transitions)[:, None] * ends[..., None]).sum(2))
    initial = jnp.concatenate([chain.initial, jnp.log((jnp.exp(chain.initial) * ends[..., None]).sum(1))])
    staying = np.where(np.eye(states + 2, dtype=bool)[states:, :, None], np.zeros(lanes), -np.inf)
    transitions = jnp.concatenate([jnp.concatenate([chain.transitions, into], 1), staying])
    sojourns = widen(chain.sojourns, 0).at[states:, 0].set(0.0)
    added = [(source, target) for target in (states, states + 1) for source in (*range(states), target)]
    routes = None if chain.routes is None else (*chain.routes, *added)
    wider = Chain(initial, transitions, sojourns, (*chain.longest, 1, 1), routes)

    is_future = jnp.arange(len(log_emissions))[:, None, None] >= lengths
    is_added, is_end = np.arange(states + 2)[:, None] >= states, widen(ends.any(0), 0, False)[:, None]
    gates = jnp.where(jnp.where(is_future, is_end, is_added), -jnp.inf, 0.0)
    table = jnp.where(is_future, 0.0, widen(log_emissions, 1))
    return filter_days(ring, wider, table, lengths + horizon, gates)
