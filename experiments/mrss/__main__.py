"""The simulation study of Xu, Chen, Zeng and Wang (2023), with everything estimated from our own start."""

import argparse
import itertools
from pathlib import Path

import pandas as pd

from experiments.mrss import figures, study
from experiments.workers import run_all


def summary(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    groups = results.assign(squared=results["error"] ** 2).groupby(by)
    return groups.agg(
        bias=("error", "mean"),
        sd=("error", "std"),
        mse=("squared", "mean"),
        coverage=("covered", "mean"),
        converged=("converged", "mean"),
    )


def report(out: Path, name: str, table: pd.DataFrame, shown: pd.DataFrame | None = None) -> None:
    table.to_csv(out / f"{name}.csv", float_format="%.4g")
    print(f"\n{name}\n{(table if shown is None else shown).round(4).to_string()}", flush=True)


def coefficients(seeds: range, out: Path) -> None:
    found = run_all(study.coefficients, itertools.product(range(len(study.SETTINGS)), seeds))
    keys, ours = ["subjects", "times", "treated"], found.query("method == 'MRSS'")
    report(out, "coefficients", summary(found, [*keys, "name", "method"]), summary(found, ["name", "method"]))
    figures.coefficient_figure(found).savefig(out / "coefficients.png")
    fits, tests = ours.drop_duplicates([*keys, "replicate"]), ours["p_value"].dropna()
    headline = {
        "fits": len(fits),
        "share that converged": fits["converged"].mean(),
        "coverage of 95% intervals": ours["covered"].mean(),
        "likelihood-ratio tests": len(tests),
        "share rejected at 5%": (tests < 0.05).mean(),
        "core-seconds of fitting, with compilation": fits["seconds"].sum(),
    }
    report(out, "headline", pd.Series(headline, name="value").to_frame())


def states(seeds: range, out: Path) -> None:
    found, keys = run_all(study.wrong_states, zip(seeds)), ["treatment", "health"]
    fits = found.drop_duplicates([*keys, "replicate"]).set_index(keys)
    chosen = {
        name: (fits[name] == fits.groupby("replicate")[name].transform("min")).groupby(keys).mean()
        for name in ("aic", "bic")
    }
    table = summary(found, [*keys, "name"])
    report(out, "wrong_states", table, table["mse"].unstack())
    report(out, "chosen_states", pd.DataFrame(chosen).assign(converged=fits["converged"].groupby(keys).mean()))


def prediction(seeds: range, out: Path) -> None:
    found = run_all(study.predictions, zip(seeds))
    squared = found[figures.PREDICTORS].sub(found["truth"], axis=0) ** 2
    errors = squared.groupby(
        [found["replicate"], found["outcome"], (found["t"] > study.TRAINED).rename("held_out")]
    ).mean()
    report(out, "prediction", errors.groupby(["held_out", "outcome"]).mean())
    figures.prediction_figure(errors.reset_index(), found.query("replicate == 0 and subject == 1")).savefig(
        out / "prediction.png"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coefficients, states, prediction)}
    parser = argparse.ArgumentParser("python -m experiments.mrss", description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in [options.only] if options.only else parts:
        parts[name](range(options.replicates), options.out)
