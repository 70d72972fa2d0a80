"""One replicate of each of the paper's three experiments, as rows of a table."""

import time

import numpy as np
import pandas as pd

from experiments.mrss.baselines import FAMILIES, glmm, var_signals
from mrss_jax import Fit
from mrss_jax.examples import PAPER_PARAMETERS, paper_data, paper_model

# Subjects, times and the share of rows under treatment: each varies alone around the first.
SETTINGS = [
    (40, 30, 0.3),
    *((subjects, 30, 0.3) for subjects in (20, 60)),
    *((40, times, 0.3) for times in (15, 60)),
    *((40, 30, treated) for treated in (0.0, 0.15, 0.45, 0.6, 0.75, 0.9)),
]
STATES = [(1, 1), (0, 1), (1, 0), (2, 1), (1, 2), (2, 2)]  # of treatment and of health
BETA = pd.Series(PAPER_PARAMETERS).filter(regex="~(x1|x2|t)$")
TRAINED = 25
QUIET = {"likelihood": "laplace", "progress": False}


def simulated(setting: int, replicate: int) -> pd.DataFrame:
    return paper_data(*SETTINGS[setting], seed=replicate * len(SETTINGS) + setting)


def coefficients(setting: int, replicate: int) -> pd.DataFrame:
    """The outcomes take turns to have their coefficients tested at the true values."""
    data, began = simulated(setting, replicate), time.perf_counter()
    fit = paper_model().with_states(treatment=int(data["a"].any())).fit(data, **QUIET)
    ours = _errors(fit).assign(method="MRSS", seconds=time.perf_counter() - began)
    tested = BETA.filter(like=list(FAMILIES)[replicate % 3])
    ours["p_value"] = pd.Series(
        {name: fit.test(data, {name: value}, progress=False)["p_value"] for name, value in tested.items()}
    )
    theirs = [_errors(glmm(data, outcome)).assign(method="GLMM") for outcome in FAMILIES]
    keys = dict(zip(["subjects", "times", "treated"], SETTINGS[setting], strict=True))
    return pd.concat([ours, *theirs]).reset_index().assign(**keys, replicate=replicate)


def wrong_states(replicate: int) -> pd.DataFrame:
    data, tables = simulated(0, replicate), []
    for treatment, health in STATES:
        fit = paper_model().with_states(treatment=treatment, health=health).fit(data, max_iterations=200, **QUIET)
        criteria = {"aic": fit.aic, "bic": fit.bic} if fit.converged else {}
        tables.append(_errors(fit).assign(treatment=treatment, health=health, **criteria))
    return pd.concat(tables).reset_index().assign(replicate=replicate)


def predictions(replicate: int) -> pd.DataFrame:
    """Each method's one-step signal beside the true one, from the second time on."""
    data = simulated(0, replicate)
    forecast = paper_model().fit(data[data["t"] <= TRAINED], **QUIET).forecast(data, one_step=True)
    table = forecast.query("t > 1")[["subject", "t", "outcome", "signal", "signal_lower", "signal_upper"]]
    later = data.query("t > 1")
    shared = (later["x1"] + 2 * later["x2"] + 0.03 * later["t"]).to_numpy()[:, None]
    truth = (
        shared
        + np.outer(later["a"] * later["true_treatment"], [-0.5, 0.2, -1])
        + np.outer(later["true_health"], [0.1, 0.2, 1])
    )
    others = {name: own.ravel() for name, own in var_signals(data, TRAINED).items()}
    return table.rename(columns={"signal": "MRSS"}).assign(
        **others, truth=truth.ravel(), a=later["a"].repeat(3).to_numpy(), replicate=replicate
    )


def _errors(fit: Fit) -> pd.DataFrame:
    found = fit.parameters[fit.parameters.index.isin(BETA.index)]
    truth = BETA[found.index]
    error = found["estimate"] - truth if fit.converged else np.nan
    covered = ((found["lower"] < truth) & (truth < found["upper"])).where(found["se"].notna())
    return pd.DataFrame({"error": error, "covered": covered.astype(float), "converged": fit.converged})
