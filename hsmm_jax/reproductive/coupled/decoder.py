"""The coupled chain, adapted to each user and ready for the kernels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from hsmm_jax.decoding import Batches, Lanes, Result
from hsmm_jax.logs import Logs
from hsmm_jax.model import HSMM
from hsmm_jax.reproductive import states
from hsmm_jax.reproductive.coupled.habits import Habits, Population
from hsmm_jax.reproductive.coupled.history import History, history_of
from hsmm_jax.reproductive.coupled.learning import Posterior, learn
from hsmm_jax.reproductive.coupled.likelihood import log_likelihoods
from hsmm_jax.reproductive.coupled.phases import Phases
from hsmm_jax.reproductive.coupled.report import describe
from hsmm_jax.reproductive.coupled.rows import QUIET
from hsmm_jax.reproductive.states import CYCLE
from latent_core.batches import Batch
from latent_core.compute import map_batches

_PHASE_ROUNDS = (5, 4)  # after each pass that learns the habits


class CoupledDecoder(Batches):
    """A user's result depends on their own log alone. Their `Habits` are the `parameters` of the lanes."""

    def __init__(self, model: HSMM, logs: Logs) -> None:
        super().__init__(logs, model.states)
        self.population, self.history = Population(model), history_of(logs)
        self._reports: list[pd.DataFrame] = []
        self.rows = self.population.rows
        self.phases = Phases(self.rows, is_published=model.sojourns["lE"] == states.model().sojourns["lE"])

    def map(self, job: Callable[[Lanes], Result], batches: list[Batch] | None = None) -> list[Result]:
        return map_batches(lambda batch: job(self._adapted(batch)), self.plan() if batches is None else batches)

    def report(self) -> pd.DataFrame:
        """A row for each user who has been through `map`."""
        rows, panel = pd.concat(self._reports).groupby(level=0).first(), self.logs.panel
        return rows.set_axis(panel.subjects[rows.index].rename(panel.subject)).reset_index()

    def _adapted(self, batch: Batch) -> Lanes:
        values, days = batch.pack(self.history, np.nan), int(batch.lengths.max())
        day = History._make(np.ascontiguousarray(values[:days].swapaxes(0, 1)))
        habits = self.population.first_guess(day, batch.lengths, self.phases.predictive())
        for turn, rounds in enumerate(_PHASE_ROUNDS):
            lanes = self._lanes(batch, values, habits)
            posterior = Posterior(self.population, np.asarray(lanes.smooth().probabilities)[:days], day)
            habits = learn(self.population, habits, day, posterior, is_first=turn == 0)

            cycle = np.array([[self.rows.index[behaviour, state] for state in CYCLE] for behaviour in range(QUIET)])
            chances = (np.exp(np.asarray(lanes.table)[:days, cycle]) * (posterior.behaviours[:, :, None] + 1e-9)).sum(1)
            ordinary = posterior.states[:, self.rows.states[cycle[0]]].sum(1) > 0.5
            pmfs = self.phases.refine(lanes, chances + 1e-300, ordinary, habits.choices.pmfs, rounds)
            habits = replace(habits, choices=habits.choices._replace(pmfs=pmfs))
        report = pd.DataFrame(describe(self.population, habits, day, posterior))[: len(batch.subjects)]
        self._reports.append(report.set_axis(batch.subjects))
        return self._lanes(batch, values, habits)

    def _lanes(self, batch: Batch, values: np.ndarray, habits: Habits) -> Lanes:
        rows = self.rows
        form = tuple(rows.states.tolist()), tuple(rows.behaviours.tolist()), rows.of("B"), self.logs.label_rule
        table = log_likelihoods(*form, self.population.laws(habits), values, batch.lengths)
        return Lanes(batch, rows.chain(habits.choices), table, rows.states, values, habits)
