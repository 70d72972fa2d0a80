"""The paper's synthetic study, cohorts with other habits, and forecasts of the next period."""

import argparse
import logging
from pathlib import Path

import pandas as pd

from experiments.hsmm import figures, labelling, prediction
from hsmm_jax import write_table

parser = argparse.ArgumentParser("python -m experiments.hsmm", description=__doc__)
parser.add_argument("--users", type=int, default=250, help="in each cohort; the paper has 250")
parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
parser.add_argument("--only", choices=["labelling", "prediction"])
options = parser.parse_args()
logging.getLogger("hsmm_jax").setLevel(logging.ERROR)

for name, study, draw in ("labelling", labelling, figures.labelling), ("prediction", prediction, figures.prediction):
    if options.only in (None, name):
        results: dict[str, pd.DataFrame] = study.run(options.users)
        for title, table in results.items():
            write_table(table.round(3), options.out / f"{title}.csv")
            if len(table) < 50 and "state" not in title:
                print(f"\n{title}\n{table.round(3).to_string()}", flush=True)
        draw(results).savefig(options.out / f"{name}.png")
