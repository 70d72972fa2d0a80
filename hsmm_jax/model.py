"""The general hidden semi-Markov model, with named states, on pandas tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args

import numpy as np
import pandas as pd

from hsmm_jax.components.by_state import distribution, each_state, log
from hsmm_jax.components.emissions import Emission
from hsmm_jax.components.missingness import Missingness
from hsmm_jax.components.observation import Observation
from hsmm_jax.components.sojourns import Sojourn
from hsmm_jax.decoding import Decoded, PathKind, Wanted, decode, first_impossible_days
from hsmm_jax.kernels import Chain
from hsmm_jax.logs import LONGEST_LOG, Logs, Preparation, read_logs
from hsmm_jax.results import ExpectedCounts
from hsmm_jax.simulate import simulate_logs
from latent_core.documents import as_count, as_mapping, as_seed
from latent_core.errors import InputError, SubjectsFailedError, naming, require_one_of
from latent_core.panel import Table

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True, repr=False)
class HSMM:
    """A model whose states are the keys of `sojourns`, in that order.

    `initial` and the rows of `transitions` may leave out states that have probability 0. Without
    `missingness`, a value that was not logged says nothing about the state.

    The methods take `logs`, a DataFrame or a file with a row per subject and time and a column per
    variable. `time` names a column of whole numbers or dates; by default it is `date` or else `day`.
    If no path can explain some subject's log they raise `SubjectsFailedError`, which holds the rest.
    """

    initial: Mapping[str, float]
    transitions: Mapping[str, Mapping[str, float]]
    sojourns: Mapping[str, Sojourn]
    emissions: Mapping[str, Emission]
    missingness: Missingness | None = None
    preparation: Preparation | None = None
    chain: Chain = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "chain", self._checked_chain())
        if not as_mapping(self.emissions, "emissions"):
            raise InputError("emissions must describe at least one variable")
        self.observation()

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(self.sojourns)

    def __repr__(self) -> str:
        return f"HSMM(states: {', '.join(self.states)}; variables: {', '.join(self.emissions)})"

    def score(
        self, logs: Table, *, subject: str = "user", time: str | None = None, best_path: bool = False
    ) -> pd.DataFrame:
        """Each subject's `loglik` and, with `best_path`, the likeliest path's `best_path_logprob`."""

        def table(logs: Logs, decoded: Decoded, succeeded: np.ndarray) -> pd.DataFrame:
            scores = pd.DataFrame({subject: logs.panel.subjects, "loglik": decoded.loglik})
            if best_path:
                scores["best_path_logprob"] = decoded.path_score
            return scores[succeeded].reset_index(drop=True)

        return self._run(logs, subject, time, Wanted(path="viterbi" if best_path else None), table)

    def label(
        self,
        logs: Table,
        *,
        subject: str = "user",
        time: str | None = None,
        path: PathKind = "most-correct",
        all_probabilities: bool = False,
    ) -> pd.DataFrame:
        """A `state` for each day, and its `probability`; `all_probabilities` adds `p_<state>` for every state.

        The states form the possible path with the most expected correct days, or the likeliest path
        if `path` is "viterbi".
        """
        require_one_of("path", path, get_args(PathKind))

        def table(logs: Logs, decoded: Decoded, succeeded: np.ndarray) -> pd.DataFrame:
            columns = {
                "state": pd.Categorical.from_codes(decoded.path, self.states),
                "probability": decoded.path_probability,
            }
            if all_probabilities:
                columns |= {f"p_{state}": decoded.probabilities[:, index] for index, state in enumerate(self.states)}
            return _by_day(logs, pd.DataFrame(columns), succeeded)

        return self._run(logs, subject, time, Wanted(probabilities=all_probabilities, path=path), table)

    def state_probabilities(self, logs: Table, *, subject: str = "user", time: str | None = None) -> pd.DataFrame:
        """P(state on a day | the subject's whole log), with a column per state."""

        def table(logs: Logs, decoded: Decoded, succeeded: np.ndarray) -> pd.DataFrame:
            return _by_day(logs, pd.DataFrame(decoded.probabilities, columns=self.states, copy=False), succeeded)

        return self._run(logs, subject, time, Wanted(probabilities=True), table)

    def expected_counts(self, logs: Table, *, subject: str = "user", time: str | None = None) -> ExpectedCounts:
        """How often each first state, transition and sojourn length is expected to have occurred."""

        def table(logs: Logs, decoded: Decoded, succeeded: np.ndarray) -> ExpectedCounts:
            assert decoded.counts is not None
            return ExpectedCounts.named(decoded.counts, self.states)

        return self._run(logs, subject, time, Wanted(counts=True), table)

    def simulate(self, subjects: int, days: int | Sequence[int], *, seed: int = 0) -> pd.DataFrame:
        """Logs with columns `user`, `day`, the variables and `true_state`. `days` may differ by subject."""
        count = as_count(subjects, "subjects", 1, 10**9)
        lengths = np.array([as_count(length, "days", 1, LONGEST_LOG) for length in np.atleast_1d(days).tolist()])
        if len(lengths) not in (1, count):
            raise InputError(f"days must be one number, or one for each of the {count} subjects")
        lengths = np.broadcast_to(lengths, count)
        states, logs = simulate_logs(self.chain, self.observation(), self.emissions, lengths, as_seed(seed))
        logs.insert(0, "user", np.repeat(np.arange(1, count + 1), lengths))
        logs.insert(1, "day", logs.groupby("user").cumcount() + 1)
        return logs.assign(true_state=pd.Categorical.from_codes(states, self.states))

    def read(self, logs: Table, *, subject: str = "user", time: str | None = None) -> Logs:
        """The checked and prepared values, as the model sees them."""
        return read_logs(logs, self.emissions, subject, time, self.preparation)

    def observation(self, variables: Iterable[str] | None = None) -> Observation:
        """The emissions and missingness as arrays, for some of the variables or all."""
        names, arrays = list(self.emissions if variables is None else variables), []
        for name in names:
            with naming(f"variable '{name}'"):
                arrays.append(_instance(self.emissions[name], Emission).arrays(self.states))
        families = tuple(type(self.emissions[name]) for name in names)
        if self.missingness is None:
            return Observation(families, arrays, None, None)
        with naming("missingness"):
            p, q = _instance(self.missingness, Missingness).arrays(self.states, list(self.emissions))
        return Observation(families, arrays, p, np.array([q[name] for name in names]))

    def _checked_chain(self) -> Chain:
        states = tuple(as_mapping(self.sojourns, "sojourns"))
        if len(states) < 2:
            raise InputError("sojourns must describe at least two states")

        def law(chances: object, what: str) -> np.ndarray:
            return log(distribution(each_state(chances, states, what, absent=0.0), what))

        rows, pmfs = [], []
        for index, chances in enumerate(each_state(self.transitions, states, "transitions")):
            with naming(f"state '{states[index]}'"):
                rows.append(law(chances, "the transition probabilities"))
                if rows[-1][index] > -np.inf:
                    raise InputError(
                        "it has a transition to itself, but its sojourn law already says how long it lasts"
                    )
            with naming(f"the sojourn of state '{states[index]}'"):
                pmfs.append(_instance(self.sojourns[states[index]], Sojourn).log_pmf())
        return Chain.padded(law(self.initial, "the initial probabilities"), np.array(rows), pmfs)

    def _run(
        self,
        table: Table,
        subject: str,
        time: str | None,
        wanted: Wanted,
        present: Callable[[Logs, Decoded, np.ndarray], Result],
    ) -> Result:
        logs = self.read(table, subject=subject, time=time)
        observation = self.observation(logs.variables)
        decoded = decode(self.chain, observation, logs, wanted)
        succeeded = np.isfinite(decoded.loglik + decoded.path_score)
        result = present(logs, decoded, succeeded)
        if succeeded.all():
            return result
        panel, failed = logs.panel, np.flatnonzero(~succeeded)
        steps = panel.steps[panel.starts[failed]] + first_impossible_days(self.chain, observation, logs, failed)
        reasons = [
            f"the model gives this log probability 0, from {panel.time} {panel.show_time(step)} on"
            if loglik == -np.inf
            else "the computation failed; look for extreme values in this log"
            for loglik, step in zip(decoded.loglik[failed], steps, strict=True)
        ]
        raise SubjectsFailedError(pd.DataFrame({subject: panel.subjects[failed], "reason": reasons}), result)


def _by_day(logs: Logs, columns: pd.DataFrame, succeeded: np.ndarray) -> pd.DataFrame:
    table = pd.concat([logs.keys(), columns], axis=1)
    return table if succeeded.all() else table[np.repeat(succeeded, logs.lengths)].reset_index(drop=True)


def _instance(value: Any, kind: type[Result]) -> Result:
    if not isinstance(value, kind):
        raise InputError(f"expected a kind of {kind.__module__}.{kind.__name__}, but got {value!r}")
    return value
