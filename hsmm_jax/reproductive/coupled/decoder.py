"""The coupled chain, adapted to each user and ready for the kernels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from hsmm_jax.decoding import Batches, Lanes, Result
from hsmm_jax.kernels.smoothing import Smoothed
from hsmm_jax.logs import Logs
from hsmm_jax.model import HSMM
from hsmm_jax.reproductive import states
from hsmm_jax.reproductive.coupled.habits import Habits, Population
from hsmm_jax.reproductive.coupled.history import History, history_of
from hsmm_jax.reproductive.coupled.learning import Posterior, learn
from hsmm_jax.reproductive.coupled.likelihood import log_likelihoods
from hsmm_jax.reproductive.coupled.phases import Phases, has_long_cycles
from hsmm_jax.reproductive.coupled.report import describe
from hsmm_jax.reproductive.states import LONGEST_PERIOD
from latent_core.batches import Batch
from latent_core.compute import map_batches

_MADE_UP = 0.7  # the share of a period's excess that a steady user's early follicular phase takes back


class CoupledDecoder(Batches):
    """A user's result depends on their own log alone. Their `Habits` are the `parameters` of the lanes."""

    def __init__(self, model: HSMM, logs: Logs, spread: float = 1.0) -> None:
        """`spread` scales the prior for how much a user's phases vary."""
        super().__init__(logs, model.states)
        self.population, self.history = Population(model), history_of(logs)
        self._plain = model.layout().dynamics.fill(model.layout().working).chain()
        self._reports: list[pd.DataFrame] = []
        self.rows = self.population.rows
        is_published = model.sojourns["lE"] == states.model().sojourns["lE"]
        self._usual = Phases(self.rows, is_published, 1.0)  # The first pass, and so every flag, is always the same.
        self.phases = self._usual if spread == 1 else Phases(self.rows, is_published, spread)

    def map(self, job: Callable[[Lanes], Result], batches: list[Batch] | None = None) -> list[Result]:
        return map_batches(lambda batch: job(self._adapted(batch)), self.plan() if batches is None else batches)

    def most_correct(self, lanes: Lanes, probabilities: np.ndarray) -> np.ndarray:
        """The model's own chain allows the same sequences of states, and is far smaller."""
        labels, trust = (lanes.values[:, History._fields.index(name), None] for name in ("label", "trust"))
        states = np.arange(len(self.states))
        is_barred = (trust == 1) & (labels != states[:, None]) & ~np.isnan(labels)
        plain = lanes._replace(chain=self._plain, table=np.where(is_barred, -np.inf, 0.0), states=states)
        return super().most_correct(plain, probabilities)

    def looking_ahead(self, lanes: Lanes, smoothed: Smoothed, days: int) -> Lanes:
        """An unusually long period hardly delays the next one, so the phase after it makes up for some."""
        choices, (lengths, menses) = lanes.parameters.choices, (lanes.batch.lengths, self.states.index("M"))
        bleeding = lanes.merged(smoothed.probabilities)[:, menses]
        pmfs = {state: pmf.copy() for state, pmf in choices.pmfs.items()}
        for lane, length in enumerate(lengths):
            if len(certain := np.flatnonzero(bleeding[:length, lane] > 0.5)):
                excess = bleeding[max(certain[-1] - LONGEST_PERIOD, 0) : certain[-1] + LONGEST_PERIOD + 1, lane].sum()
                excess -= np.arange(1, len(pmfs["M"]) + 1) @ pmfs["M"][:, lane]
                ends = np.arange(len(pmfs["lE"]) + 1)
                cumulative = np.interp(
                    ends[1:-1] + _MADE_UP * lanes.parameters.steady[lane] * excess,
                    ends,
                    np.r_[0, pmfs["lE"][:, lane].cumsum()],
                )
                pmfs["lE"][:, lane] = 0.99 * np.diff(np.r_[0, cumulative, 1]).clip(0) + 0.01 * pmfs["lE"][:, lane]
        return lanes._replace(chain=self.rows.chain(choices._replace(pmfs=pmfs), lanes.batch.rows + days))

    def report(self) -> pd.DataFrame:
        """A row for each user who has been through `map`."""
        rows, panel = pd.concat(self._reports).groupby(level=0).first(), self.logs.panel
        return rows.set_axis(panel.subjects[rows.index].rename(panel.subject)).reset_index()

    def _adapted(self, batch: Batch) -> Lanes:
        values, days = batch.pack(self.history, np.nan), int(batch.lengths.max())
        day = History._make(np.ascontiguousarray(values[:days].swapaxes(0, 1)))
        is_long = has_long_cycles(day)
        habits = self.population.first_guess(day, batch.lengths, self._usual.predictive(is_long)[0])
        # One round of learning is enough: on simulated cohorts a second labels no more days correctly.
        lanes = self.lanes_for(batch, values, habits, rough=True)
        posterior = Posterior(self.population, np.asarray(lanes.smooth().probabilities)[:days], day)
        habits = learn(self.population, habits, day, posterior)
        pmfs, steady = self.phases.learn(lanes, posterior, is_long)
        habits = replace(habits, choices=habits.choices._replace(pmfs=pmfs), steady=steady)
        report = pd.DataFrame(describe(self.population, habits, day, posterior))[: len(batch.subjects)]
        self._reports.append(report.set_axis(batch.subjects))
        return self.lanes_for(batch, values, habits)

    def lanes_for(self, batch: Batch, values: np.ndarray, habits: Habits, rough: bool = False) -> Lanes:
        rows = self.rows
        form = tuple(rows.states.tolist()), tuple(rows.behaviours.tolist()), rows.of("B"), self.logs.label_rule
        table = log_likelihoods(*form, self.population.laws(habits), values, batch.lengths)
        return Lanes(batch, rows.chain(habits.choices, batch.rows, rough=rough), table, rows.states, values, habits)
