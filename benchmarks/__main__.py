import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import hsmm, mrss, posterior, waiting

parser = argparse.ArgumentParser(
    "python -m benchmarks", description="Time us beside mhsmm and TMB, one core each (Linux)."
)
parser.add_argument("--only", choices=["hsmm", "mrss", "posterior", "waiting"])
parser.add_argument("--logs", type=Path, help="menstrual logs to use in place of simulated ones")
parser.add_argument("--users", type=int, default=100, help="how many users to simulate")
options = parser.parse_args()
sys.stdout.reconfigure(line_buffering=True)

with tempfile.TemporaryDirectory() as folder:
    scratch = Path(folder)
    logs = options.logs.resolve() if options.logs else hsmm.simulated_cohort(scratch / "logs.csv.gz", options.users)
    smoothing = hsmm.compare(scratch, logs) if options.only in (None, "hsmm") else None
    if options.only in (None, "mrss"):
        mrss.compare(scratch)
    if options.only in (None, "posterior"):
        posterior.compare()
    if options.only in (None, "hsmm", "waiting"):
        waiting.measure(scratch, logs, smoothing)
