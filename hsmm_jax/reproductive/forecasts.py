"""When the next period begins, given that no pregnancy comes first."""

from typing import Any

import numpy as np
import pandas as pd

from hsmm_jax import tables
from hsmm_jax.decoding import Batches, Lanes
from hsmm_jax.kernels.passage import REACHED
from hsmm_jax.reproductive.states import LONGEST_PERIOD, POST_PARTUM, PREGNANT

HORIZON, POST_PARTUM_HORIZON = 200, 1200  # days, beyond which next to nothing is left


def next_periods(decoder: Batches, level: float, distribution: bool) -> pd.DataFrame:
    logs, panel = decoder.logs, decoder.logs.panel
    pregnant, post_partum, menses, implanting = (
        np.isin(decoder.states, own) for own in (PREGNANT, POST_PARTUM, "M", "P")
    )
    loglik, p_pregnant = np.zeros((2, len(logs.lengths)))
    pmfs: list[Any] = [None] * len(logs.lengths)

    def job(lanes: Lanes) -> None:
        smoothed, lengths, lane = (
            lanes.smooth(ahead=LONGEST_PERIOD),
            lanes.batch.lengths,
            np.arange(len(lanes.batch.lengths)),
        )
        now = lanes.merged(np.asarray(smoothed.probabilities)[lengths - 1, :, lane].T)
        lanes.batch.scatter(smoothed.log_likelihood, loglik)
        lanes.batch.scatter(now[pregnant].sum(0).clip(0, 1), p_pregnant)
        # A small chance that the last bleeding was a birth would add weeks to the mean, so it counts only if likely.
        has_born = now[post_partum].sum(0) > 0.5
        ahead = np.where(has_born & (lengths > 0), POST_PARTUM_HORIZON, HORIZON)
        lanes = decoder.looking_ahead(lanes, smoothed, ahead.max())
        table = np.pad(lanes.table, ((0, ahead.max()), (0, 0), (0, 0)))
        ruled_out = (pregnant | (post_partum & ~has_born[:, None])) & (lengths[:, None] > 0)
        table[lengths - 1, :, lane] -= np.where(ruled_out, np.inf, 0.0)[:, lanes.states]
        passage = lanes._replace(table=table).passage(np.array([menses, implanting])[:, lanes.states], ahead)
        reached, is_open = (
            np.asarray(passage.probabilities)[:, REACHED],
            np.isfinite(np.asarray(passage.log_predictive).sum(0)),
        )
        for own, subject in enumerate(lanes.batch.subjects):
            pmf = np.diff(reached[lengths[own] : lengths[own] + ahead[own], own], prepend=0.0).clip(0)
            pmfs[subject] = pmf / pmf.sum() if is_open[own] and pmf.sum() > 0 else np.full(1, np.nan)

    decoder.map(job, decoder.plan(ahead=LONGEST_PERIOD))
    for subject in np.flatnonzero(logs.excluded[logs.starts + logs.lengths - 1]):
        pmfs[subject], p_pregnant[subject] = np.full(1, np.nan), np.nan
    last = logs.first_steps + logs.lengths - 1
    if distribution:
        rows = np.array([len(pmf) for pmf in pmfs])
        codes, ahead = np.repeat(np.arange(len(rows)), rows), np.concatenate([np.arange(count) + 1 for count in rows])
        return tables.finish(
            decoder,
            loglik,
            panel.keys(codes, last[codes] + ahead).assign(ahead=ahead, probability=np.concatenate(pmfs)),
            rows,
        )
    means, (lower, upper) = (
        np.array([pmf @ np.arange(1, len(pmf) + 1) for pmf in pmfs]),
        np.transpose([interval(pmf, level) for pmf in pmfs]),
    )
    columns = {"next_period": last + means, "lower": last + 1 + lower, "upper": last + 1 + upper}
    table = pd.DataFrame(
        {panel.subject: panel.subjects}
        | {name: panel.as_times(own, whole=name != "next_period") for name, own in columns.items()}
    )
    return tables.finish(decoder, loglik, table.assign(p_pregnant=p_pregnant, days_ahead=means), 1)


def interval(pmf: np.ndarray, level: float) -> tuple[float, float]:
    """The first and last index of a run whose mass is nearest to `level`, among the likeliest runs of each length.

    Quantiles would be rounded outwards to whole days, and cover far more.
    """
    if np.isnan(pmf).any():
        return np.nan, np.nan
    cumulative, best = np.r_[0, pmf.cumsum()], (np.inf, 0, 0)
    for width in range(1, len(pmf) + 1):
        masses = cumulative[width:] - cumulative[:-width]
        first = int(masses.argmax())
        best = min(best, (abs(masses[first] - level), first, first + width - 1))
        if masses[first] >= level:
            break
    return best[1], best[2]
