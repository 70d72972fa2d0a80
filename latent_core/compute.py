"""How JAX is run: in float64, compiled for speed, and on every core. Importing changes no setting."""

import functools
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import jax
import numpy as np
from jax import Array

from latent_core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


_float32_allowed, _in_worker = ContextVar("float32 allowed", default=False), threading.local()


def require_float64() -> None:
    """Refuse to run with x64 off: under a caller's `jit` the inputs would already be rounded."""
    if not jax.config.read("jax_enable_x64") and not _float32_allowed.get():
        raise InputError(
            "these functions compute in float64: call jax.config.update('jax_enable_x64', True) first, "
            "work inside `with jax.enable_x64(True):`, or ask `bind` for precision='float32'"
        )


@contextmanager
def allowing_float32(allowed: bool) -> Iterator[None]:
    token = _float32_allowed.set(allowed)
    try:
        yield
    finally:
        _float32_allowed.reset(token)


def add_up(terms: Iterable[Array]) -> Array:
    """A sum written out, which fuses into one vector loop where a short reduction would not."""
    return functools.reduce(operator.add, terms)


def tuned_jit(function: Callable[..., Result], static: Sequence[str] = ()) -> Callable[..., Result]:
    """`jax.jit` with the widest vectors that the CPU has. JAX allows this at the top level only."""
    return jax.jit(function, static_argnames=static, compiler_options={"xla_cpu_prefer_vector_width": 512})


def map_batches(function: Callable[[Item], Result], batches: Sequence[Item]) -> list[Result]:
    """Apply `function` to each batch in float64, on as many threads as the process has cores."""

    def run(batch: Item) -> Result:
        with jax.enable_x64(True):  # The setting is per thread.
            return function(batch)

    # Once it has freed a block this large, glibc keeps the kernels' scratch memory instead of paging it in anew.
    np.empty(31 << 20, np.uint8)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if min(cores, len(batches)) <= 1 or hasattr(_in_worker, "mark"):  # A worker would wait for itself.
        return [run(batch) for batch in batches]
    return list(_threads(cores, os.getpid()).map(run, batches))


@functools.cache
def _threads(count: int, process: int) -> ThreadPoolExecutor:
    """One pool per process, as a fit maps many times and a forked child inherits no threads."""
    return ThreadPoolExecutor(count, initializer=setattr, initargs=(_in_worker, "mark", True))
