"""The simulation smoother, and the importance-sampling likelihood built on it.

    log L = log L(Laplace) + log E[ p(y | signals) / g(y | signals) ]

Here g is the Gaussian approximation, and the ratio is scaled to 1 at the mode. States are drawn from g
backwards in time, as departures from the mode, and each draw is used with its mirror image.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from latent_core.compute import add_up
from latent_core.errors import InputError
from mrss_jax.kernels.algebra import apply, flip, outer, product
from mrss_jax.kernels.families import Cells
from mrss_jax.kernels.kalman import Filtered
from mrss_jax.kernels.laplace import Approximation, differentiable_mode
from mrss_jax.kernels.outcomes import Outcomes
from mrss_jax.kernels.system import System

# A variance that conditioning has shrunk by this factor is rounding error: the state is determined.
_NEGLIGIBLE = 1e-13


class SampledLikelihood(NamedTuple):
    log_likelihood: Array  # [subject]
    error: Array  # [subject]: its Monte Carlo standard error
    effective_size: Array  # [subject]: how many equally weighted draws the weights are worth
    signals: Array  # [row, outcome, subject], at the mode


@partial(jax.jit, static_argnames="draws")
def sample_states(key: Array, system: System, outcomes: Outcomes, draws: int, start: Array | None = None) -> Array:
    """Draws from the Gaussian approximation, as [draw, row, state, subject]: exact for Gaussian outcomes."""
    _, filtered, means = Approximation.at(system, outcomes, differentiable_mode(system, outcomes, start))
    _, departures = _scan_departures(
        key, system, filtered, draws, lambda _, departure, row: (None, departure), None, None
    )
    return means.states + departures.transpose(3, 0, 2, 1)


@partial(jax.jit, static_argnames="draws")
def sampled_likelihood(
    key: Array, system: System, outcomes: Outcomes, draws: int, start: Array | None = None
) -> SampledLikelihood:
    """`key` is one random key, or one per subject. With it held fixed, the estimate is differentiable."""
    if draws < 4 or draws % 2:
        raise InputError(f"draws come in antithetic pairs, so they must be an even number of at least 4, not {draws}")
    signals = differentiable_mode(system, outcomes, start)
    approximation = Approximation.at(system, outcomes, signals)
    laplace, readings = approximation.log_likelihood(outcomes), approximation.local.readings
    if outcomes.all_gaussian:
        return SampledLikelihood(laplace, jnp.zeros_like(laplace), jnp.full_like(laplace, draws), signals)

    def weigh(log_weights: tuple[Array, Array], departure: Array, row: tuple[Array, ...]) -> tuple[Any, None]:
        terms: list[list[Array]] = [[total] for total in log_weights]
        for family, own in outcomes.groups():
            if not family.is_gaussian:
                loadings, seen, mode, slope, curvature, *given = (part[:, own] for part in row)
                move, cells = apply(loadings, departure), Cells(*given)
                peak = family.log_density(cells, mode)
                for sign, mirrored in zip((1, -1), terms, strict=True):
                    quadratic = peak + (sign * slope - curvature * move / 2) * move
                    excess = family.log_density(cells, mode + jnp.where(seen, sign * move, 0.0)) - quadratic
                    mirrored += list(jnp.where(seen, excess, 0.0).swapaxes(0, 1))
        return tuple(map(add_up, terms)), None

    seen = outcomes.approximated()
    mode = jnp.where(seen, signals, 0.0)
    rows = [
        _draws_last(part)
        for part in (system.loadings, seen, mode, readings.slope, readings.weight, *outcomes.cells(system))
    ]
    zeros = jnp.zeros((len(laplace), draws // 2))
    log_weights = jnp.stack(
        _scan_departures(key, system, approximation.filtered, draws // 2, weigh, (zeros, zeros), rows)[0]
    )

    largest = lax.stop_gradient(log_weights.max((0, 2)))
    weights = jnp.exp(log_weights - largest[:, None])
    pairs = weights.mean(0)  # Only the pairs are independent.
    mean = pairs.mean(1)
    error = lax.stop_gradient(pairs.std(1, ddof=1) / mean / np.sqrt(draws // 2))
    return SampledLikelihood(
        laplace + largest + jnp.log(mean), error, draws * mean**2 / (weights**2).mean((0, 2)), signals
    )


def _scan_departures(
    key: Array, system: System, filtered: Filtered, draws: int, visit: Callable[..., Any], start: Any, rows: Any
) -> Any:
    """`lax.scan` of `visit(carry, departure, row)` from the last row, with departures as [subject, state, draw]."""
    length, states, subjects = filtered.mean.shape
    keys = key if jax.random.key_data(key).ndim > 1 else jax.random.split(key, subjects)

    @jax.checkpoint
    def step(carry: tuple[Array, Any], inputs: tuple[Any, ...]) -> tuple[tuple[Array, Any], Any]:
        (departure, visited), (index, gain, factor, row) = carry, inputs
        # Single precision is far finer than the Monte Carlo error, and much quicker to draw.
        normals = jax.vmap(lambda own: jax.random.normal(jax.random.fold_in(own, index), (states, draws), "float32"))(
            keys
        )
        departure = apply(gain, departure) + apply(factor, normals.astype(float))
        visited, output = visit(visited, departure, row)
        return (departure, visited), output

    inputs = jnp.arange(length), *map(_draws_last, _backward_laws(system, filtered)), rows
    (_, visited), outputs = lax.scan(step, (jnp.zeros((subjects, states, draws)), start), inputs, reverse=True)
    return visited, outputs


def _draws_last(rows: Array) -> Array:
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
