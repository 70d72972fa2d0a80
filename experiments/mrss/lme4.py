"""Checks the GLMM baseline against R's lme4, on one replicate of each setting. `make peers` installs it."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import rscript
from experiments.mrss.baselines import FAMILIES, glmm
from experiments.mrss.study import SETTINGS, simulated


def in_lme4s_terms(data: pd.DataFrame, outcome: str) -> dict[str, object]:
    """Its `theta` is the Cholesky factor of the random effects' covariance, in units of the errors' sd."""
    fit = glmm(data, outcome)
    table = fit.parameters.rename(lambda name: name.removeprefix(f"{outcome}~"))
    spread = table["estimate"].filter(like="initial_").to_numpy() / table["estimate"].get(f"variance[{outcome}]", 1)
    matrix = spread[[[0, 2], [2, 1]]] if len(spread) > 1 else spread[None]
    theta = np.linalg.cholesky(matrix + 1e-12 * np.eye(len(matrix)))[np.tril_indices(len(matrix))]
    keys = {"set": data["set"][0], "outcome": outcome, "loglik": fit.loglik}
    return (
        keys
        | {f"theta{k}": own for k, own in enumerate(theta)}
        | {**table["estimate"][:4], **table["se"][1:4].add_prefix("se_")}
    )


sets = [simulated(setting, 0).assign(set=setting) for setting in range(len(SETTINGS))]
with tempfile.TemporaryDirectory() as folder:
    files = [Path(folder) / name for name in ("sets.csv", "ours.csv", "found.csv")]
    pd.concat(sets).to_csv(files[0], index=False)
    pd.DataFrame(in_lme4s_terms(data, outcome) for data in sets for outcome in FAMILIES).to_csv(files[1], index=False)
    subprocess.run([rscript() or "Rscript", Path(__file__).with_suffix(".R"), *files], check=True)
    found = pd.read_csv(files[2])

print("shortfall: our log-likelihood less lme4's. gap: the largest in a coefficient, in standard errors.")
groups = found.assign(agree=found["shortfall"].abs() < 0.01).groupby(["from", "outcome"])
print(groups.agg({"shortfall": ["min", "max"], "gap": "max", "agree": ["sum", "count"]}).to_string())
