"""The kernels, run over all subjects in batches."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hsmm_jax import kernels
from hsmm_jax.components.observation import Observation
from hsmm_jax.kernels import Chain, Counts
from hsmm_jax.kernels.semirings import LOGARITHMIC, SCALED, Semiring
from hsmm_jax.kernels.smoothing import smooth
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


def plan(lengths: np.ndarray) -> list[Batch]:
    # Sixteen lanes keep the queue of sojourns in cache. The kernels skip padding, so it is cheap.
    return plan_batches(lengths, cells=2**16, most_lanes=16, shape_price=20_000_000)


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
        inputs = chain, observation, batch.pack(logs.values, np.nan), batch.lengths
        # The exact pass is compiled only if some subject needs it.
        for ring in SCALED, LOGARITHMIC:
            certified, by_subject, by_day, counts = _decode_batch(*inputs, ring=ring, wanted=wanted)
            if certified:
                break
        for name, values in by_subject.items():
            getattr(result, name)[batch.subjects] = np.asarray(values)[: len(batch.subjects)]
        for name, values in by_day.items():
            batch.unpack(values, getattr(result, name))
        return jax.device_get(counts)

    result.counts = jax.tree.map(lambda *parts: sum(parts), *map_batches(run, plan(logs.lengths)))
    return result


def first_impossible_days(chain: Chain, observation: Observation, logs: Logs, subjects: np.ndarray) -> np.ndarray:
    """For subjects whom no path explains, how many of their days some path does."""
    starts, explained = np.cumsum(logs.lengths) - logs.lengths, np.zeros(len(subjects), int)

    def bisect(batch: Batch) -> None:
        own = Batch(batch.subjects, starts[subjects[batch.subjects]], batch.lengths, batch.rows)
        values, possible, impossible = own.pack(logs.values, np.nan), np.zeros_like(own.lengths), own.lengths
        while (impossible - possible > 1).any():
            middle = (possible + impossible) // 2
            fits = np.asarray(_is_possible(chain, observation, values, middle))
            possible, impossible = np.where(fits, middle, possible), np.where(fits, impossible, middle)
        explained[batch.subjects] = possible[: len(batch.subjects)]

    map_batches(bisect, plan(logs.lengths[subjects]))
    return explained


@partial(tuned_jit, static=("ring", "wanted"))
def _decode_batch(
    chain: Chain, observation: Observation, values: Array, lengths: Array, *, ring: Semiring, wanted: Wanted
) -> tuple[Array, dict[str, Array], dict[str, Array], Counts | None]:
    table = observation.log_emissions(values)
    loglik, probabilities, counts, certified = smooth(ring, chain, table, lengths, count=wanted.counts)
    by_subject, by_day = {"loglik": loglik}, {"probabilities": probabilities} if wanted.probabilities else {}
    if wanted.path is not None:
        if wanted.path == "viterbi":
            path, by_subject["path_score"] = kernels.viterbi(chain, table, lengths)
        else:
            path, by_subject["path_score"] = kernels.most_correct_path(chain, table, probabilities, lengths)
        by_day |= {"path": path, "path_probability": jnp.take_along_axis(probabilities, path[:, None], 1)[:, 0]}
    return certified.all(), by_subject, by_day, jax.tree.map(lambda count: jnp.nansum(count, -1), counts)


@tuned_jit
def _is_possible(chain: Chain, observation: Observation, values: Array, lengths: Array) -> Array:
    return kernels.viterbi(chain, observation.log_emissions(values), lengths).score > -jnp.inf
