"""Draws of hidden paths and of the logs that they leave."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from hsmm_jax.components.emissions import Emission
from hsmm_jax.components.observation import Observation
from hsmm_jax.kernels import Chain


def simulate_logs(
    chain: Chain, observation: Observation, emissions: Mapping[str, Emission], lengths: np.ndarray, seed: int
) -> tuple[np.ndarray, pd.DataFrame]:
    """Each day's state and logged values, one subject after another."""
    rng = np.random.default_rng(seed)
    initial, transitions, sojourns = (
        np.exp(law).cumsum(-1) for law in (chain.initial, chain.transitions, chain.sojourns)
    )

    def pick(cumulative: np.ndarray) -> int:
        return int(cumulative.searchsorted(rng.random() * cumulative[-1], "right"))

    states = np.empty(lengths.sum(), int)
    for end, length in zip(np.cumsum(lengths), lengths, strict=True):
        day, state = end - length, pick(initial)
        while day < end:
            stop = min(day + 1 + pick(sojourns[state]), end)
            states[day:stop] = state
            day, state = stop, pick(transitions[state])

    def happens(chances: np.ndarray) -> np.ndarray:
        return rng.random(len(states)) < chances[states]

    silent, columns = False if observation.p is None else happens(observation.p), {}
    for index, (name, emission) in enumerate(emissions.items()):
        values = emission.draw(observation.emissions[index], states, rng)
        if observation.q is not None:
            values[silent | happens(observation.q[index])] = np.nan
        columns[name] = emission.decode(values)
    return states, pd.DataFrame(columns)
