"""Are models like the paper's motor, memory and voice models recovered?

Its mPower data are not open, so these are simulated.
Each task has features and its own indicator of being done just after medication. Controls never take any.
"""

import argparse
import itertools

import numpy as np
import pandas as pd

from experiments.workers import run_all
from mrss_jax import MRSS

MODELS = {
    "motor": ({"tap": 3, "walk": 3}, ["treatment", "daytime", "health", "gait"]),
    "memory": ({"memory": 1}, ["treatment", "health"]),
    "voice": ({"voice": 8}, ["treatment", "daytime", "health"]),
}
PERSISTENCE = {"treatment": 0.6, "daytime": 0.7, "health": 0.9, "gait": 0.5}


def model_and_truth(name: str) -> tuple[MRSS, pd.Series]:
    (tasks, states), rng = MODELS[name], np.random.default_rng(0)
    outcomes, truth, separate = {}, {}, ["dynamics"]
    fixed = {"transition[treatment,treatment]@control": 0, "noise[treatment,treatment]@control": 0}
    for task, features in tasks.items():
        gate = f"{task}_medicated"
        gated = {"treatment": f"{gate}:treatment", "daytime": "morning:daytime"}
        loadings = [gated.get(state, state) for state in states if state != "gait" or task == "walk"]
        for feature in (f"{task}{number}" for number in range(1, features + 1)):
            outcomes[feature] = {"family": "gaussian", "formula": " + ".join(["age", gate, *loadings])}
            truth |= {f"{feature}~{term}": rng.choice([-1, 1]) * rng.uniform(0.5, 1.2) for term in (gate, *loadings)}
            truth |= {
                f"{feature}~{term}@{group}": rng.normal(0, 0.5)
                for term in ("Intercept", "age")
                for group in ("control", "patient")
            }
            truth[f"variance[{feature}]"] = rng.uniform(0.3, 0.8)
            separate += [f"{feature}~Intercept", f"{feature}~age"]
        outcomes[gate] = {"family": "bernoulli", "formula": "health"}
        truth |= {f"{gate}~Intercept@patient": -0.3, f"{gate}~health": -0.8}
        fixed[f"{gate}~Intercept@control"] = -30
        separate.append(f"{gate}~Intercept")
    for state, (group, power) in itertools.product(states, [("control", 2), ("patient", 1)]):
        truth |= {
            f"transition[{state},{state}]@{group}": PERSISTENCE[state] ** power,
            f"noise[{state},{state}]@{group}": 0.5 / power,
        }
    settings = {"step": "1 day", "initial": "stationary", "group": "diagnosis", "separate": separate, "fixed": fixed}
    return MRSS(states=states, outcomes=outcomes, **settings), pd.Series(truth).drop(list(fixed), errors="ignore")


def simulated(name: str, seed: int, subjects: int = 96, rows: int = 48) -> pd.DataFrame:
    """Tasks at random times in a month, so a day may have several rows or none. A tenth of the features are lost."""
    (model, truth), rng = model_and_truth(name), np.random.default_rng(seed)
    times = pd.Timestamp("2015-03-09") + pd.to_timedelta(rng.integers(0, 30 * 24, subjects * rows), "h")
    design = {
        "subject": np.arange(subjects).repeat(rows),
        "time": times,
        "morning": (times.hour < 12) * 1,
        "age": rng.normal(size=subjects).repeat(rows),
        "diagnosis": np.resize(["patient", "patient", "control"], subjects).repeat(rows),
    }
    data = model.simulate(pd.DataFrame(design), truth, seed=seed)
    features = [own for own in model.outcomes if not own.endswith("medicated")]
    return data.assign(**{own: data[own].mask(rng.random(len(data)) < 0.1) for own in features})


def replicate(name: str, seed: int, likelihood: str = "sampled") -> pd.DataFrame:
    """Each free parameter's error in standard errors. The true states are rescaled to the units that the fit pinned."""
    (model, truth), data = model_and_truth(name), simulated(name, seed)
    fit = model.fit(data, likelihood=likelihood, progress=False)
    for anchor in fit.pinned:
        state, unit = anchor.replace("~", ":").split(":")[-1], truth[anchor]
        truth[truth.index.str.contains(f"[~:]{state}$")] /= unit
        truth[truth.index.str.startswith(f"noise[{state},")] *= unit**2
    free = fit.parameters.query("not fixed")
    table = pd.DataFrame({"z": (free["estimate"] - truth[free.index]) / free["se"], "converged": fit.converged})
    return table.assign(covered=truth[free.index].between(free["lower"], free["upper"]), model=name).reset_index()


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.mrss.mpower", description=__doc__)
    parser.add_argument("--replicates", type=int, default=6)
    found = run_all(replicate, itertools.product(MODELS, range(parser.parse_args().replicates)))
    columns = {"parameters": ("name", "nunique"), "converged": ("converged", "mean"), "coverage": ("covered", "mean")}
    print(found.groupby("model").agg(**columns, mean_z=("z", "mean"), sd_z=("z", "std")).round(3).to_string())
