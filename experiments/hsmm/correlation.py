"""Two states that differ only in the sign of a correlation, before and after fitting a joint table."""

import argparse
from dataclasses import replace

import pandas as pd

from hsmm_jax import HSMM, MultivariateNormal, Normal, accuracy, sojourns

parser = argparse.ArgumentParser("python -m experiments.hsmm.correlation", description=__doc__)
parser.add_argument("--correlation", type=float, default=0.8)
size = parser.parse_args().correlation

truth = HSMM(
    initial={"up": 0.5, "down": 0.5},
    transitions={"up": {"down": 1}, "down": {"up": 1}},
    sojourns=dict.fromkeys(["up", "down"], sojourns.Gamma(6, 2.5, max=60)),
    emissions={"pair": MultivariateNormal(["x", "y"], [0, 0], [1, 1], {"up": [size], "down": [-size]})},
)
logs, held_out = truth.simulate(40, 500, seed=0), truth.simulate(40, 500, seed=1)
independent = replace(truth, emissions={"x": Normal(0, 1), "y": Normal(0, 1)})
# The states start out exactly alike, so something must say which is which.
labels = logs[logs["user"] == 1].head(100).rename(columns={"true_state": "state"})

models = {"independent variables": independent, "the same, fitted": independent.fit(logs, labels=labels).model}
for bins in (2, 5, 10):
    models[f"joint table, {bins} bins"] = independent.with_joint_table(logs, bins=bins).fit(logs, labels=labels).model
models["the true model"] = truth
scores = {name: accuracy(model.label(held_out), held_out) for name, model in models.items()}
print(
    pd.DataFrame({name: {"days right": own.accuracy, "stated": own.stated} for name, own in scores.items()}).T.round(3)
)
