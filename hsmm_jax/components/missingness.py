"""Informative missingness: what is not logged says something about the state.

A day's factor is  (1 - p) prod_seen (1 - q) prod_unseen q  +  p [nothing seen]
"""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hsmm_jax.components.by_state import ByState
from hsmm_jax.components.observation import Term, look_up
from hsmm_jax.components.parameters import Parameter, Scale, Values, libraries
from latent_core.compute import add_up
from latent_core.documents import Plain, as_mapping
from latent_core.errors import require_one_of


@dataclass(frozen=True)
class Missingness(Plain):
    """Nothing is logged with probability `p`. Otherwise each variable is skipped with its probability in `q`.

    A variable that `q` does not name is never skipped. `effects` gives covariates' slopes on the
    logit of `p`, and `q_effects` those on each variable's logit of `q`.
    """

    p: ByState = 0.0
    q: Mapping[str, ByState] = field(default_factory=dict)
    effects: Mapping[str, ByState] = field(default_factory=dict)
    q_effects: Mapping[str, Mapping[str, ByState]] = field(default_factory=dict)

    def term(self, states: Sequence[str], columns: Sequence[str], known: Sequence[str]) -> Term:
        """For the `columns` in use, among the model's `known` ones."""
        for name in (*as_mapping(self.q, "q"), *as_mapping(self.q_effects, "q_effects")):
            require_one_of("variable in q:", name, known)
        p = Parameter.read(("missingness", "p"), self.p, states, Scale.CHANCE, counted=True)
        parts = {"p": p.with_effects(("missingness", "effects"), self.effects)}
        for index, name in enumerate(columns):
            q = Parameter.read(("missingness", "q", name), self.q.get(name, 0.0), states, Scale.CHANCE, counted=True)
            parts[f"q{index}"] = q.with_effects(("missingness", "q_effects", name), self.q_effects.get(name, {}))
        arrays, slopes = (
            {name: own for name, (own, _) in parts.items()},
            {name: own for name, (_, own) in parts.items()},
        )
        return Term.of(log_chance_of_pattern, columns, arrays, slopes)


def log_chance_of_pattern(parameters: dict[str, Values], columns: list[Values]) -> Values:
    xp = libraries(*columns)[0]
    (silent, logging), skips = parameters["p"], [parameters[f"q{index}"] for index in range(len(columns))]
    blank = functools.reduce(operator.and_, map(xp.isnan, columns))
    nothing = xp.logaddexp(silent, logging + add_up(skip[0] for skip in skips))
    each = [
        look_up(skip, xp.where(blank, np.nan, ~xp.isnan(column))) for skip, column in zip(skips, columns, strict=True)
    ]
    return add_up([look_up(xp.stack(xp.broadcast_arrays(logging, nothing)), blank.astype(float)), *each])


def draw_unseen(parameters: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """[column, day], from each day's parameters."""

    def happens(name: str) -> np.ndarray:
        return rng.random(parameters[name].shape[-1]) < np.exp(parameters[name][0])

    return happens("p") | np.array([happens(f"q{index}") for index in range(len(parameters) - 1)])
