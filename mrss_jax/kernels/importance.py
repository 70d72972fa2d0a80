"""The likelihood by importance sampling from a Gaussian approximation g:

    log L = log g(y) + log E[ p(y | signals) / g(y | signals) ]

Each draw of the states is used with its mirror image. The log weight is a sum over rows, so in a long
series one draw takes all the weight. Rows far apart are independent under g, though. With a window, each
stretch of rows is therefore weighed given only the stretch before it, and the variance just adds up.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from latent_core.compute import add_up
from latent_core.errors import InputError
from mrss_jax.kernels.algebra import apply
from mrss_jax.kernels.families import Cells
from mrss_jax.kernels.outcomes import Outcomes
from mrss_jax.kernels.paths import draws_last, map_departures
from mrss_jax.kernels.propagation import Proposal, match_moments
from mrss_jax.kernels.system import System

BLOCK = 16  # rows; a window is a whole number of blocks
NO_WINDOW = 2**26


class SampledLikelihood(NamedTuple):
    log_likelihood: Array  # [subject]
    error: Array  # [subject]: its Monte Carlo standard error
    effective_size: Array  # [subject]: how many equally weighted draws the weights are worth, in a typical window
    log_weights: Array  # [draw, subject]: in the first window, or without one in the whole series
    log_totals: Array  # [block, 2, subject]: of the weights up to there, with and without the latest window


@partial(jax.jit, static_argnames="draws")
def sampled_likelihood(
    key: Array,
    system: System,
    outcomes: Outcomes,
    draws: int,
    proposal: Proposal | None = None,
    window: Array | int = NO_WINDOW,
    pooled: Array | None = None,
) -> SampledLikelihood:
    """With `key` and `proposal` held fixed, the estimate is smooth in `system`, and its derivatives are exact.

    `key` and `window`, a number of blocks, are each one for all or one per subject. If `pooled` is the log of the mean
    `log_totals` of several keys, then the mean of their estimates, or derivatives, is that of all their draws together.
    """
    if draws < 4 or draws % 2:
        raise InputError(f"draws come in antithetic pairs, so they must be an even number of at least 4, not {draws}")
    proposal = proposal or match_moments(system, outcomes)
    approximation = proposal.approximation(system, outcomes)
    gaussian, readings = approximation.log_likelihood(outcomes), approximation.local.readings

    def weigh(departure: Array, row: tuple[Array, ...]) -> Array:
        terms: list[list[Array]] = [[jnp.zeros_like(departure[:, 0])] for _ in range(2)]
        for family, own in outcomes.groups():
            if not family.is_gaussian:
                loadings, seen, centre, distance, slope, curvature, *given = (part[:, own] for part in row)
                move, cells = apply(loadings, departure), Cells(*given)
                at_centre = family.log_density(cells, centre)
                for sign, mirrored in zip((1, -1), terms, strict=True):
                    away = jnp.where(seen, distance + sign * move, 0.0)
                    quadratic = at_centre + (slope - curvature * away / 2) * away
                    mirrored += list((family.log_density(cells, centre + away) - quadratic).swapaxes(0, 1))
        return jnp.concatenate([add_up(own) for own in terms], -1)

    seen = outcomes.approximated()
    centre, distance = jnp.where(seen, proposal.signals, 0.0), approximation.means.signals - readings.centre
    parts = system.loadings, seen, centre, distance, readings.slope, readings.weight, *outcomes.cells(system)
    by_row = map_departures(key, system, approximation, draws // 2, weigh, [*map(draws_last, parts)])
    log_mean, *diagnostics = _average(by_row, seen.any(1), window, pooled)
    return SampledLikelihood(gaussian + log_mean, *lax.stop_gradient(diagnostics))


def _average(by_row: Array, counts: Array, window: Array | int, pooled: Array | None) -> tuple[Array, ...]:
    """The fields of `SampledLikelihood`, from log weights as [row, subject, draw] and the rows that have any."""
    rows, subjects, draws = by_row.shape
    blocks = jnp.pad(by_row, [(0, -rows % BLOCK), (0, 0), (0, 0)]).reshape(-1, BLOCK, subjects, draws).sum(1)
    place, last = jnp.arange(len(blocks))[:, None], (counts * jnp.arange(rows)[:, None]).max(0) // BLOCK
    closes = ((place + 1) % window == 0) & (place < last)

    def gather(carry: tuple[Array, Array], block: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (earlier, current), (new, is_end) = carry, block
        current += new
        following = jnp.where(is_end[:, None], current, earlier), jnp.where(is_end[:, None], 0.0, current)
        return following, jnp.stack([earlier + current, earlier])

    logs = lax.scan(gather, (jnp.zeros_like(blocks[0]),) * 2, (blocks, closes))[1]
    ends, totals = closes | (place == last), jax.nn.logsumexp(logs, -1)
    common = lax.stop_gradient(totals) if pooled is None else pooled
    linearised = totals if pooled is None else pooled + jnp.expm1(totals - pooled)
    shares = jnp.where(ends[:, None, :, None], jnp.exp(logs - common[..., None]), 0.0)
    influence = (shares[:, 0] - shares[:, 1]).sum(0).reshape(subjects, 2, -1).sum(1)  # Only pairs are independent.
    return (
        jnp.where(ends, linearised[:, 0] - linearised[:, 1], 0.0).sum(0),
        influence.std(1, ddof=1) * np.sqrt(draws // 2),
        ends.sum(0) / (shares[:, 0] ** 2).sum((0, 2)),
        logs[jnp.minimum(2 * window - 1, last), 0, jnp.arange(subjects)].T,
        totals,
    )
