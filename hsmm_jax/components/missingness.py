"""Informative missingness: what is not logged says something about the state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hsmm_jax.components.by_state import ByState, numbers_by_state, require_each
from latent_core.documents import as_mapping
from latent_core.errors import require_one_of


@dataclass(frozen=True)
class Missingness:
    """Nothing is logged with probability `p`. Otherwise each variable is skipped with its probability in `q`.

    A variable that `q` does not name is never skipped.
    """

    p: ByState = 0.0
    q: Mapping[str, ByState] = field(default_factory=dict)

    def arrays(self, states: Sequence[str], variables: Sequence[str]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        def chances(values: ByState, what: str) -> np.ndarray:
            numbers = numbers_by_state(values, states, what)
            require_each((numbers >= 0) & (numbers <= 1), states, what, "lie between 0 and 1")
            return numbers

        for name in as_mapping(self.q, "q"):
            require_one_of("variable in q:", name, variables)
        return chances(self.p, "p"), {name: chances(self.q.get(name, 0.0), f"q of '{name}'") for name in variables}
