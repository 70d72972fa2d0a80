"""EM, with one scoring step as the M-step (Lange 1995), and quasi-Newton steps to speed it up.

The slope of the expected complete log-likelihood is the likelihood's own score, so the E-step has only to
find its curvature: the information that the data would hold if the states were seen.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from latent_core.compute import tuned_jit
from latent_core.optimise import Objective, Point, climb, newton_step
from mrss_jax.components.layout import Layout
from mrss_jax.inference.search import Search
from mrss_jax.kernels import Design, Outcomes, laplace_posterior

_STEPS_PER_CYCLE = 60


def run_em(search: Search, objective: Objective, point: Point, limit: int, tolerance: float) -> tuple[Point, int]:
    done = 0
    while done < limit:
        before, information = point, complete_information(search, point.position)
        point = newton_step(objective, point, information)
        # Alone, EM crawls where the states hold most of the information (Jamshidian and Jennrich 1997).
        point, steps = climb(objective, point, information, min(_STEPS_PER_CYCLE, limit - done - 1), tolerance / 1e4)
        done += 1 + steps
        if point.value - before.value < tolerance:
            break
    return point, done


def complete_information(search: Search, position: np.ndarray) -> np.ndarray:
    """In the search's coordinates."""
    table, batched = search.study.parameters, search.likelihood.batched
    moves = np.zeros((len(position), len(table.names)))
    moves[:, table.free] = search.coordinates.jacobian(position).T
    flat_moves = np.array([table.to_flat(move) - table.to_flat(0 * move) for move in moves])
    directions = [flat_moves[..., search.study.groups[lanes]] for lanes in batched.lanes]
    flat = table.to_flat(search.coordinates.values(position))
    return np.sum(batched.map(_information, flat, search.likelihood.modes, directions), 0)


@partial(tuned_jit, static=["layout"])
def _information(
    flat: Array, design: Design, outcomes: Outcomes, start: Array, directions: Array, *, layout: Layout
) -> Array:
    """`directions` is [direction, entry of the arrays, subject]."""
    system, respond = jax.linearize(lambda own: layout.system(own, design, outcomes), flat)
    posterior, change = laplace_posterior(system, outcomes, start), jax.vmap(respond)(directions)
    readings = outcomes.expand(system, posterior.signals).readings

    # The second moments of (states, 1), on which the signals and the next states are regressions.
    means = jnp.pad(posterior.mode, [(0, 0), (0, 1), (0, 0)], constant_values=1)
    moments = means[:, :, None] * means[:, None] + jnp.pad(posterior.covariance, [(0, 0), (0, 1), (0, 1), (0, 0)])
    signals = jnp.concatenate([change.loadings, change.offsets[..., None, :]], -2)
    moves = jnp.concatenate([change.transition, change.drift[..., None, :]], -2)
    # What has no noise is not a regression, and adds nothing.
    precision = jnp.moveaxis(jnp.linalg.pinv(jnp.moveaxis(system.noise, -1, 1), 1e-13, hermitian=True), 1, -1)
    weights = jnp.where(readings.variance > 0, readings.weight / readings.variance, 0.0)

    by_shape = jnp.where(outcomes.approximated() | (readings.variance == 0), 0.0, weights / readings.variance / 2)
    if outcomes.has_shapes:  # A squared score is the simplest estimate that cannot be negative.
        slopes = jax.grad(
            lambda own: outcomes.expand(system._replace(variances=own), posterior.signals).log_density.sum()
        )
        by_shape += slopes(system.variances) ** 2
    scaled_noise = jnp.einsum("rijs,prjks->priks", precision, change.noise)
    return (
        jnp.einsum("ros,prois,rijs,qrojs->pq", weights, signals, moments, signals)
        + jnp.einsum("rabs,prais,rijs,qrbjs->pq", precision, moves, jnp.roll(moments, 1, 0).at[0, -1, -1].set(1), moves)
        + jnp.einsum("ros,pros,qros->pq", by_shape, change.variances, change.variances)
        + jnp.einsum("prijs,qrjis->pq", scaled_noise, scaled_noise) / 2
    )
