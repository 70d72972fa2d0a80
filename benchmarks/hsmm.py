"""The 19-state model beside mhsmm's C routines. Both sides' kernels start from the same emission table."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.harness import PEERS, has_peer, print_rows, run_on_one_core, run_ours, timed
from hsmm_jax import decoding, read_table, reproductive, write_table


def simulated_cohort(path: Path, users: int, seed: int = 0) -> Path:
    """Logs of one to nine years, a little over 1,000 days on average."""
    days = np.random.default_rng(seed).gamma(1.5, 500, users).clip(max=8 * 365).astype(int) + 365
    write_table(reproductive.model().simulate(users, days, seed=seed), path)
    return path


def ours(path: str, job: str) -> dict[str, Any]:
    model, table = reproductive.model(), read_table(path)
    if job in ("state_probabilities", "label"):
        return timed(lambda: getattr(model, job)(table))[1]
    jax.config.update("jax_enable_x64", True)
    logs, batches = model.read(table), decoding.plan(model.read(table).lengths)
    observation = model.observation(logs.variables)
    tables = jax.block_until_ready(
        [decoding.log_emissions(observation, batch.pack(logs.values, np.nan)) for batch in batches]
    )

    def run() -> np.ndarray:
        scores = np.empty(len(logs.lengths))
        for batch, table in zip(batches, tables, strict=True):
            if job == "viterbi":
                result = decoding.viterbi_batch(model.chain, table, batch.lengths).score
            else:
                result = decoding.smooth_batch(model.chain, table, batch.lengths, count=job == "counts").log_likelihood
            scores[batch.subjects] = np.asarray(result)[: len(batch.subjects)]
        return scores

    scores, times = timed(run)
    return times | {"scores": scores.tolist()}


def export(path: str, folder: str) -> dict[str, int]:
    jax.config.update("jax_enable_x64", True)
    model = reproductive.model()
    logs = model.read(path)
    table = model.observation(logs.variables).log_emissions(logs.values[..., None])
    np.exp(table[..., 0]).T.tofile(Path(folder) / "emissions.bin")
    laws = {name: np.exp(getattr(model.chain, name)).tolist() for name in ("initial", "transitions", "sojourns")}
    (Path(folder) / "chain.json").write_text(json.dumps(laws | {"lengths": logs.lengths.tolist()}))
    return {"users": len(logs.lengths), "days": len(logs.values)}


def compare(scratch: Path, logs: Path) -> None:
    size, installed = run_ours("benchmarks.hsmm:export", logs, scratch), has_peer("mhsmm")
    peer = {
        job: run_on_one_core("Rscript", PEERS / "mhsmm.R", scratch, job)
        for job in ("smoothing", "viterbi")
        if installed
    }
    jobs = ("smoothing", "counts", "viterbi", "state_probabilities", "label")
    own = {job: run_ours("benchmarks.hsmm:ours", logs, job) for job in jobs}
    smoothing, viterbi = (peer[job]["run"] if installed else None for job in ("smoothing", "viterbi"))
    print_rows(
        f"HSMM, 19 states, {size['users']} users, {size['days']:,} days",
        [
            ("mhsmm: smoothing", peer.get("smoothing"), None),
            ("ours: smoothing (target 60x)", own["smoothing"], smoothing),
            ("ours: smoothing and expected counts", own["counts"], smoothing),
            ("ours: state_probabilities, table to table", own["state_probabilities"], smoothing),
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
