"""What a model says about logs, as tables with names.

Each function raises `SubjectsFailedError` if no path explains some subject's log.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import jax
import numpy as np
import pandas as pd

from hsmm_jax.decoding import Batches, Lanes
from hsmm_jax.kernels.passage import DIVERTED, REACHED
from hsmm_jax.logs import EXCLUDED_STATE
from latent_core.errors import SubjectsFailedError

PathKind = Literal["most-correct", "viterbi"]


@dataclass(frozen=True)
class ExpectedCounts:
    """Expected counts, summed over subjects. A censored last sojourn is spread over its possible lengths.

    A first sojourn that began before the log did, under an equilibrium start, is not among the `sojourns`.
    """

    initial: pd.Series  # by state
    transitions: pd.DataFrame  # from x to
    sojourns: pd.DataFrame  # length x state


def scores(decoder: Batches, best_path: bool) -> pd.DataFrame:
    loglik, best = np.zeros((2, len(decoder.logs.lengths)))

    def job(lanes: Lanes) -> None:
        lanes.batch.scatter(lanes.smooth().log_likelihood, loglik)
        if best_path:
            lanes.batch.scatter(lanes.viterbi().score, best)

    decoder.map(job)
    panel = decoder.logs.panel
    table = pd.DataFrame({panel.subject: panel.subjects, "loglik": loglik})
    return finish(decoder, loglik + best, table.assign(best_path_logprob=best) if best_path else table, 1)


def labels(decoder: Batches, kind: PathKind, all_probabilities: bool) -> pd.DataFrame:
    loglik, *by_day = best_paths(decoder, kind, all_probabilities)
    return finish(decoder, loglik, label_table(decoder, *by_day), decoder.logs.lengths)


def best_paths(decoder: Batches, kind: PathKind, all_probabilities: bool) -> tuple[np.ndarray, ...]:
    """Each subject's log-likelihood, and the arguments of `label_table`."""
    logs, days = decoder.logs, decoder.logs.lengths.sum()
    loglik, path, chosen = np.zeros(len(logs.lengths)), np.empty(days, np.int32), np.empty(days)
    every = np.empty((days, len(decoder.states) * all_probabilities))

    def job(lanes: Lanes) -> None:
        smoothed = lanes.smooth()
        probabilities = lanes.merged(smoothed.probabilities)
        own = lanes.states[lanes.viterbi().states] if kind == "viterbi" else decoder.most_correct(lanes, probabilities)
        lanes.batch.scatter(smoothed.log_likelihood, loglik)
        lanes.batch.unpack(own, path)
        lanes.batch.unpack(np.take_along_axis(np.asarray(probabilities), own[:, None], 1)[:, 0], chosen)
        if all_probabilities:
            lanes.batch.unpack(probabilities, every)

    decoder.map(job)
    return loglik, path, chosen, every


def label_table(decoder: Batches, path: np.ndarray, chosen: np.ndarray, every: np.ndarray) -> pd.DataFrame:
    """From each day's state and its probability, and every state's or none."""
    logs = decoder.logs
    chosen[logs.excluded], every[logs.excluded] = np.nan, np.nan
    table = logs.keys().assign(state=_named(decoder, path, logs.excluded), probability=chosen.clip(0, 1))
    return _beside(table, every, [f"p_{state}" for state in decoder.states]) if every.shape[1] else table


def _named(decoder: Batches, path: np.ndarray, excluded: np.ndarray) -> pd.Categorical:
    names = list(dict.fromkeys([*decoder.states, *[EXCLUDED_STATE] * bool(excluded.any())]))
    return pd.Categorical.from_codes(np.where(excluded, len(names) - 1, path), names)


def smoothed(decoder: Batches) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's log-likelihood, and the states' probabilities as [day, state]."""
    loglik, every = np.zeros(len(decoder.logs.lengths)), np.empty((decoder.logs.lengths.sum(), len(decoder.states)))

    def job(lanes: Lanes) -> None:
        result = lanes.smooth()
        lanes.batch.scatter(result.log_likelihood, loglik)
        lanes.batch.unpack(lanes.merged(result.probabilities), every)

    decoder.map(job)
    return loglik, every


def filtered(decoder: Batches) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `smoothed`, from the days so far, and each day's log-likelihood given the days before."""
    logs = decoder.logs
    every, predictive = np.empty((logs.lengths.sum(), len(decoder.states))), np.empty(logs.lengths.sum())

    def job(lanes: Lanes) -> None:
        result = lanes.filter()
        lanes.batch.unpack(lanes.merged(result.probabilities), every)
        lanes.batch.unpack(result.log_predictive, predictive)

    decoder.map(job)
    return np.array([_total(own) for own in np.split(predictive, logs.starts[1:])]), every, predictive


def by_day(
    decoder: Batches, loglik: np.ndarray, values: np.ndarray | pd.DataFrame, names: Sequence[str]
) -> pd.DataFrame:
    return finish(decoder, loglik, _beside(decoder.logs.keys(), values, names), decoder.logs.lengths)


