"""The paper's method: find the periods, then what is tracked when, then decode each stretch with a model cut to fit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hsmm_jax import tables
from hsmm_jax.components import sojourns
from hsmm_jax.components.emissions import Bernoulli
from hsmm_jax.components.missingness import Missingness
from hsmm_jax.decoding import Decoder, Lanes, Result
from hsmm_jax.logs import Logs
from hsmm_jax.model import HSMM
from hsmm_jax.reproductive.states import SIGNS
from latent_core.batches import Batch
from latent_core.errors import InputError

CONFIDENT, TRUST = 0.75, 0.75
# The daily chance of a period, and of logging a pregnancy test, an LH test, mucus and a temperature.
_COLUMNS = ("period", "preg", "LH", "mucus", "temp")
_CHANCES = {
    "b": (1 / 5, 0, 0, 0, 0),
    "bp": (1 / 5, 1 / 100, 1 / 1000, 1 / 1000, 1 / 2000),
    "b_tests": (1 / 5, 1 / 100, 1 / 60, 1 / 1000, 1 / 2000),
    "no_temp": (1 / 5, 1 / 100, 1 / 100, 1 / 100, 1 / 2000),
    "no_mucus": (1 / 5, 1 / 100, 1 / 100, 1 / 1000, 1 / 100),
    "full": (1 / 5, 1 / 100, 1 / 100, 1 / 10, 1 / 5),
    "transition": (1, 1 / 100, 1 / 100, 1 / 50, 1 / 20),
}
TRACKED = {
    "b": (),
    "bp": ("preg",),
    "b_tests": ("preg", "LH"),
    "no_temp": ("preg", "LH", "mucus"),
    "no_mucus": ("preg", "LH", "temp"),
    "full": SIGNS,
}
_SILENT = {"M": 0.45, "Ano": 0.45, "L": 0.45, "AB": 0.15, "PP": 0.55, "BF": 0.55}


def tracking_model() -> HSMM:
    evenly = dict.fromkeys(TRACKED, 1 / len(TRACKED))
    return HSMM(
        initial=evenly,
        transitions={**{name: {"transition": 1} for name in TRACKED}, "transition": evenly},
        sojourns={**dict.fromkeys(TRACKED, sojourns.Uniform(min=289, max=3938)), "transition": sojourns.Uniform(max=5)},
        emissions={
            column: Bernoulli({name: row[index] for name, row in _CHANCES.items()})
            for index, column in enumerate(_COLUMNS)
        },
    )


def reduced_model(model: HSMM, behaviour: str) -> HSMM:
    """Without what the behaviour's signs cannot tell apart."""
    tracked, laws = TRACKED[behaviour], dict(model.sojourns)
    if behaviour in ("b", "bp"):
        laws["Lut"] = sojourns.Fixed(11)
    if "mucus" not in tracked:
        laws["hE"] = sojourns.Fixed(3)
    barred = ["lE"] * (behaviour == "b") + ["Ano"] * ("temp" not in tracked)
    exits = {state: chance for state, chance in model.transitions["hE"].items() if state not in barred}
    exits = {state: chance / sum(exits.values()) for state, chance in exits.items()}
    return replace(model, sojourns=laws, transitions={**model.transitions, "hE": exits})


def label_by_stretch(model: HSMM, logs: Logs, all_probabilities: bool) -> pd.DataFrame:
    if "bleeding" not in logs.variables:
        raise InputError("the hierarchical method finds periods first, so it needs the column 'bleeding'")
    stretches, states = _Stretches(model, logs), model.states
    ends = logs.starts + logs.lengths
    _, _, rough = stretches.decode(model, "b", logs, logs.starts, ends)
    is_period, is_birth = (rough[:, states.index(state)] > CONFIDENT for state in ("M", "B"))
    confident = np.select([is_period, is_birth], [states.index("M"), states.index("B")], np.nan)
    labelled = replace(logs.with_labels(confident, TRUST), label_rule="paper")

    behaviours, starts, own_ends, stops = _split(logs, is_period)
    flat = Missingness({state: _SILENT.get(state, 0.5) for state in states}, dict.fromkeys(SIGNS, 0.5))
    loglik, path, every = np.zeros(len(logs.lengths)), np.zeros(len(is_period), int), np.empty_like(rough)
    for index, behaviour in enumerate(TRACKED):
        if not (own := behaviours == index).any():
            continue
        found = stretches.decode(replace(model, missingness=flat), behaviour, labelled, starts[own], stops[own])
        days = _days(starts[own], stops[own])
        kept = days < np.repeat(own_ends[own], (stops - starts)[own])  # The shared period goes to the later stretch.
        path[days[kept]], every[days[kept]] = found[1][kept], found[2][kept]
        np.add.at(loglik, logs.codes[starts[own]], found[0])
    chosen = every[np.arange(len(path)), path]
    table = tables.label_table(stretches.whole, path, chosen, every if all_probabilities else every[:, :0])
    return tables.finish(stretches.whole, loglik, table, logs.lengths)


