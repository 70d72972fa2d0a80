"""The kernels, run over all subjects in batches."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import numpy as np
from jax import Array

from hsmm_jax import kernels
from hsmm_jax.components.observation import Observation
from hsmm_jax.kernels import Chain, Counts
from hsmm_jax.kernels.semirings import LOGARITHMIC, SCALED
from hsmm_jax.kernels.smoothing import Smoothed, smooth
from hsmm_jax.logs import Logs
from latent_core.batches import Batch, plan_batches
from latent_core.compute import map_batches, tuned_jit

PathKind = Literal["most-correct", "viterbi"]


class Wanted(NamedTuple):
    probabilities: bool = False
    counts: bool = False
    path: PathKind | None = None


@dataclass
class Decoded:
    """Subjects whose log-likelihood is not finite have no other result, and add nothing to `counts`."""

    loglik: np.ndarray  # [subject]
    path_score: np.ndarray  # [subject]
    path: np.ndarray  # [day]
    path_probability: np.ndarray  # [day]
    probabilities: np.ndarray  # [day, state]
    counts: Counts | None = None  # summed over subjects


# Compiled apart, the stages are shared between calls, and each one's scratch memory stays in cache.
log_emissions = tuned_jit(Observation.log_emissions)
viterbi_batch = tuned_jit(kernels.viterbi)
_most_correct_batch = tuned_jit(kernels.most_correct_path)
_smooth_batch = tuned_jit(smooth, static=("ring", "count"))


def smooth_batch(chain: Chain, table: Array, lengths: np.ndarray, *, count: bool) -> Smoothed:
    """As `kernels.state_probabilities`, but the exact pass is compiled only if some subject needs it."""
    scaled = _smooth_batch(SCALED, chain, table, lengths, count=count)
    return (
        scaled if np.asarray(scaled.certified).all() else _smooth_batch(LOGARITHMIC, chain, table, lengths, count=count)
    )


def plan(lengths: np.ndarray) -> list[Batch]:
    # Eight lanes fill a vector and keep the queue of sojourns in cache. The kernels skip padding, so it is cheap.
    return plan_batches(lengths, cells=2**16, most_lanes=8, shape_price=20_000_000)


def decode(chain: Chain, observation: Observation, logs: Logs, wanted: Wanted) -> Decoded:
    subjects, days = len(logs.lengths), len(logs.values) if wanted.path else 0
    result = Decoded(
        loglik=np.empty(subjects),
        path_score=np.zeros(subjects),
        path=np.empty(days, np.int32),
        path_probability=np.empty(days),
        probabilities=np.empty((len(logs.values) if wanted.probabilities else 0, len(chain.longest))),
    )

    def run(batch: Batch) -> Counts | None:
        table, present = (log_emissions(observation, batch.pack(logs.values, np.nan)), slice(len(batch.subjects)))
        loglik, probabilities, counts, _ = smooth_batch(chain, table, batch.lengths, count=wanted.counts)
        result.loglik[batch.subjects] = np.asarray(loglik)[present]
        if wanted.probabilities:
            batch.unpack(probabilities, result.probabilities)
        if wanted.path is not None:
            if wanted.path == "viterbi":
                path, score = viterbi_batch(chain, table, batch.lengths)
            else:
                path, score = _most_correct_batch(chain, table, probabilities, batch.lengths)
            result.path_score[batch.subjects] = np.asarray(score)[present]
            batch.unpack(path, result.path)
            chosen = np.take_along_axis(np.asarray(probabilities), np.asarray(path)[:, None], 1)
            batch.unpack(chosen[:, 0], result.path_probability)
        return jax.tree.map(lambda count: np.asarray(count)[..., np.isfinite(np.asarray(loglik))].sum(-1), counts)

    result.counts = jax.tree.map(lambda *parts: sum(parts), *map_batches(run, plan(logs.lengths)))
    return result


def first_impossible_days(chain: Chain, observation: Observation, logs: Logs, subjects: np.ndarray) -> np.ndarray:
    """For subjects whom no path explains, how many of their days some path does."""
    starts, explained = np.cumsum(logs.lengths) - logs.lengths, np.zeros(len(subjects), int)

    def bisect(batch: Batch) -> None:
        own = Batch(batch.subjects, starts[subjects[batch.subjects]], batch.lengths, batch.rows)
        table = log_emissions(observation, own.pack(logs.values, np.nan))
        possible, impossible = np.zeros_like(own.lengths), own.lengths
        while (impossible - possible > 1).any():
            middle = (possible + impossible) // 2
            fits = np.asarray(viterbi_batch(chain, table, middle).score) > -np.inf
            possible, impossible = np.where(fits, middle, possible), np.where(fits, impossible, middle)
        explained[batch.subjects] = possible[: len(batch.subjects)]

    map_batches(bisect, plan(logs.lengths[subjects]))
    return explained
