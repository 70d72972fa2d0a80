"""Whole Laplace fits beside TMB, and the sampled likelihood. TMB is given our starting values for free."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import PEERS, has_peer, print_rows, run_on_one_core, run_ours, timed
from mrss_jax import MRSS
from mrss_jax.examples import PAPER_PARAMETERS, paper_data, paper_model
from mrss_jax.inference.start import starting_values
from mrss_jax.study import Study

TMB_FAMILIES = ["gaussian", "bernoulli", "poisson"]


def four_states(subjects: int = 200, times: int = 60, seed: int = 0) -> tuple[MRSS, pd.DataFrame]:
    """Five Gaussian, two Bernoulli and one Poisson outcome, with triangular loadings on the first four."""
    rng, states = np.random.default_rng(seed), ["treatment", "rhythm", "motor", "mood"]
    loadings, families = ["a:treatment", *states[1:]], ["gaussian"] * 5 + ["bernoulli"] * 2 + ["poisson"]
    terms = {f"y{index}": ["x1", "x2", *loadings[: index + 1]] for index in range(8)}
    fixed = {f"y{index}~{loading}": 1.0 for index, loading in enumerate(loadings)}
    outcomes = {
        name: {"family": family, "formula": " + ".join(terms[name])}
        for name, family in zip(terms, families, strict=True)
    }
    model = MRSS(time="t", states=states, outcomes=outcomes, fixed=fixed)

    truth = {f"{name}~{term}": rng.normal(0, 0.5) for name in terms for term in ["Intercept", *terms[name]]} | fixed
    truth |= {f"variance[y{index}]": 1.0 for index in range(5)}
    for state, persistence in zip(states, (0.6, 0.5, 0.8, 0.9), strict=True):
        truth[f"transition[{state},{state}]"], truth[f"noise[{state},{state}]"] = (persistence, 1 - persistence**2)
        truth[f"initial_variance[{state}]"] = 1.0
    design = pd.MultiIndex.from_product([range(subjects), range(times)], names=["subject", "t"]).to_frame(index=False)
    design = design.assign(
        a=rng.binomial(1, 0.3, len(design)), x1=rng.normal(size=len(design)), x2=rng.normal(size=len(design))
    )
    return model, model.simulate(design, truth, seed=seed)


CASES = {
    "40 x 30": lambda: (paper_model(), paper_data(40, 30)),
    "1,000 x 60": lambda: (paper_model(), paper_data(1000, 60)),
    "200 x 60, 4 states, 8 outcomes": four_states,
}


def export(case: str, folder: str) -> dict[str, Any]:
    """The data for both sides, and for TMB the starting values and which of them are free."""
    model, data = CASES[case]()
    data.to_parquet(Path(folder) / "data.parquet")
    (Path(folder) / "model.json").write_text(json.dumps(model.settings()))
    study = Study(model, data)
    table, times = study.parameters, int(study.panel.lengths[0])
    start, free = (
        table.layout.split(table.to_flat(values)[:, 0]) for values in (starting_values(study).values, table.free)
    )
    gate = np.array([np.flatnonzero(start.loadings[:, state].any(0))[0] for state in range(len(model.states))])
    known_start = not free.initial_variance.any()

    def by_name(arrays: Any, log: Any) -> dict[str, np.ndarray]:
        return {
            "beta": arrays.coefficients.T,
            "loadings": arrays.loadings[:, np.arange(len(gate)), gate].T,
            "log_variance": log(arrays.variances),
            "transition": np.diag(arrays.transition),
            "drift": arrays.drift,
            "log_noise": log(np.diag(arrays.noise)),
            "log_initial_variance": log(np.diag(arrays.initial_variance)),
        }

    states = np.tile(start.initial_mean, (len(data), 1))
    random = np.ones_like(states, bool)
    random[::times] = not known_start
    content = {
        "data": {
            "y": study.values,
            "x": study.covariates,
            "gate": study.gates[:, gate],
            "family": [TMB_FAMILIES.index(model.outcomes[outcome.name]["family"]) for outcome in study.outcomes],
            "times": times,
            "known_start": int(known_start),
        },
        "start": by_name(start, lambda values: np.log(np.where(values > 0, values, 1))) | {"states": states},
        "free": by_name(free._make(part > 0 for part in free), lambda values: values) | {"states": random},
    }
    (Path(folder) / "case.json").write_text(json.dumps(content, default=lambda array: array.tolist()))
    return {}


def ours(folder: str, job: str) -> dict[str, Any]:
    settings, data = (
        json.loads((Path(folder) / "model.json").read_text()),
        pd.read_parquet(Path(folder) / "data.parquet"),
    )
    if job == "sampled":
        return timed(lambda: MRSS(**settings).log_likelihood(data, PAPER_PARAMETERS, draws=1000))[1]
    fit, times = timed(
        lambda: MRSS(**settings).fit(data, likelihood="laplace" if job == "fit" else "sampled"), repeats=5
    )
    return times | {"loglik": fit.loglik, "status": fit.message}


def compare(scratch: Path) -> None:
    if installed := has_peer("TMB"):
        shutil.copy(PEERS / "mrss.cpp", scratch)
        compiling = run_on_one_core("Rscript", PEERS / "tmb.R", scratch)["run"]
    for case in CASES:
        run_ours("benchmarks.mrss:export", case, scratch)
        own = run_ours("benchmarks.mrss:ours", scratch, "fit")
        peer = (
            run_on_one_core("Rscript", PEERS / "tmb.R", scratch, "case.json") | {"compile": compiling}
            if installed
            else None
        )
        rows = [
            ("TMB: fit", peer, None),
            ("TMB: fit and Hessian", peer and peer | {"run": peer["run"] + peer["hessian"]}, None),
            ("ours: fit and Hessian (target 20x TMB's fit)", own, peer and peer["run"]),
        ]
        if case == "40 x 30":
            sampled = run_ours("benchmarks.mrss:ours", scratch, "sampled")
            default = run_ours("benchmarks.mrss:ours", scratch, "default")
            rows.append(("ours: default, sampled fit (target 1x)", default, peer and peer["run"]))
            rows.append(("TMB: one Laplace value and gradient", peer and peer | {"run": peer["evaluation"]}, None))
            rows.append(("ours: sampled, 1,000 draws (target 0.25x)", sampled, peer and peer["evaluation"]))
        print_rows(f"MRSS, {case}", rows)
        for name, side in ("ours", own), ("TMB", peer):
            if side:
                print(f"  {name}: log-likelihood {side['loglik']:.4f}, {side['status']}")
        print()