def _split(logs: Logs, is_period: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each stretch's behaviour, its first day, the next one's first, and the day after the period that they share."""
    seen = {name: ~np.isnan(logs.columns.get(name, np.full(len(is_period), np.nan))) for name in SIGNS}
    columns = {name: np.where(logs.excluded, np.nan, own) for name, own in (seen | {"period": is_period}).items()}
    tracking = Decoder(tracking_model(), Logs(logs.panel, _COLUMNS, columns, logs.lengths))
    path = np.empty(len(is_period), int)
    tracking.map(lambda lanes: lanes.batch.unpack(lanes.viterbi().states, path))

    is_first = np.isin(np.arange(len(path)), logs.starts)
    runs = np.flatnonzero(is_first | np.r_[True, np.diff(is_period)])  # of days with and without a period
    changes = np.flatnonzero(~is_first & (np.r_[0, path[:-1]] == len(TRACKED)) & (path < len(TRACKED)))
    shared, run_ends = runs.searchsorted(changes - 1, "right") - 1, np.r_[runs[1:], len(path)]
    in_period = is_period[changes - 1] & ~is_first[runs[shared]]  # Among excluded days, a change can fall anywhere.
    starts = np.r_[logs.starts, np.where(in_period, runs[shared], changes)]
    overlaps = np.r_[logs.starts, np.where(in_period, run_ends[shared], changes)]
    order = np.argsort(starts)
    return (
        path[np.r_[logs.starts, changes]][order],
        starts[order],
        *(np.r_[own[order][1:], len(path)] for own in (starts, overlaps)),
    )


def _days(starts: Iterable[int], stops: Iterable[int]) -> np.ndarray:
    return np.concatenate([np.arange(start, stop) for start, stop in zip(starts, stops, strict=True)])


class _Stretches:
    def __init__(self, model: HSMM, logs: Logs) -> None:
        self.whole = Decoder(model, logs)

    def decode(
        self, model: HSMM, behaviour: str, logs: Logs, starts: np.ndarray, stops: np.ndarray
    ) -> Sequence[np.ndarray]:
        """Each stretch's log-likelihood, and for its days the Viterbi path and the states' probabilities."""
        days, variables = (
            _days(starts, stops),
            tuple(name for name in logs.variables if name in ("bleeding", *TRACKED[behaviour])),
        )
        own = replace(
            logs,
            variables=variables,
            columns={name: values[days] for name, values in logs.columns.items()},
            lengths=stops - starts,
        )
        loglik, path, _, every = tables.best_paths(
            _SharedShapes(reduced_model(model, behaviour), own, self.whole), "viterbi", True
        )
        if (failed := ~np.isfinite(loglik)).any():  # The user's labels may need what was cut from the model.
            again = tables.best_paths(_SharedShapes(model, own, self.whole), "viterbi", True)
            rows = np.repeat(failed, own.lengths)
            loglik[failed], path[rows], every[rows] = again[0][failed], again[1][rows], again[3][rows]
        return loglik, path, every


class _SharedShapes(Decoder):
    """Runs in the shapes of another decoder, so that the reduced models are compiled as one."""

    def __init__(self, model: HSMM, logs: Logs, other: Decoder) -> None:
        super().__init__(model, logs)
        self._batches, self._chain = self.plan(like=other.plan()), other.layout.dynamics.fill(other.working).chain()

    def map(
        self, job: Callable[[Lanes], Result], batches: list[Batch] | None = None, working: np.ndarray | None = None
    ) -> list[Result]:
        def padded(lanes: Lanes) -> Result:
            longest = tuple(np.maximum(lanes.chain.longest, self._chain.longest).tolist())
            return job(lanes._replace(chain=replace(lanes.chain, longest=longest, routes=self._chain.routes)))

        return super().map(padded, batches or self._batches, working)
