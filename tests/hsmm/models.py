"""Small models that several test files share, and so compile once."""

from dataclasses import replace

import pandas as pd

from hsmm_jax import HSMM, Categorical, Missingness, Normal
from hsmm_jax import sojourns as laws

CHAIN_H = HSMM(
    initial={"A": 1},
    transitions={"A": {"B": 1}, "B": {"A": 1}},
    sojourns={"A": laws.Nonparametric([0.2, 0.3, 0.5]), "B": laws.Uniform(max=2)},
    emissions={"seen": Categorical(["A", "B"], {"A": [1, 0], "B": [0, 1]})},
)
MIXED = HSMM(
    initial={"well": 0.7, "ill": 0.3},
    transitions={"well": {"ill": 1}, "ill": {"well": 0.4, "mending": 0.6}, "mending": {"well": 1}},
    sojourns={"well": laws.Gamma(2, 1.5, max=6), "ill": laws.Normal(2, 1, max=3), "mending": laws.Fixed(2)},
    emissions={
        "test": Categorical(["pos", "neg"], {"well": [0.1, 0.9], "ill": [0.8, 0.2], "mending": [0.4, 0.6]}),
        "fever": Normal({"well": 0, "ill": 2, "mending": 0.5}, sd=0.8),
    },
    missingness=Missingness(
        p={"well": 0.6, "ill": 0.1, "mending": 0.3}, q={"test": {"well": 0.9, "ill": 0.3, "mending": 0.5}, "fever": 0.2}
    ),
)


def seen(**logs):
    """Logs for chain H, with a dot for a blank day."""
    rows = [(user, day, level) for user, text in logs.items() for day, level in enumerate(text, 1)]
    return pd.DataFrame(rows, columns=["user", "day", "seen"])


def labelled(**labels):
    return seen(**labels).rename(columns={"seen": "state"})


def two_states(**changes):
    """A and B alternate, and last a few days each."""
    model = replace(
        CHAIN_H,
        initial={"A": 0.5, "B": 0.5},
        sojourns={"A": laws.Gamma(4, 2, max=30), "B": laws.Gamma(3, 2, max=30)},
        emissions={"x": Normal({"A": 0, "B": 2}, 1)},
    )
    return replace(model, **changes)
