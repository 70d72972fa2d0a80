"""How accurate and how well calibrated are the labels, when the model of logging is right and when it is not?"""

import argparse
import itertools

import pandas as pd

from hsmm_jax import reproductive

parser = argparse.ArgumentParser("python -m experiments.hsmm", description=__doc__)
parser.add_argument("--users", type=int, default=500)
users, habits, rows = parser.parse_args().users, ("typical", "diligent"), []

for logging in habits:
    logs = reproductive.model(logging).simulate(users, days=1000)
    for assumed, path in itertools.product(habits, ("most-correct", "viterbi")):
        labels = reproductive.model(assumed).label(logs, path=path)
        scores = {"days right": (labels["state"] == logs["true_state"]).mean(), "stated": labels["probability"].mean()}
        rows.append({"users log": logging, "model assumes": assumed, "path": path} | scores)
print(pd.DataFrame(rows).round(3).to_string(index=False))