def counts(decoder: Batches) -> ExpectedCounts:
    loglik = np.zeros(len(decoder.logs.lengths))

    def job(lanes: Lanes) -> tuple[np.ndarray, ...]:
        result = lanes.smooth(count=True)
        lanes.batch.scatter(result.log_likelihood, loglik)
        possible = np.isfinite(np.asarray(result.log_likelihood))
        initial, moves, lengths = (np.asarray(count)[..., possible].sum(-1) for count in result.counts or ())
        return (
            lanes.merged(initial[:, None])[:, 0],
            lanes.merged(lanes.merged(moves).T).T,
            lengths[: len(decoder.states)],
        )

    initial, moves, lengths = jax.tree.map(lambda *parts: sum(parts), *decoder.map(job))
    names = pd.Index(decoder.states, name="state")
    result = ExpectedCounts(
        pd.Series(initial, names),
        pd.DataFrame(moves, names.rename("from"), names.rename("to")),
        pd.DataFrame(lengths.T, pd.RangeIndex(1, lengths.shape[1] + 1, name="length"), names),
    )
    if not np.isfinite(loglik).all():
        raise SubjectsFailedError(decoder.failures(loglik), result)
    return result


def draw_states(decoder: Batches, draws: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's log-likelihood, and paths as [day, draw]. They depend on the seed and the subject alone."""
    logs, names = decoder.logs, decoder.logs.subject_names
    loglik, paths = np.zeros(len(logs.lengths)), np.empty((logs.lengths.sum(), draws), np.int16)

    def job(lanes: Lanes) -> None:
        batch, forward = lanes.batch, lanes.filter()
        batch.scatter([_total(own) for own in np.transpose(forward.log_predictive)], loglik)
        streams = [
            np.random.default_rng([seed, *hashlib.sha256(names[subject].encode()).digest()])
            for subject in batch.subjects
        ]
        width = min(draws, 32)
        for first in range(0, draws, width):
            uniforms = np.zeros((batch.rows, 2, width, len(batch.lengths)))
            for lane, (rng, length) in enumerate(zip(streams, batch.lengths, strict=False)):
                uniforms[:length, ..., lane] = np.moveaxis(rng.random((width, length, 2)), 0, -1)
            drawn = np.asarray(lanes.draw(forward, uniforms))[:, : draws - first]
            batch.unpack(lanes.states[drawn], paths[:, first : first + width])

    decoder.map(job)
    return loglik, paths


def sampled_paths(decoder: Batches, draws: int, seed: int) -> pd.DataFrame:
    (loglik, paths), logs = draw_states(decoder, draws, seed), decoder.logs
    spans = zip(logs.starts, logs.lengths, strict=True)
    draw, days = np.hstack([np.mgrid[:draws, start : start + length].reshape(2, -1) for start, length in spans])
    table = logs.keys().iloc[days].reset_index(drop=True)
    table.insert(1, "draw", draw + 1)
    return finish(
        decoder,
        loglik,
        table.assign(state=_named(decoder, paths[days, draw], logs.excluded[days])),
        logs.lengths * draws,
    )


def forecast(decoder: Batches, days: int) -> pd.DataFrame:
    loglik, every = (
        np.zeros(len(decoder.logs.lengths)),
        np.empty((days, len(decoder.states), len(decoder.logs.lengths))),
    )

    def job(lanes: Lanes) -> None:
        result = lanes.smooth(ahead=days)
        lanes.batch.scatter(result.log_likelihood, loglik)
        lanes.batch.scatter(_future(lanes, lanes.merged(result.probabilities), days), every)

    decoder.map(job, decoder.plan(ahead=days))
    table = _beside(
        decoder.logs.future_keys(days), np.moveaxis(every, -1, 0).reshape(-1, len(decoder.states)), decoder.states
    )
    return finish(decoder, loglik, table, days)


def first_passage(decoder: Batches, ends: np.ndarray, days: int) -> pd.DataFrame:
    """`ends`, [2, state], marks the targets and the states to avoid."""
    loglik, every = np.zeros(len(decoder.logs.lengths)), np.empty((days, 2, len(decoder.logs.lengths)))

    def job(lanes: Lanes) -> None:
        result = lanes.passage(
            np.pad(ends, ((0, 0), (0, len(lanes.states) - ends.shape[1]))), days
        )  # A first sojourn's row is no target.
        lanes.batch.scatter([_total(own) for own in np.transpose(result.log_predictive)], loglik)
        lanes.batch.scatter(_future(lanes, np.asarray(result.probabilities)[:, [REACHED, DIVERTED]], days), every)

    decoder.map(job, decoder.plan(ahead=days))
    reached, diverted = every.transpose(1, 2, 0)
    columns = {"probability": np.diff(reached, prepend=0.0).clip(0).ravel(), "cumulative": reached.ravel()}
    table = decoder.logs.future_keys(days).assign(**columns)
    return finish(decoder, loglik, table.assign(diverted=diverted.ravel()) if ends[1].any() else table, days)


def _future(lanes: Lanes, by_day: object, days: int) -> np.ndarray:
    return np.take_along_axis(np.asarray(by_day), lanes.batch.lengths + np.arange(days)[:, None, None], 0)


def _total(predictive: np.ndarray) -> float:
    """The days after an impossible one have no meaning."""
    return -np.inf if (predictive == -np.inf).any() else predictive.sum()


def _beside(keys: pd.DataFrame, values: np.ndarray | pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    return pd.concat([keys, pd.DataFrame(values, columns=names, copy=False)], axis=1)


def finish(decoder: Batches, loglik: np.ndarray, table: pd.DataFrame, rows: np.ndarray | int) -> pd.DataFrame:
    """The table has so many `rows` for each subject."""
    if np.isfinite(loglik).all():
        return table
    raise SubjectsFailedError(
        decoder.failures(loglik), table[np.repeat(np.isfinite(loglik), rows)].reset_index(drop=True)
    )
