"""Loops over blocks of days that stop at the end of the longest log.

So one compiled shape serves batches of any length, and padding costs next to nothing.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from hsmm_jax.kernels.semirings import Semiring


class Block(NamedTuple):
    """Consecutive days of input. `split_days` stacks these on a first axis."""

    days: Array  # [day]
    log_emissions: Array  # [day, state, subject]

    def emissions(self, ring: Semiring, lengths: Array, largest: Array | None = None) -> tuple[Array, Array]:
        """The emissions over each day's largest, and the log of that largest, [day, subject], unless it is given."""
        logs = jnp.where(self.days[:, None, None] < lengths, self.log_emissions, 0.0)
        largest = lax.stop_gradient(logs.max(1)) if largest is None else largest
        return ring.from_log(logs - jnp.where(largest == -jnp.inf, 0.0, largest)[:, None]), largest


def split_days(log_emissions: Array, block: int) -> Block:
    padded = jnp.pad(log_emissions, ((0, -len(log_emissions) % block), (0, 0), (0, 0)))
    return Block(jnp.arange(len(padded)).reshape(-1, block), padded.reshape(-1, block, *padded.shape[1:]))


def join_days(blocks: Array, days: int) -> Array:
    return blocks.reshape(-1, *blocks.shape[2:])[:days]


def scan_blocks(
    step: Callable[..., Any],
    start: Any,
    blocks: Block,
    lengths: Array,
    *extra: Any,
    reverse: bool = False,
    differentiable: bool = False,
) -> Any:
    """`lax.scan` of `step(carry, block, *extra)` that gives zeros for blocks past every subject's end.

    Reverse mode needs a loop of known length, which still visits those blocks and is a little slower.
    """
    step = jax.jit(step, inline=True)  # Traced once, for both its shape and the loop.
    inputs, count = (blocks, *extra), -(-largest_under_vmap(lengths.max()) // blocks.days.shape[1])
    shapes = jax.eval_shape(step, start, *jax.tree.map(lambda part: part[0], inputs))[1]

    def zeros(*leading: int) -> Any:
        return jax.tree.map(lambda part: jnp.zeros((*leading, *part.shape), part.dtype), shapes)

    def step_or_skip(carry: Any, row: tuple[Array, Any]) -> Any:
        return lax.cond(row[0] < count, step, lambda carry, *_: (carry, zeros()), carry, *row[1])

    def step_in_place(turn: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        index = count - 1 - turn if reverse else turn
        carry, outputs = step(
            state[0], *jax.tree.map(lambda part: lax.dynamic_index_in_dim(part, index, 0, False), inputs)
        )
        return carry, jax.tree.map(
            lambda every, own: lax.dynamic_update_index_in_dim(every, own, index, 0), state[1], outputs
        )

    if differentiable:
        return lax.scan(step_or_skip, start, (jnp.arange(len(blocks.days)), inputs), reverse=reverse)
    return lax.fori_loop(0, count, step_in_place, (start, zeros(len(blocks.days))))


def map_days(compute: Callable[[Array, Array], Array], values: Array, lengths: Array) -> Array:
    """`compute(days, values)` for a stretch of days at a time, and zeros for stretches past every subject's end."""
    blocks = split_days(values, math.gcd(len(values), 64))
    return join_days(scan_blocks(lambda _, block: (None, compute(*block)), None, blocks, lengths)[1], len(values))


@jax.custom_batching.custom_vmap
def largest_under_vmap(value: Array) -> Array:
    """The identity, but under `vmap` one maximum for all, so that `lax.cond` still runs one branch only."""
    return value


@largest_under_vmap.def_vmap
def _(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return largest_under_vmap(value.max(0) if batched[0] else value), False
