"""The three arithmetics in which the one recursion runs."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from latent_core.compute import add_up

# Stands for log 0 in sums of logs, where -inf would make derivatives NaN.
LOG_ZERO = -1e30


@dataclass(frozen=True)
class Semiring:
    block: int  # days taken at a time
    zero: float
    one: float
    from_log: Callable[[Array], Array]
    to_log: Callable[[Array], Array]
    to_probability: Callable[[Array], Array]
    times: Callable[[Array, Array], Array]
    divide: Callable[[Array | float, Array], Array]
    sum: Callable[[Iterable[Array]], Array]  # of a few arrays
    total: Callable[[Array], Array]  # over the first axis
    floor: float  # an upper bound on what underflow can lose in one block
    differentiable: bool = True  # in reverse mode

    def tail_sums(self, pmfs: Array) -> Array:
        """P(sojourn >= u) from P(sojourn = u), both [state, u - 1, subject]."""

        def step(tail: Array, mass: Array) -> tuple[Array, Array]:
            tail = self.sum([tail, mass])
            return tail, tail

        masses = pmfs.swapaxes(0, 1)
        return lax.scan(step, jnp.full_like(masses[0], self.zero), masses, reverse=True)[1].swapaxes(0, 1)


def _same(values: Array) -> Array:
    return values


def _largest(terms: Iterable[Array]) -> Array:
    # A plain comparison is one instruction; jnp.maximum takes three, to pass NaN on.
    return functools.reduce(lambda a, b: jnp.where(a > b, a, b), terms)


SCALED = Semiring(
    block=8,
    zero=0.0,
    one=1.0,
    from_log=jnp.exp,
    to_log=jnp.log,
    to_probability=_same,
    times=jnp.multiply,
    divide=jnp.divide,
    sum=add_up,
    total=lambda values: values.sum(0),
    floor=1e-290,
)
"""Probabilities, rescaled after every block. Fast, but a path that falls far behind is lost."""

QUICK = replace(SCALED, differentiable=False)
"""The same, for values alone."""

LOGARITHMIC = Semiring(
    block=1,
    zero=LOG_ZERO,
    one=0.0,
    from_log=lambda logs: jnp.maximum(logs, LOG_ZERO),
    to_log=_same,
    to_probability=jnp.exp,
    times=jnp.add,
    divide=jnp.subtract,
    sum=lambda terms: jax.nn.logsumexp(jnp.stack(jnp.broadcast_arrays(*terms)), 0),
    total=lambda values: jax.nn.logsumexp(values, 0),
    floor=LOG_ZERO,
)
"""Log-probabilities. Far slower, and nothing underflows."""

BEST_PATH = Semiring(
    block=8,
    zero=-float("inf"),
    one=0.0,
    from_log=_same,
    to_log=_same,
    to_probability=jnp.exp,
    times=jnp.add,
    divide=jnp.subtract,
    sum=_largest,
    total=lambda values: jnp.zeros(values.shape[1:]),  # Scores need no rescaling.
    floor=-float("inf"),
)
"""Log-probabilities, with the best path in place of the sum over paths."""


def with_infinities(logs: Array) -> Array:
    """-inf again, wherever `LOG_ZERO` stood for it."""
    return jnp.where(logs < LOG_ZERO / 2, -jnp.inf, logs)


@jax.jit
def log_survivors(log_pmfs: Array) -> Array:
    """log P(sojourn >= u), as [state, u - 1, subject]."""
    return with_infinities(LOGARITHMIC.tail_sums(LOGARITHMIC.from_log(log_pmfs)))
