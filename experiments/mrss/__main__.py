"""Do fits from our own start converge, and are their intervals right, in the settings of Xu et al.?"""

import argparse

import pandas as pd

from mrss_jax.examples import PAPER_PARAMETERS, paper_data, paper_model

# Subjects, times and the share of rows under treatment: each varies alone around the first.
SETTINGS = [
    (40, 30, 0.3),
    *((subjects, 30, 0.3) for subjects in (20, 60)),
    *((40, times, 0.3) for times in (15, 60)),
    *((40, 30, treated) for treated in (0.15, 0.45, 0.6, 0.75, 0.9)),
]
BETA = pd.Series(PAPER_PARAMETERS).filter(regex="~(x1|x2|t)$")


def replicate(setting: int, seed: int) -> dict[str, float]:
    fit = paper_model().fit(paper_data(*SETTINGS[setting], seed=seed * len(SETTINGS) + setting), likelihood="laplace")
    beta = fit.parameters.loc[BETA.index]
    covered = ((beta["lower"] < BETA) & (beta["upper"] > BETA)).mean()
    return dict(zip(["subjects", "times", "treated"], SETTINGS[setting], strict=True)) | {
        "converged": fit.converged,
        "bias in SEs": ((beta["estimate"] - BETA) / beta["se"]).mean(),
        "95% coverage": covered if fit.converged else float("nan"),
    }


parser = argparse.ArgumentParser("python -m experiments.mrss", description=__doc__)
parser.add_argument("--replicates", type=int, default=200)
seeds = range(parser.parse_args().replicates)
results = pd.DataFrame([replicate(setting, seed) for setting in range(len(SETTINGS)) for seed in seeds])
print(results.groupby(["subjects", "times", "treated"]).mean().round(3).to_string())
print(
    f"\nOf {len(results)} fits, {results['converged'].sum()} converged; coverage {results['95% coverage'].mean():.1%}"
)
