"""Each user's own laws for the phases of a cycle.

A phase follows a gamma law, whose mean and spread have a prior over a grid. Expected counts of its
lengths give a posterior, and the user's law is the posterior predictive. That needs many rounds
where only the sum of the phases is seen, so they run on a small chain of the ordinary cycle alone.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from hsmm_jax.decoding import Lanes
from hsmm_jax.kernels import Chain
from hsmm_jax.reproductive.coupled.learning import Posterior
from hsmm_jax.reproductive.coupled.rows import QUIET, Rows
from hsmm_jax.reproductive.states import CYCLE

ORDINARY_CYCLE = 29.3  # days; the published laws add up to 32.6
_UNUSUAL = 0.01  # the share of phases that follow the model's law instead of the user's
_ROUNDS = 6
_MISMATCH = -8.0  # in log-likelihood, for each day on the wrong side of "within an ordinary cycle"


class Prior(NamedTuple):
    between: float  # the sd of users' means, in days
    within: float  # a typical user's own sd, in days
    variety: float  # the sd of its log among users


_PRIORS = {
    "M": Prior(0.8, 1.2, 0.5),
    "lE": Prior(3.0, 1.8, 0.65),
    "hE": Prior(0.5, 1.2, 0.5),
    "Lut": Prior(1.0, 1.1, 0.5),
}
# Real phases partly make up for each other, so as independent ones they make a cycle's length too uncertain.
FORECAST_SPREAD = 0.6


class Phases:
    def __init__(self, rows: Rows, is_published: bool, spread: float) -> None:
        self.rows, self.grids = rows, {}
        for state, prior in _PRIORS.items():
            pmf, centre = rows.pmfs[state], rows.means[rows.of(state)]
            if state == "lE" and is_published:
                centre -= sum(rows.means[rows.of(own)] for own in CYCLE) - ORDINARY_CYCLE
            lengths = np.arange(1, len(pmf) + 1)
            means = np.linspace(max(centre - 4 * prior.between, 0.5), centre + 5 * prior.between, 60)[:, None, None]
            spreads = prior.within * np.geomspace(0.12, 5, 18)[:, None]
            logs = ((means / spreads) ** 2 - 1) * np.log(lengths) - lengths * means / spreads**2
            laws = special.softmax(np.where(pmf > 0, logs, -np.inf), -1).reshape(-1, len(pmf))
            laws = (1 - _UNUSUAL) * laws + _UNUSUAL * pmf
            distances = (means - centre) / prior.between, np.log(spreads / prior.within / spread) / prior.variety
            self.grids[state] = laws, np.log(laws + 1e-300), -(distances[0] ** 2 + distances[1] ** 2).reshape(-1, 1) / 2

    def predictive(
        self, counts: Mapping[str, np.ndarray] | None = None, *, typical: bool = False
    ) -> dict[str, np.ndarray]:
        """[length - 1, lane] by state, from counts of that shape.

        The `typical` law averages in logs, as variational Bayes does. Within a fit the predictive
        law would count the doubt about its parameters as spread, more so with each round.
        """
        found = {}
        for state, (laws, logs, prior) in self.grids.items():
            weights = special.softmax(prior if counts is None else prior + logs @ counts[state], 0)
            found[state] = (
                special.softmax(logs.T @ weights, 0) * laws[:1].T.astype(bool) if typical else laws.T @ weights
            )
        return found

    def learn(self, lanes: Lanes, posterior: Posterior, pmfs: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """The small chain has one more state, for all that is not an ordinary cycle."""
        cycle = np.array([[self.rows.index[behaviour, state] for state in CYCLE] for behaviour in range(QUIET)])
        by_behaviour = np.exp(np.asarray(lanes.table)[: len(posterior.states), cycle])
        chances = (by_behaviour * (posterior.behaviours[:, :, None] + 1e-9)).sum(1) + 1e-300
        ordinary = posterior.states[:, self.rows.states[cycle[0]]].sum(1) > 0.5
        table = np.zeros((lanes.batch.rows, len(CYCLE) + 1, len(lanes.batch.lengths)))
        table[: len(chances), :-1] = np.where(
            ordinary[:, None], np.log(chances / chances.max(1, keepdims=True) + 1e-30), _MISMATCH
        )
        table[: len(chances), -1] = np.where(ordinary, _MISMATCH, 0.0)
        moves = np.roll(np.eye(len(CYCLE) + 1), 1, 1)
        moves[-2:] = np.eye(len(CYCLE) + 1)[0], np.full(len(CYCLE) + 1, 0.01)
        moves[:, -1], moves[CYCLE.index("hE"), CYCLE.index("lE")] = [*[0.05] * len(CYCLE), 1], 0.01
        width = np.ones(len(lanes.batch.lengths))
        initial = np.r_[self.rows.initial[[self.rows.of(state) for state in CYCLE]], 0.1]
        for left in range(_ROUNDS)[::-1]:
            laws = [
                initial[:, None],
                moves[..., None],
                *(pmfs.get(state, self.rows.pmfs[state][:, None]) for state in CYCLE),
                np.ones((1, 1)),
            ]
            with np.errstate(divide="ignore"):
                first, following, *lengths = (np.log(law / law.sum(-2, keepdims=True) * width) for law in laws)
            counts = (
                lanes._replace(chain=Chain.padded(first, following, lengths), table=table).smooth(count=True).counts
            )
            assert counts is not None
            found = np.nan_to_num(counts.sojourns)
            pmfs = self.predictive(
                {state: found[CYCLE.index(state), : len(pmf)] for state, pmf in pmfs.items()}, typical=left > 0
            )
        return pmfs
