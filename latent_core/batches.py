"""Subjects of unequal length, sorted into padded batches of few distinct shapes."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

VECTOR_LANES = 8


@dataclass(frozen=True)
class Batch:
    """Some subjects side by side, one per lane. Lanes beyond `subjects` are empty."""

    subjects: np.ndarray
    starts: np.ndarray  # where each subject begins among the rows of all subjects
    lengths: np.ndarray  # [lane]
    rows: int

    def spans(self) -> list[slice]:
        return [slice(start, start + length) for start, length in zip(self.starts, self.lengths, strict=False)]

    def pack(self, values: np.ndarray, fill: float) -> np.ndarray:
        """From [row of any subject, ...] to [row, ..., lane], padded with `fill`."""
        packed = np.full((self.rows, *values.shape[1:], len(self.lengths)), fill, values.dtype)
        for lane, span in enumerate(self.spans()):
            packed[: self.lengths[lane], ..., lane] = values[span]
        return packed

    def unpack(self, packed: object, into: np.ndarray) -> None:
        """The reverse of `pack`, written into this batch's rows of `into`."""
        values = np.asarray(packed)
        for lane, span in enumerate(self.spans()):
            into[span] = values[: self.lengths[lane], ..., lane]

    def scatter(self, by_lane: object, into: np.ndarray) -> None:
        """From [..., lane] into this batch's subjects of [..., subject]."""
        into[..., self.subjects] = np.asarray(by_lane)[..., : len(self.subjects)]


def plan_batches(
    lengths: np.ndarray, *, cells: int, most_lanes: int, shape_price: int, shapes: Collection[tuple[int, int]] = ()
) -> list[Batch]:
    """Group subjects from longest to shortest, about `cells` rows x lanes at a time.

    Every shape must be compiled, so a shorter one is taken only when it saves more than
    `shape_price` cells of padding. Given `shapes`, as rows and lanes, it takes no others.
    """
    starts = np.cumsum(lengths) - lengths
    waiting = np.argsort(-lengths, kind="stable")
    batches: list[Batch] = []
    rows = lanes = 0
    while len(waiting):
        needed = padded_rows(int(lengths[waiting[0]]))
        if shapes:
            rows, lanes = min(shape for shape in shapes if shape[0] >= needed)
        elif not batches or (rows - needed) * len(waiting) > shape_price:
            rows = needed
            lanes = _even_lanes(len(waiting), min(max(cells // rows, 1), most_lanes))
        subjects, waiting = waiting[:lanes], waiting[lanes:]
        padded = np.zeros(lanes, np.int32)
        padded[: len(subjects)] = lengths[subjects]
        batches.append(Batch(subjects, starts[subjects], padded, rows))
    return batches


def padded_rows(length: int) -> int:
    """Round up to one of four sizes per doubling, so that like data sets share compiled code."""
    return _round_up(length, max(8, 1 << max(length.bit_length() - 3, 0)))


def _even_lanes(subjects: int, most: int) -> int:
    """The width that spreads the subjects evenly over the fewest batches, in whole vectors."""
    lanes = -(-subjects // -(-subjects // most))
    return lanes if lanes < VECTOR_LANES // 2 else _round_up(lanes, VECTOR_LANES)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
