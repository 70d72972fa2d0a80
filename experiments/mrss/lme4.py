"""Checks the GLMM baseline against R's lme4, on one replicate of each setting. `make peers` installs it."""

import subprocess
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.harness import rscript
from experiments.mrss.baselines import glmm
from experiments.mrss.study import SETTINGS, simulated

sets = [simulated(setting, 0).assign(set=setting) for setting in range(len(SETTINGS))]
with tempfile.TemporaryDirectory() as folder:
    given, found = Path(folder) / "sets.csv", Path(folder) / "fits.csv"
    pd.concat(sets).to_csv(given, index=False)
    subprocess.run([rscript() or "Rscript", Path(__file__).with_suffix(".R"), given, found], check=True)
    theirs = pd.read_csv(found)

rows = []
for peer in theirs.itertuples():
    fit = glmm(sets[peer.set], peer.outcome)
    ours = fit.parameters.loc[[f"{peer.outcome}~{term}" for term in ("x1", "x2", "t")]]
    gap = (abs(ours["estimate"] - [peer.x1, peer.x2, peer.t]) / ours["se"]).max()
    rows.append(
        {
            "outcome": peer.outcome,
            "log-likelihood, ours less lme4's": fit.loglik - peer.loglik,
            "largest gap, in standard errors": gap,
        }
    )
print(pd.DataFrame(rows).groupby("outcome").agg(["min", "max", "count"]).to_string())
