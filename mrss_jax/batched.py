"""A study's subjects in padded batches, and the way between those and arrays by subject or by row."""

import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from latent_core.batches import plan_batches
from latent_core.cells import as_text
from latent_core.compute import map_batches
from latent_core.errors import NumericalError
from mrss_jax.study import Study


class Batched:
    def __init__(self, study: Study, most_lanes: int = 128) -> None:
        # A batch should stay in cache. A new shape costs seconds, which some 50 evaluations must win back.
        self.study, self.plan = (
            study,
            plan_batches(study.panel.lengths, cells=2048, most_lanes=most_lanes, shape_price=150_000),
        )
        self.packed = map_batches(lambda batch: jax.device_put(study.pack(batch)), self.plan)
        # An empty lane repeats a subject's parameters and seeds.
        self.lanes = [np.resize(batch.subjects, len(batch.lengths)) for batch in self.plan]

    def map(
        self, kernel: Callable[..., Any], flat: np.ndarray, *each: Sequence[Any], versions: Any = None, **options: Any
    ) -> list[Any]:
        """`kernel(parameters, design, outcomes, *own, layout=..., **options)`, with each batch's `own` from `each`.

        A subject's parameters are the column of `flat` that `versions` gives, by default their group's.
        """
        layout, versions = self.study.parameters.layout, self.study.groups if versions is None else versions

        def run(index: int) -> Any:
            inputs = flat[:, versions[self.lanes[index]]], *self.packed[index], *(own[index] for own in each)
            return jax.block_until_ready(kernel(*inputs, layout=layout, **options))

        return map_batches(run, range(len(self.plan)))

    def by_subject(self, pieces: Sequence[Any]) -> np.ndarray:
        """[..., subject], from each batch's [..., lane]."""
        joined = np.empty((*pieces[0].shape[:-1], len(self.study.panel.subjects)))
        for batch, piece in zip(self.plan, pieces, strict=True):
            batch.scatter(piece, joined)
        return joined

    def by_row(self, pieces: Sequence[Any]) -> np.ndarray:
        """[row of the study, ...], from each batch's [row, ..., lane]."""
        joined = np.empty((len(self.study.panel), *pieces[0].shape[1:-1]))
        for batch, piece in zip(self.plan, pieces, strict=True):
            batch.unpack(piece, joined)
        return joined

    def seeds(self, seed: int, stream: int) -> list[np.ndarray]:
        """A subject's draws depend on these two numbers and their name alone."""
        mixed = np.random.SeedSequence([seed, stream]).generate_state(2)
        return [np.c_[np.full(len(lanes), mixed[0]), self._hashes[lanes] ^ mixed[1]] for lanes in self.lanes]

    @cached_property
    def _hashes(self) -> np.ndarray:
        return np.array([zlib.crc32(as_text(name).encode()) for name in self.study.panel.subjects], np.uint32)

    def require_finite(self, by_subject: np.ndarray, where: str) -> None:
        if len(failed := self.study.panel.subjects[~np.isfinite(by_subject)]):
            diffuse = (
                ", or too few values to place a diffuse state" if any(self.study.parameters.layout.diffuse) else ""
            )
            raise NumericalError(
                f"the likelihood of {self.study.model.subject} '{failed[0]}' cannot be computed {where} "
                f"({len(failed)} of {len(by_subject)} fail); look for extreme values, states that explode, "
                f"or variances of 0 that leave an observed value no freedom{diffuse}"
            )


def as_keys(seeds: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(seeds, impl="threefry2x32")
