"""The 19-state model beside mhsmm's C routines. Both sides' kernels start from the same emission table."""

import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.harness import PEERS, has_peer, print_rows, run_on_one_core, run_ours, summarise, timed
from hsmm_jax import read_table, reproductive, write_table
from hsmm_jax.decoding import Decoder, Lanes
from hsmm_jax.inference.objective import Choices, Objective


def simulated_cohort(path: Path, users: int, seed: int = 0) -> Path:
    """Logs of one to nine years, a little over 1,000 days on average."""
    days = np.random.default_rng(seed).gamma(1.5, 500, users).clip(max=8 * 365).astype(int) + 365
    write_table(reproductive.model().simulate(users, days, seed=seed), path)
    return path


def ours(path: str, job: str) -> dict[str, Any]:
    model, table = reproductive.model(), read_table(path)
    if job in ("state_probabilities", "label"):
        return timed(lambda: getattr(model, job)(table))[1]
    if job in ("pooled", "personal"):
        objective = Objective(model, model.read(table), Choices(personal=job == "personal"))
        return timed(lambda: objective(objective.start()), repeats=5)[1]
    decoder = Decoder(model, model.read(table))
    scores = np.empty(len(decoder.logs.lengths))

    def kernel_seconds(lanes: Lanes) -> float:
        jax.block_until_ready(lanes.table)
        began = time.perf_counter()
        found = lanes.viterbi().score if job == "viterbi" else lanes.smooth(count=job == "counts").log_likelihood
        lanes.batch.scatter(found, scores)
        return time.perf_counter() - began

    return summarise([sum(decoder.map(kernel_seconds)) for _ in range(8)]) | {"scores": scores.tolist()}


def export(path: str, folder: str) -> dict[str, int]:
    jax.config.update("jax_enable_x64", True)
    model = reproductive.model()
    logs = model.read(path)
    decoder = Decoder(model, logs)
    table = decoder.layout.observation.fill(decoder.working).log_emissions(decoder.values[..., None])
    np.exp(table[..., 0]).T.tofile(Path(folder) / "emissions.bin")
    laws = {name: np.exp(getattr(model.chain, name)).tolist() for name in ("initial", "transitions", "sojourns")}
    (Path(folder) / "chain.json").write_text(json.dumps(laws | {"lengths": logs.lengths.tolist()}))
    return {"users": len(logs.lengths), "days": len(decoder.values)}


def compare(scratch: Path, logs: Path) -> float | None:
    """Returns the time of mhsmm's smoothing."""
    size, installed = run_ours("benchmarks.hsmm:export", logs, scratch), has_peer("mhsmm")
    peer = {
        job: run_on_one_core("Rscript", PEERS / "mhsmm.R", scratch, job)
        for job in ("smoothing", "viterbi")
        if installed
    }
    jobs = ("smoothing", "counts", "viterbi", "state_probabilities", "label", "pooled")
    own = {job: run_ours("benchmarks.hsmm:ours", logs, job) for job in jobs}
    smoothing, viterbi = (peer[job]["run"] if installed else None for job in ("smoothing", "viterbi"))
    print_rows(
        f"HSMM, 19 states, {size['users']} users, {size['days']:,} days",
        [
            ("mhsmm: smoothing", peer.get("smoothing"), None),
            ("ours: smoothing (target 60x)", own["smoothing"], smoothing),
            ("ours: smoothing and expected counts", own["counts"], smoothing),
            ("ours: state_probabilities, table to table", own["state_probabilities"], smoothing),
            ("ours: one EM iteration (target 30x)", own["pooled"], smoothing),
            ("mhsmm: Viterbi", peer.get("viterbi"), None),
            ("ours: Viterbi (target 25x)", own["viterbi"], viterbi),
            ("ours: label (both passes), table to table", own["label"], smoothing + viterbi if installed else None),
        ],
    )
    for job, theirs in peer.items():
        gaps = abs(np.array(theirs["scores"], float) - own[job]["scores"])
        print(
            f"  {job}: the scores differ by at most {np.nanmax(gaps):.1e}; mhsmm fails for {np.isnan(gaps).sum()} users"
        )
    print()
    for days in (100, 1000):
        write_table(reproductive.model().simulate(1000, days), many := scratch / "many.parquet")
        pooled, personal = (run_ours("benchmarks.hsmm:ours", many, job) for job in ("pooled", "personal"))
        rows = [("ours: pooled", pooled, None), ("ours: 1,000 personal models (target 0.33x)", personal, pooled["run"])]
        print_rows(f"One EM iteration, 1,000 users of {days:,} days", rows)
        print()
    return smoothing
