"""The simulation study of Xu, Chen, Zeng and Wang (2023): three outcomes, a treatment and a health state."""

import numpy as np
import pandas as pd

from mrss_jax.model import MRSS

PAPER_PARAMETERS = {
    **{f"{y}~{x}": beta for y in ("y1", "y2", "y3") for x, beta in (("x1", 1.0), ("x2", 2.0), ("t", 0.03))},
    "y1~a:treatment": -0.5,
    "y1~health": 0.1,
    "y2~a:treatment": 0.2,
    "y2~health": 0.2,
    "variance[y3]": 1.0,
    "transition[treatment,treatment]": 0.6,
    "transition[health,health]": 0.8,
    "drift[treatment]": 1.2,
    "drift[health]": 2.0,
    "noise[treatment,treatment]": 1.0,
    "noise[health,health]": 1.5,
}
"""The true values of the model's free parameters."""


def paper_model() -> MRSS:
    formula, states = "0 + x1 + x2 + t + a:treatment + health", ["treatment", "health"]
    families = {"y1": "bernoulli", "y2": "poisson", "y3": "gaussian"}
    return MRSS(
        time="t",
        states=states,
        drift=True,
        outcomes={name: {"family": family, "formula": formula} for name, family in families.items()},
        fixed={
            "y3~a:treatment": -1,
            "y3~health": 1,
            **{f"initial_mean[{state}]": 10 for state in states},
            **{f"initial_variance[{state}]": 0 for state in states},
        },
    )


def paper_data(subjects: int = 40, times: int = 30, treated: float = 0.3, seed: int = 0) -> pd.DataFrame:
    """One simulated study, in which each row is measured under treatment with probability `treated`."""
    rng = np.random.default_rng([seed, 1])
    design = {
        "subject": np.repeat(np.arange(1, subjects + 1), times),
        "t": np.tile(np.arange(1, times + 1), subjects),
        "a": rng.binomial(1, treated, subjects * times),
        "x1": np.repeat(rng.normal(-5, np.sqrt(2), subjects), times),
        "x2": np.repeat(rng.binomial(4, 0.5, subjects), times),
    }
    return paper_model().simulate(pd.DataFrame(design), PAPER_PARAMETERS, seed=seed)
