"""From values given by state name to checked arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from latent_core.documents import as_mapping, as_number
from latent_core.errors import InputError, require_one_of

ByState = float | Mapping[str, float]
"""One number for every state, or a number for each by name."""

SUM_TOLERANCE = 1e-6


def each_state(values: object, states: Sequence[str], what: str, absent: float | None = None) -> list[Any]:
    """The values in the order of `states`. Without `absent`, every state must be named."""
    given = as_mapping(values, what)
    for state in given:
        require_one_of(f"state in {what}:", state, states)
    if absent is None and (lacking := [state for state in states if state not in given]):
        raise InputError(f"{what}: nothing is given for state '{lacking[0]}'")
    return [given.get(state, absent) for state in states]


def numbers_by_state(values: object, states: Sequence[str], what: str) -> np.ndarray:
    listed = each_state(values, states, what) if isinstance(values, Mapping) else [values] * len(states)
    return np.array(
        [as_number(value, f"{what} in state '{state}'") for state, value in zip(states, listed, strict=True)]
    )


def require_each(valid: np.ndarray | np.bool, states: Sequence[str], what: str, rule: str) -> None:
    if not valid.all():
        raise InputError(f"{what} in state '{states[int(np.argmin(valid))]}' must {rule}")


def shares(values: object, what: str) -> np.ndarray:
    """Probabilities that sum to 1, but for rounding."""
    if not isinstance(values, list | tuple | np.ndarray):
        raise InputError(f"{what} must be a list of probabilities, but is {values!r}")
    probabilities = np.array([as_number(value, f"each of {what}") for value in values])
    if (probabilities < 0).any():
        raise InputError(f"{what} include a negative one")
    if abs(probabilities.sum() - 1) > SUM_TOLERANCE:
        raise InputError(f"{what} sum to {probabilities.sum():.7g}, not 1")
    return probabilities
