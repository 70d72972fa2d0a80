"""Simulation-based calibration (Talts et al. 2018) of a small model of each kind.

Parameters are drawn from the prior, and data from those. If the sampler is right, the rank of the truth among the
posterior draws is uniform.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from experiments.workers import run_all
from hsmm_jax import HSMM, Missingness, Normal, sojourns
from latent_core.style import BLUE, INK, panels
from mrss_jax import MRSS

KEPT, THINNING, BINS = 99, 5, 10
OPTIONS = {"chains": 1, "warmup": 100, "draws": KEPT * THINNING, "progress": False}
SCIPY = {
    "Normal": stats.norm,
    "Beta": stats.beta,
    "LogNormal": lambda centre, sd: stats.lognorm(sd, scale=np.exp(centre)),
}
HSMM_PRIORS = {
    "sojourns.well.scale": ("LogNormal", 0.7, 0.3),
    "sojourns.ill.shape": ("LogNormal", 1, 0.3),
    "emissions.fever.mean.ill": ("Normal", 2, 0.5),
    "emissions.fever.sd.well": ("LogNormal", 0, 0.3),
    "missingness.p.ill": ("Beta", 2, 5),
}
# So few binary values for each state leave the Laplace likelihood visibly wrong, which the weights must mend.
MRSS_PRIORS = {
    "fell~Intercept": ("Normal", 0, 1),
    "steps~Intercept": ("Normal", 0, 0.5),
    "steps~health": ("Normal", 0.3, 0.2),
    "transition[health,health]": ("Beta", 4, 3),
    "noise[health,health]": ("LogNormal", 0, 0.5),
}


def hsmm(seed: int) -> pd.DataFrame:
    model = HSMM(
        initial={"well": 0.5, "ill": 0.5},
        transitions={"well": {"ill": 1}, "ill": {"well": 1}},
        sojourns={"well": sojourns.Gamma(3, 2, max=24), "ill": sojourns.Gamma(3, 1, max=12)},
        emissions={"fever": Normal({"well": 0, "ill": 2}, 1)},
        missingness=Missingness(p={"well": 0.4, "ill": 0.3}),
    )
    truth, priors = _drawn(HSMM_PRIORS, seed)
    logs = model.with_parameters(truth).simulate(4, 40, seed=seed)
    return _ranks("HSMM", model.sample(logs, free=list(truth), priors=priors, seed=seed, **OPTIONS), truth)


def mrss(seed: int) -> pd.DataFrame:
    outcomes = {
        name: {"family": own, "formula": "health"} for name, own in (("fell", "bernoulli"), ("steps", "poisson"))
    }
    model = MRSS(states=["health"], outcomes=outcomes, initial="stationary", fixed={"fell~health": 1})
    truth, priors = _drawn(MRSS_PRIORS, seed)
    data = model.simulate(
        pd.DataFrame({"subject": np.arange(16).repeat(8), "time": np.tile(range(8), 16)}), truth, seed=seed
    )
    # With so little data the likelihood may have no peak, so the sampler starts from the first guess.
    start = model.fit(data, likelihood="laplace", max_iterations=0, progress=False)
    return _ranks("MRSS", start.sample(data, priors=priors, seed=seed, **OPTIONS), truth)


def _drawn(priors: dict, seed: int) -> tuple[dict[str, float], dict[str, str]]:
    rng = np.random.default_rng([seed, 7])
    truth = {name: SCIPY[law](*numbers).rvs(random_state=rng) for name, (law, *numbers) in priors.items()}
    return truth, {name: f"{law}{tuple(numbers)}" for name, (law, *numbers) in priors.items()}


def _ranks(model: str, posterior, truth: dict[str, float]) -> pd.DataFrame:
    ranks = (posterior.draws[::THINNING][list(truth)] < pd.Series(truth)).sum()
    return (
        ranks.rename("rank")
        .rename_axis("name")
        .reset_index()
        .assign(model=model, diverged=posterior.facts()["divergences"] > 0)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.calibration", description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".png"))
    options = parser.parse_args()
    found = pd.concat(run_all(job, zip(range(options.replicates))) for job in (hsmm, mrss))
    groups = found.groupby(["model", "name"], sort=False)
    figure, grid = panels(len(groups), 5, 2.4, 1.9)
    for axes, ((model, name), own) in zip(grid, groups, strict=True):
        counts = np.bincount(own["rank"] * BINS // (KEPT + 1), minlength=BINS)
        axes.axhspan(*stats.binom(len(own), 1 / BINS).interval(0.99), color=INK, alpha=0.12, linewidth=0)
        axes.stairs(counts, np.linspace(0, KEPT + 1, BINS + 1), color=BLUE)
        axes.set_title(f"{model}\n{name}", fontsize=8)
        print(
            f"{model} {name:28} chi-square p = {stats.chisquare(counts).pvalue:.3f}, {own['diverged'].sum()} diverged"
        )
    figure.supxlabel("rank of the true value (grey: 99% range for a bin)", fontsize=9)
    figure.savefig(options.out)
