"""How long a user waits for whole commands, on all cores, with imports and compilation."""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import ROOT
from mrss_jax import write_table
from mrss_jax.examples import paper_data


def measure(scratch: Path, logs: Path, smoothing: float | None) -> None:
    """`smoothing` is the time of mhsmm's pass over the same logs, if it was measured."""
    data, model = scratch / "paper.csv", ROOT / "experiments" / "mrss" / "model.toml"
    write_table(paper_data(), data)
    fit = ["mrss-jax", "fit", data, "--model", model, "--out", scratch / "fit"]
    commands = {
        "mrss-jax --help": ["mrss-jax", "--help"],
        "mrss-jax fit --likelihood laplace, 40 x 30": [*fit, "--likelihood", "laplace"],
        "mrss-jax fit, 40 x 30": fit,
        "mrss-jax sample, 40 x 30": ["mrss-jax", "sample", *fit[2:]],
        **{
            f"hsmm-jax {words}": ["hsmm-jax", *words.split(), logs, "--out", scratch / "out.csv"]
            for words in ("score", "label", "label --method hierarchical", "label --method plain", "events", "forecast")
        },
        "hsmm-jax fit": ["hsmm-jax", "fit", logs, "--out", scratch / "out.json"],
    }
    print(f"{'Whole commands, seconds':46}{'first use':>10}{'again':>10}")
    for index, (label, (program, *arguments)) in enumerate(commands.items()):
        seconds, settings = [], os.environ | {"PHENOSTATE_CACHE": str(scratch / f"cache{index}")}
        for _ in range(2):
            began = time.perf_counter()
            subprocess.run(
                [Path(sys.executable).with_name(program), *arguments], env=settings, check=True, capture_output=True
            )
            seconds.append(time.perf_counter() - began)
        print(f"  {label:44}{seconds[0]:10.2f}{seconds[1]:10.2f}")
        if label == "hsmm-jax label" and smoothing:
            ratios = "".join(f"{own / smoothing:10.2f}" for own in seconds)
            print(f"  {'  over mhsmm smoothing (targets 2 and 0.7)':44}{ratios}")
