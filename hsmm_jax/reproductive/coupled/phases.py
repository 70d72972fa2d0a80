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
from hsmm_jax.reproductive.coupled.history import History, is_flow
from hsmm_jax.reproductive.coupled.learning import Posterior
from hsmm_jax.reproductive.coupled.rows import QUIET, Rows
from hsmm_jax.reproductive.states import CYCLE

ORDINARY_CYCLE = 29.3  # days; the published laws add up to 32.6
_UNUSUAL = 0.01  # the share of phases that follow the model's law instead of the user's
_ROUNDS = 8
_MISMATCH = -8.0  # in log-likelihood, for each day on the wrong side of "within an ordinary cycle"


class Prior(NamedTuple):
    between: float  # the sd of users' means, in days
    within: float  # a typical user's own sd, in days
    variety: float  # the sd of its log among users


# Users are of three kinds: with steady phases that add up to an ordinary cycle, with looser ones as in the paper,
# or with very long cycles.
_STEADY = {
    "M": Prior(0.8, 1.1, 0.45),
    "lE": Prior(2.8, 1.7, 0.65),
    "hE": Prior(0.5, 1.1, 0.5),
    "Lut": Prior(1.0, 1.1, 0.5),
}
_LOOSE = {
    "M": Prior(0.4, 1.7, 0.35),
    "lE": Prior(3.0, 2.3, 0.6),
    "hE": Prior(0.4, 1.8, 0.35),
    "Lut": Prior(1.0, 1.1, 0.6),
}
_LONG = _LOOSE | {"lE": Prior(4.0, 2.5, 0.5), "hE": Prior(9.0, 3.0, 0.5)}
_LONG_MEANS = {"lE": 24.0, "hE": 8.0}  # The model ends lE at 29 days, so hE takes the rest of a very long cycle.
_SHARES, _SHARES_IF_LONG = np.array([[0.93], [0.07], [1e-30]]), np.array([[0.01], [0.09], [0.9]])
# Steady phases partly make up for each other, so as independent ones they make a cycle's length too uncertain.
FORECAST_SPREAD = 0.5


def has_long_cycles(day: History) -> np.ndarray:
    """Whether a user's flows are never under 40 days apart, and at least twice under 100, [lane]."""
    begins = is_flow(day.level) & (day.since_flow > 15)
    return ~(begins & (day.since_flow < 40)).any(0) & ((begins & (day.since_flow < 100)).sum(0) >= 2)


class Phases:
    def __init__(self, rows: Rows, is_published: bool, spread: float) -> None:
        self.rows, self.grids = rows, {}
        excess = is_published * (sum(rows.means[rows.of(state)] for state in CYCLE) - ORDINARY_CYCLE)
        for state, steady in _STEADY.items():
            pmf, centre = rows.pmfs[state], rows.means[rows.of(state)]
            lengths, reach = np.arange(1, len(pmf) + 1), 4 * steady.between
            means = np.linspace(max(centre - reach, 0.5), centre + reach, 40)
            means = np.r_[means, np.arange(means[-1] + 1, len(pmf) * (state in _LONG_MEANS))]
            means, spacing = means[:, None, None], np.gradient(means)[:, None, None]
            spreads = steady.within * np.geomspace(0.12, 6, 16)[:, None]
            logs = ((means / spreads) ** 2 - 1) * np.log(lengths) - lengths * means / spreads**2
            laws = special.softmax(np.where(pmf > 0, logs, -np.inf), -1).reshape(-1, len(pmf))
            own_means = (laws @ lengths).reshape(len(means), -1, 1)  # A law that is cut off has another mean.
            kinds = [
                (steady._replace(within=spread * steady.within), centre - excess * (state == "lE")),
                (_LOOSE[state], centre - excess * (state == "lE") / 2),
                (_LONG[state], _LONG_MEANS.get(state, centre)),
            ]
            priors = [
                special.log_softmax(
                    np.log(spacing)
                    - (
                        ((own_means - mean) / prior.between) ** 2
                        + (np.log(spreads / prior.within) / prior.variety) ** 2
                    )
                    / 2
                )
                for prior, mean in kinds
            ]
            laws = (1 - _UNUSUAL) * laws + _UNUSUAL * pmf
            self.grids[state] = laws, np.log(laws + 1e-300), np.reshape(priors, (len(kinds), -1, 1))

    def predictive(
        self, is_long: np.ndarray, counts: Mapping[str, np.ndarray] | None = None, *, typical: bool = False
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """[length - 1, lane] by state, from counts of that shape, and P(the user is of the steady kind).

        The `typical` law averages in logs, as variational Bayes does. Within a fit the predictive
        law would count the doubt about its parameters as spread, more so with each round.
        """
        weights, kinds, found = {}, np.log(np.where(is_long, _SHARES_IF_LONG, _SHARES)), {}
        for state, (_, logs, priors) in self.grids.items():
            fits = priors if counts is None else priors + logs @ counts[state]
            weights[state] = np.exp(fits - fits.max((0, 1))) + 1e-300
            kinds = kinds + np.log(weights[state].sum(1))
        kinds = special.softmax(kinds, 0)
        for state, (laws, logs, _) in self.grids.items():
            own = (weights[state] * (kinds / weights[state].sum(1))[:, None]).sum(0)
            found[state] = special.softmax(logs.T @ own, 0) * (laws[:1].T > 0) if typical else laws.T @ own
        return found, kinds[0]

    def learn(
        self, lanes: Lanes, posterior: Posterior, is_long: np.ndarray
    ) -> tuple[Mapping[str, np.ndarray], np.ndarray]:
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
        pmfs, steady = self.predictive(is_long)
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
            pmfs, steady = self.predictive(
                is_long, {state: found[CYCLE.index(state), : len(pmf)] for state, pmf in pmfs.items()}, typical=left > 0
            )
        return pmfs, steady
