"""The E-step's result, as derivatives of the expected complete log-likelihood in the working values.

Its gradient is also the log-likelihood's, and in the log of a probability it is a count. Results
are [1 + direction, entry, subject]: the gradient, and then its derivative along each direction.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from hsmm_jax.components.dynamics import Dynamics
from hsmm_jax.components.observation import Term
from hsmm_jax.kernels import Counts
from hsmm_jax.kernels.blocks import Block, scan_blocks, split_days
from hsmm_jax.layout import Form
from latent_core.compute import add_up, tuned_jit

ROUNDING = 1e-13  # A state that is never visited still gets probabilities of about 1e-16.
FIXED = -1  # in place of a number of directions


def _observation_slopes(
    form: Form,
    orders: tuple[int, ...],
    working: Array,
    directions: Array,
    values: Array,
    probabilities: Array,
    lengths: Array,
) -> Array:
    """`orders` has each term's number of directions."""
    observation = form.fill(jnp.broadcast_to(working, (len(working), len(lengths))))
    parts = list(zip(observation.terms, form.fill(directions).terms, orders, strict=True))

    def step(totals: list[Term], block: Block, own: Block) -> tuple[list[Term], None]:
        table = observation.table(own.log_emissions)
        weights = observation.weights(table, jnp.where(block.log_emissions > ROUNDING, block.log_emissions, 0.0))
        found = [_slopes(lambda term: (weights * term.log_density(table)).sum(), *part) for part in parts]
        return jax.tree.map(jnp.add, totals, found), None

    days = math.gcd(len(values), 64)
    zeros = [
        jax.tree.map(lambda part, order=order: jnp.zeros((1 + max(order, 0), *part.shape)), term)
        for term, _, order in parts
    ]
    totals, _ = scan_blocks(step, zeros, split_days(probabilities, days), lengths, split_days(values, days))
    return _flat(totals, directions.shape[1])


def _chain_slopes(form: Form, order: int, working: Array, directions: Array, counts: Counts) -> Array:
    def expected(dynamics: Dynamics) -> Array:
        initial, transitions, pmfs = dynamics.laws()
        sojourns = add_up((counts.sojourns[state, : len(pmf)] * pmf).sum() for state, pmf in enumerate(pmfs))
        return (counts.initial * initial).sum() + (counts.transitions * transitions).sum() + sojourns

    return _flat(_slopes(expected, form.fill(working), form.fill(directions), order), directions.shape[1])


def _slopes(function: Callable[[Any], Array], point: Any, directions: Any, order: int) -> Any:
    if order <= 0:
        gradient = jax.tree.map(jnp.zeros_like, point) if order == FIXED else jax.grad(function)(point)
        return jax.tree.map(lambda part: part[None], gradient)
    gradient, along = jax.linearize(jax.grad(function), point)
    tangents = jax.tree.map(
        lambda own, at: jnp.broadcast_to(own[..., None, :order], (*at.shape, order)), directions, point
    )
    return jax.tree.map(
        lambda first, rest: jnp.concatenate([first[None], rest]), gradient, jax.vmap(along, -1)(tangents)
    )


def _flat(slopes: Any, directions: int) -> Array:
    parts = [part.reshape(len(part), -1, part.shape[-1]) for part in jax.tree.leaves(slopes)]
    return jnp.concatenate([jnp.pad(part, ((0, 1 + directions - len(part)), (0, 0), (0, 0))) for part in parts], 1)


observation_slopes = tuned_jit(_observation_slopes, static=("form", "orders"))
chain_slopes = tuned_jit(_chain_slopes, static=("form", "order"))
