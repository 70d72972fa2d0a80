"""The simulation smoother: whole paths of the states, drawn backwards in time as departures from their means."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mrss_jax.kernels.algebra import apply, flip, outer, product
from mrss_jax.kernels.approximation import Approximation
from mrss_jax.kernels.kalman import Filtered
from mrss_jax.kernels.outcomes import Outcomes
from mrss_jax.kernels.propagation import Proposal, match_moments
from mrss_jax.kernels.system import System

# A variance that conditioning has shrunk by this factor is rounding error: the state is determined.
_NEGLIGIBLE = 1e-13


@partial(jax.jit, static_argnames="draws")
def sample_states(
    key: Array, system: System, outcomes: Outcomes, draws: int, proposal: Proposal | None = None
) -> Array:
    """Draws from the Gaussian approximation, as [draw, row, state, subject]: exact for Gaussian outcomes."""
    approximation = (proposal or match_moments(system, outcomes)).approximation(system, outcomes)
    departures = map_departures(key, system, approximation, draws, lambda departure, row: departure, None)
    return approximation.means.states + departures.transpose(3, 0, 2, 1)


def map_departures(
    key: Array, system: System, approximation: Approximation, draws: int, visit: Callable[..., Any], rows: Any
) -> Any:
    """`visit(departure, row)` for each of `rows`, with departures as [subject, state, draw].

    `key` is one random key, or one per subject.
    """
    length, states, subjects = approximation.means.states.shape
    keys = key if jax.random.key_data(key).ndim > 1 else jax.random.split(key, subjects)

    def normals(index: Any, count: int) -> Array:
        # Single precision is far finer than the Monte Carlo error, and much quicker to draw.
        draw = jax.vmap(lambda own: jax.random.normal(jax.random.fold_in(own, index), (count, draws), "float32"))
        return draw(keys).astype(float)

    responses = [draws_last(direction.response.states) for direction in approximation.flat]
    distances = normals(2**31 - 1, len(responses))

    @jax.checkpoint
    def step(departure: Array, inputs: tuple[Any, ...]) -> tuple[Array, Any]:
        shocks, gain, factor, flat, row = inputs
        departure = apply(gain, departure) + apply(factor, shocks)
        return departure, visit(sum((own * distances[:, k, None] for k, own in enumerate(flat)), departure), row)

    laws = map(draws_last, _backward_laws(system, approximation.filtered))
    inputs = lax.map(lambda index: normals(index, states), jnp.arange(length)), *laws, responses, rows
    return lax.scan(step, jnp.zeros((subjects, states, draws)), inputs, reverse=True)[1]


def draws_last(rows: Array) -> Array:
    return jnp.moveaxis(rows, -1, 1)[..., None]


def _backward_laws(system: System, filtered: Filtered) -> tuple[Array, Array]:
    """Each row's departure is `gain` times the next row's, plus `factor` times standard normals.

    Both come from conditioning on one coordinate at a time, which copes with singular covariances.
    """
    transition, noise = (
        jnp.pad(part[1:], [(0, 1), (0, 0), (0, 0), (0, 0)]) for part in (system.transition, system.noise)
    )
    own, states = filtered.covariance, filtered.mean.shape[1]
    cross = product(transition, own)
    following = product(cross, flip(transition)) + noise
    joint = jnp.concatenate([jnp.concatenate([following, cross], 2), jnp.concatenate([flip(cross), own], 2)], 1)

    def condition(carry: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        rest, unexplained = carry
        pivot = rest[:, k, k, None]
        is_free = pivot > _NEGLIGIBLE * abs(joint[:, k, k, None])
        pivot = jnp.where(is_free, pivot, 1.0)
        slopes = jnp.where(is_free, rest[:, :, k] / pivot, 0.0)
        unexplained -= jnp.where(k < states, outer(slopes, unexplained[:, k]), 0.0)
        return (rest - outer(slopes, rest[:, k]), unexplained), slopes[:, states:] * jnp.sqrt(pivot)

    unexplained = jnp.broadcast_to(jnp.eye(2 * states, states)[..., None], joint[:, :, :states].shape)
    (_, unexplained), columns = lax.scan(condition, (joint, unexplained), jnp.arange(2 * states))
    return -unexplained[:, states:], jnp.moveaxis(columns[states:], 0, 2)
