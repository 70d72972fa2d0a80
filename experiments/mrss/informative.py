"""The bias from ignoring informative measurement, and its removal when the process is an outcome.

The state is a symptom's severity. In one study people skip the measurement when they are worse. In the other they
take medication when they are worse, which hides its benefit.
"""

import argparse
import itertools
from dataclasses import replace

import numpy as np
import pandas as pd

from experiments.workers import run_all
from mrss_jax import MRSS

SHARED = {
    "y~Intercept": 0,
    "y~severity": 1,
    "variance[y]": 0.5,
    "transition[severity,severity]": 0.7,
    "noise[severity,severity]": 0.51,
}
STUDIES = {
    "measured": ("severity", {"measures": "y"}, {"measured~severity": -1.5}, "y~Intercept"),
    "medicated": ("medicated + severity", {}, {"medicated~severity": 1.5, "y~medicated": -1}, "y~medicated"),
}


def replicate(process: str, seed: int) -> pd.DataFrame:
    formula, settings, values, target = STUDIES[process]
    outcomes = {"y": {"family": "gaussian", "formula": formula}}
    ignored = MRSS(states=["severity"], outcomes=outcomes, initial="stationary")
    modelled = replace(
        ignored, outcomes=outcomes | {process: {"family": "bernoulli", "formula": "severity", **settings}}
    )
    truth = SHARED | values | {f"{process}~Intercept": 0}
    data = modelled.simulate(
        pd.DataFrame({"subject": np.arange(64).repeat(32), "time": np.tile(range(32), 64)}), truth, seed=seed
    )
    rows = []
    for name, model in ("ignored", ignored), ("modelled", modelled):
        found = model.fit(data, progress=False).parameters.loc[target]
        keys = {"process": process, "parameter": target, "truth": truth[target], "analysis": name}
        rows.append(
            keys
            | {
                "bias": found["estimate"] - truth[target],
                "se": found["se"],
                "coverage": found["lower"] < truth[target] < found["upper"],
            }
        )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.mrss.informative", description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    found = run_all(replicate, itertools.product(STUDIES, range(parser.parse_args().replicates)))
    print(found.groupby(["process", "parameter", "truth", "analysis"]).mean().round(3).to_string())
