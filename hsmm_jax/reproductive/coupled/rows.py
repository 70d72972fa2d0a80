"""The coupled chain, whose rows are pairs of a behaviour and a reproductive state.

Four behaviours are the sets of signs that a user tracks, and change only as a period begins. A user
in a `skipping` cycle does not log its period. One who is `quiet` hardly logs through a pregnancy and
after it; whether they go quiet is drawn after implantation, and again after a birth. The last day of
a quiet state that leads back to a cycle is a row of its own, which `silence.py` needs.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hsmm_jax.kernels import Chain
from hsmm_jax.kernels.routes import sparse_pairs
from hsmm_jax.model import HSMM
from hsmm_jax.reproductive.states import CYCLE, TRACKED_SETS

SETS = len(TRACKED_SETS)
SKIPPING, QUIET, LAST_QUIET_DAY = SETS, SETS + 1, SETS + 2
QUIET_STATES, QUIET_ENDS = ("PL", "PB1", "PB2", "PB3", "B", "PP", "BF"), ("PL", "PP", "BF")
_REDRAWN = 0.4  # how often a period brings a new draw of the tracked set
_KEEPS_SKIPPING = 0.6


class Choices(NamedTuple):
    """What decides a user's way through the chain, with the lanes on the last axis."""

    sets: np.ndarray  # [set]: how often each is drawn
    skipping: np.ndarray  # P(a cycle is skipped, after one that was not)
    quiet: np.ndarray  # P(going quiet)
    moves: np.ndarray  # [from, to] between reproductive states
    pmfs: Mapping[str, np.ndarray]  # [length - 1] for the states whose law is personal


class Rows:
    def __init__(self, model: HSMM) -> None:
        pairs = [(behaviour, state) for behaviour in range(SETS) for state in model.states]
        for behaviour, states in (SKIPPING, CYCLE), (QUIET, QUIET_STATES), (LAST_QUIET_DAY, QUIET_ENDS):
            pairs += [(behaviour, state) for state in states]
        self.index = {pair: row for row, pair in enumerate(pairs)}
        self.behaviours = np.array([behaviour for behaviour, _ in pairs])
        self.states = np.array([model.states.index(state) for _, state in pairs])
        self.names, self.initial, self.moves = (
            model.states,
            np.exp(model.chain.initial),
            np.exp(model.chain.transitions),
        )
        self.pmfs = {state: np.exp(law.log_pmf()) for state, law in model.sojourns.items()}
        self.means = np.array([pmf @ np.arange(1, len(pmf) + 1) for pmf in self.pmfs.values()])

        half = np.full(1, 0.5)
        possible = self._flows(Choices(np.ones((SETS, 1)), half, half, self.moves[..., None], {}))[1][..., 0] > 0
        self._routes = sparse_pairs(possible | np.diag(self.states == self.of("BF")))

    def of(self, state: str) -> int:
        return self.names.index(state)

    def chain(self, choices: Choices, days: int, *, rough: bool = False) -> Chain:
        """For logs of at most so many `days`. A `rough` one, at half the cost, has a geometric law for BF."""
        initial, transitions = self._flows(choices)
        pmfs, own = [], dict(choices.pmfs)
        if np.array_equal(self.pmfs["L"] > 0, self.pmfs["M"] > 0):  # Else any odd period would speak for a loss.
            own["L"] = own["M"]
        for row, (behaviour, state) in enumerate(self.index):
            pmf = own.get(state, self.pmfs[state][:, None])
            if behaviour == LAST_QUIET_DAY:
                pmf = np.ones((1, 1))
            elif behaviour == SKIPPING and state == "lE":  # Whatever stops the logging may also shift the cycle.
                pmf = (pmf + self.pmfs[state][:, None]) / 2
            elif rough and state == "BF":
                transitions[row] /= self.means[self.of(state)] + 1
                transitions[row, row], pmf = 1 - transitions[row].sum(0), np.ones((1, 1))
            elif behaviour == QUIET and state in QUIET_ENDS:
                pmf = pmf[1:] / pmf[1:].sum(0)
            # Lengths that outlast the log are all alike.
            pmfs.append(
                np.r_[pmf[:days], pmf[days:].sum(0, keepdims=True)] if state == "BF" and len(pmf) > days else pmf
            )
        with np.errstate(divide="ignore"):
            logs = [np.broadcast_to(np.log(pmf), (len(pmf), len(choices.quiet))) for pmf in pmfs]
            return Chain.padded(np.log(initial), np.log(transitions), logs, self._routes)

    def _flows(self, choices: Choices) -> tuple[np.ndarray, np.ndarray]:
        """The initial law, and the transitions."""
        flows = np.zeros((len(self.index) + 1, len(self.index), len(choices.quiet)))

        def enter(source: int, behaviours: Mapping[int, np.ndarray | float], state: str, chance: np.ndarray) -> None:
            for behaviour, share in behaviours.items():
                if behaviour == QUIET and state in QUIET_ENDS:
                    brief = self.pmfs[state][0]
                    flows[source, self.index[LAST_QUIET_DAY, state]] += chance * share * brief
                    share = share * (1 - brief)
                flows[source, self.index[behaviour, state]] += chance * share

        drawn = dict(enumerate(choices.sets))
        for state, chance in zip(self.names, self.initial, strict=True):
            quiet = choices.quiet * (state in QUIET_STATES)
            first = {behaviour: (1 - quiet) * share for behaviour, share in drawn.items()}
            enter(-1, first | ({QUIET: quiet} if state in QUIET_STATES else {}), state, chance)
        for (behaviour, state), row in self.index.items():
            if behaviour == QUIET and state in QUIET_ENDS:
                flows[row, self.index[LAST_QUIET_DAY, state]] = 1
                continue
            for target in np.flatnonzero(self.moves[self.of(state)]):
                following = _following(behaviour, state, self.names[target], choices)
                enter(row, following, self.names[target], choices.moves[self.of(state), target])
        return flows[-1], flows[:-1]


def _following(behaviour: int, state: str, target: str, choices: Choices) -> Mapping[int, np.ndarray | float]:
    """The law of the behaviour after a move from `state` to `target`."""
    drawn = dict(enumerate(choices.sets))
    if target == "M":
        skips, kept = (_KEEPS_SKIPPING, 0.0) if behaviour == SKIPPING else (choices.skipping, 1 - _REDRAWN)
        tracking = {own: (1 - skips) * ((1 - kept) * share + kept * (own == behaviour)) for own, share in drawn.items()}
        return {**tracking, SKIPPING: skips}
    if behaviour == SKIPPING:
        return {SKIPPING if target in CYCLE else 0: 1.0}
    if behaviour == LAST_QUIET_DAY:
        return drawn
    if behaviour != QUIET and state in ("P", "B"):
        return {behaviour: 1 - choices.quiet, QUIET: choices.quiet}
    return {behaviour: 1.0}
