"""Runs each contestant as a process of its own on one core, and reads back what it measured."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
PEERS = Path(__file__).parent / "peers"
# `make peers` installs R here, with the compiler that TMB needs.
_PATH = os.pathsep.join([str(ROOT / ".peers" / "bin"), os.environ.get("PATH", "")])


def run_on_one_core(*command: object) -> dict[str, Any]:
    """The JSON on the command's last line of output, with its peak memory as `megabytes`."""
    core = min(os.sched_getaffinity(0))
    child = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=os.environ | {"PATH": _PATH, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: os.sched_setaffinity(0, {core}),
    )
    if child.returncode:
        raise SystemExit(f"{command} failed:\n{child.stderr}")
    # Each child ends by printing /proc/self/status. Its resource usage would include this process's memory.
    output, _, status = child.stdout.rpartition("Name:\t")
    return json.loads(output.splitlines()[-1]) | {"megabytes": int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024}


def run_ours(function: str, *arguments: object) -> dict[str, Any]:
    """Call `module:function` in a new Python, so that nothing is compiled yet."""
    module, name = function.split(":")
    code = f"import json, sys, {module}; print(json.dumps({module}.{name}(*sys.argv[1:])))"
    return run_on_one_core(sys.executable, "-c", f"{code}; print(open('/proc/self/status').read())", *arguments)


def rscript() -> str | None:
    return shutil.which("Rscript", path=_PATH)


def has_peer(package: str) -> bool:
    check = f"library({package}); library(jsonlite)"
    if (program := rscript()) and not subprocess.run([program, "-e", check], capture_output=True).returncode:
        return True
    print(f"R with {package} and jsonlite is not installed, so only our side is timed; `make peers` installs it.\n")
    return False


def timed(job: Callable[[], Any], repeats: int = 7) -> tuple[Any, dict[str, float]]:
    seconds = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - began)
    return result, summarise(seconds)


def summarise(seconds: list[float]) -> dict[str, float]:
    """The median of the later runs, and how much longer the first took."""
    run = statistics.median(seconds[1:])
    return {"compile": max(seconds[0] - run, 0), "run": run}


def print_rows(title: str, rows: list[tuple[str, dict[str, Any] | None, float | None]]) -> None:
    """Each row is a label, its measurements, and the peer's time to compare it with."""
    print(f"{title}\n{'':46}{'compile s':>10}{'run s':>10}{'peak MB':>9}{'speed-up':>10}")
    for label, measured, peer in rows:
        if measured is not None:
            compiling = f"{measured['compile']:.1f}" if "compile" in measured else ""
            ratio = "" if peer is None else f"{peer / measured['run']:.3g}x"
            print(f"  {label:44}{compiling:>10}{measured['run']:10.4g}{measured['megabytes']:9.0f}{ratio:>10}")
