"""What Xu et al. compare with: a mixed model for each outcome, and vector autoregressions."""

import numpy as np
import pandas as pd
from scipy.special import logit

from mrss_jax import MRSS, Fit

FAMILIES = {"y1": "bernoulli", "y2": "poisson", "y3": "gaussian"}


def glmm(data: pd.DataFrame, outcome: str) -> Fit:
    """lme4's `y ~ x1 + x2 + t + (1 + a | subject)`, as an MRSS model whose states are constant."""
    effects = {"level": "level", "slope": "a:slope"} if data["a"].any() else {"level": "level"}
    formula = " + ".join(["x1", "x2", "t", *effects.values()])
    model = MRSS(
        time="t", random_effects=list(effects), outcomes={outcome: {"family": FAMILIES[outcome], "formula": formula}}
    )
    return model.fit(data, likelihood="laplace", progress=False)


def var_signals(data: pd.DataFrame, trained: int) -> dict[str, np.ndarray]:
    """One-step predictions as [subject, later time, outcome], by each subject's own VAR(1) and by their average.

    The binary outcome's prediction is a probability, which is kept within 1% of its ends to give a signal.
    """
    subjects = data["subject"].nunique()
    series = np.c_[data["y1"], np.log(data["y2"] + 0.5), data["y3"]].reshape(subjects, -1, 3)
    regressors = np.concatenate([series[:, :-1], data["a"].to_numpy().reshape(subjects, -1, 1)[:, 1:]], 2)
    own = np.linalg.pinv(regressors[:, : trained - 1]) @ series[:, 1:trained]
    predicted = {"individual VAR": regressors @ own, "pooled VAR": regressors @ own.mean(0)}
    return {
        name: np.dstack([logit(values[..., :1].clip(0.01, 0.99)), values[..., 1:]])
        for name, values in predicted.items()
    }
