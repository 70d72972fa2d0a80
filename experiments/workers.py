"""Replicates on every core."""

import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import pandas as pd
from tqdm import tqdm

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(job: Callable[..., pd.DataFrame], arguments: Iterable[tuple]) -> pd.DataFrame:
    context, columns = multiprocessing.get_context("spawn"), list(zip(*arguments, strict=True))
    with ProcessPoolExecutor(CORES, context, _take_a_core, (context.Value("i", 0),)) as pool:
        tables = tqdm(pool.map(job, *columns), job.__name__, len(columns[0]), leave=False, disable=None)
        return pd.concat(list(tables), ignore_index=True)


def _take_a_core(taken: Any) -> None:
    """Left alone, each worker's threads would compete for all of them."""
    if hasattr(os, "sched_setaffinity"):
        with taken.get_lock():
            os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[taken.value % CORES]})
            taken.value += 1
