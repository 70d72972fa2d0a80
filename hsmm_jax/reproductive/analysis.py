"""From menstrual logs to labels, events, cycles and forecasts.

`logs` is a table, or an app's export. Every function takes the options of `hsmm_jax.logs.Reading`,
such as `labels` and `exclude`, and a `model` in place of the published one.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Unpack, get_args

import pandas as pd

from hsmm_jax import tables
from hsmm_jax.decoding import Batches, Decoder
from hsmm_jax.inference.priors import Weights
from hsmm_jax.inference.results import Fit
from hsmm_jax.logs import Reading, read_panel
from hsmm_jax.model import HSMM, MOST_ROWS
from hsmm_jax.reproductive import states
from hsmm_jax.reproductive.coupled.decoder import CoupledDecoder
from hsmm_jax.reproductive.coupled.phases import FORECAST_SPREAD
from hsmm_jax.reproductive.cycle_tables import cycles_on_paths
from hsmm_jax.reproductive.exports import open_logs
from hsmm_jax.reproductive.forecasts import next_periods
from hsmm_jax.reproductive.hierarchical import label_by_stretch
from hsmm_jax.reproductive.timing import event_table, events_on_paths
from hsmm_jax.tables import PathKind
from latent_core.documents import as_count, as_seed, as_share
from latent_core.errors import InputError, SubjectsFailedError, partly, require_one_of
from latent_core.panel import Table

Method = Literal["coupled", "hierarchical", "plain"]
LONGEST_ABSENCE = 45  # days without a row, after which a user may well have left the app for good


def label(
    logs: Table,
    *,
    method: Method = "coupled",
    path: PathKind | None = None,
    all_probabilities: bool = False,
    model: HSMM | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """A `state` and its `probability` for each user and day; see `HSMM.label`."""
    require_one_of("path", path or "viterbi", get_args(PathKind))
    if method == "hierarchical":
        if path == "most-correct":
            raise InputError("the hierarchical method joins Viterbi paths, and has no other")
        model = _checked(model, method)
        return label_by_stretch(model, model.read(logs, **reading), all_probabilities)
    return _run(logs, method, model, reading, lambda own: tables.labels(own, path or "most-correct", all_probabilities))


def sample_paths(
    logs: Table,
    draws: int = 20,
    *,
    seed: int = 0,
    method: Method = "coupled",
    model: HSMM | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """Whole paths drawn from their posterior: a `state` for each user, `draw` and day."""

    def job(decoder: Batches) -> pd.DataFrame:
        count = as_count(draws, "draws", 1, MOST_ROWS // int(decoder.logs.lengths.sum()))
        return tables.sampled_paths(decoder, count, as_seed(seed))

    return _run(logs, method, model, reading, job)


def events(
    logs: Table,
    *,
    level: float = 0.8,
    min_probability: float = 0.1,
    draws: int | None = None,
    seed: int = 0,
    method: Method = "coupled",
    model: HSMM | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """A row per period, ovulation, pregnancy, loss and birth: its `probability`, and when it began if it did.

    The day is the median, and `lower` to `upper` holds about `level`. With `draws`, each sampled path's events instead.
    """
    if draws is not None:
        return _then(
            lambda: sample_paths(logs, draws, seed=seed, method=method, model=model, **reading), events_on_paths
        )
    shares = as_share(level, "level"), as_share(min_probability, "min_probability")
    return _run(logs, method, model, reading, lambda decoder: event_table(decoder, *shares))


def cycles(
    logs: Table,
    *,
    by_day: bool = False,
    draws: int | None = None,
    seed: int = 0,
    method: Method = "coupled",
    model: HSMM | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """A row per cycle with its phase lengths or, `by_day`, a row per day with its place in its cycle.

    They are those of the labelled path or, with `draws`, of each sampled path.
    """
    options: dict[str, Any] = {"method": method, "model": model, **reading}
    return _then(
        lambda: label(logs, **options) if draws is None else sample_paths(logs, draws, seed=seed, **options),
        partial(cycles_on_paths, by_day=by_day),
    )


def forecast(
    logs: Table,
    *,
    level: float = 0.8,
    as_of: object = None,
    distribution: bool = False,
    method: Method = "coupled",
    model: HSMM | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """The expected first day of each user's `next_period`, given no pregnancy before it, and `p_pregnant` now.

    It is made from the last row, or from the day or date `as_of`. `lower` to `upper` holds about
    `level`. With `distribution`, the result has a `probability` for each coming day instead.
    """
    share = as_share(level, "level")
    if as_of is not None:
        subject = reading.get("subject", "user")
        panel = read_panel(open_logs(logs, subject), subject, reading.get("time"), ignore_clock=True)
        logs = panel.up_to(as_of, within=LONGEST_ABSENCE)
        if left_out := len(panel.subjects) - logs[subject].nunique():
            message = "%d users have no row in the %d days up to %s, and get no forecast."
            logging.getLogger("hsmm_jax").warning(message, left_out, LONGEST_ABSENCE, as_of)
    return _run(
        logs, method, model, reading, lambda decoder: next_periods(decoder, share, distribution), FORECAST_SPREAD
    )


def users(logs: Table, *, model: HSMM | None = None, **reading: Unpack[Reading]) -> pd.DataFrame:
    """What the coupled method learns about each user, and whether it is a `poor_fit`."""
    model = _checked(model, "coupled")
    decoder = CoupledDecoder(model, model.read(logs, **reading))
    return _then(lambda: tables.scores(decoder, False), lambda scores, *_: decoder.report().merge(scores.iloc[:, :1]))


def fit(logs: Table, *, model: HSMM | None = None, prior: Weights | None = None, seed: int = 0, **options: Any) -> Fit:
    """`HSMM.fit` along a path that the coupled method draws for each user, by default with a `prior` of 10.

    The plain model has one way of logging. Left to find the states itself, it would bend them to
    describe the different ways in which users log, and they would lose their meaning.
    """
    model, reading = (
        _checked(model, "coupled"),
        {name: options.pop(name) for name in Reading.__annotations__ if name in options},
    )
    table, where = (
        open_logs(logs, reading.get("subject", "user")),
        {name: reading[name] for name in ("subject", "time") if name in reading},
    )
    paths, failures = partly(lambda: sample_paths(table, 1, seed=seed, model=model, **reading))
    result = replace(
        model.fit(
            table,
            labels=paths,
            exclude=reading.get("exclude"),
            prior=10.0 if prior is None else prior,
            seed=seed,
            **where,
            **options,
        ),
        drawn_states=paths,
    )
    if failures is not None:
        raise SubjectsFailedError(failures, result)
    return result


def _checked(model: HSMM | None, method: str) -> HSMM:
    require_one_of("method", method, get_args(Method))
    if model is None:
        return states.model()
    if reason := states.why_not_reproductive(model, strict=method != "plain"):
        raise InputError(f"the {method} method needs the reproductive model or a fit of it, but {reason}")
    return model


def _run(
    logs: Table,
    method: str,
    model: HSMM | None,
    reading: Reading,
    job: Callable[[Batches], pd.DataFrame],
    spread: float = 1.0,
) -> pd.DataFrame:
    model = _checked(model, method)
    if method == "hierarchical":
        raise InputError("the hierarchical method gives labels and cycles, but has no posterior for this; use coupled")
    read = model.read(logs, **reading)
    decoder = CoupledDecoder(model, read, spread) if method == "coupled" else Decoder(model, read)
    result = job(decoder)
    if isinstance(decoder, CoupledDecoder) and len(poor := decoder.report().query("poor_fit")):
        logging.getLogger("hsmm_jax").warning(
            "The model fits %d of %d users badly, such as '%s': %s. `hsmm-jax users` lists them.",
            *(len(poor), len(decoder.logs.lengths), poor.iloc[0, 0], poor["reason"].iloc[0]),
        )
    return result


def _then(first: Callable[[], pd.DataFrame], second: Callable[[pd.DataFrame, str, str], pd.DataFrame]) -> pd.DataFrame:
    """Apply `second` to a table and the names of its subject and time columns, also if some subjects failed."""
    table, failures = partly(first)
    result = second(table, *[name for name in table.columns if name != "draw"][:2]) if len(table) else table
    if failures is not None:
        raise SubjectsFailedError(failures, result)
    return result
