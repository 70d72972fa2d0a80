"""Decoded arrays as tables with names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hsmm_jax.kernels import Counts


@dataclass(frozen=True)
class ExpectedCounts:
    """Expected counts, summed over subjects. A censored last sojourn is spread over its possible lengths."""

    initial: pd.Series  # by state
    transitions: pd.DataFrame  # from x to
    sojourns: pd.DataFrame  # length x state

    @classmethod
    def named(cls, counts: Counts, states: Sequence[str]) -> "ExpectedCounts":
        names, lengths = (pd.Index(states, name="state"), pd.RangeIndex(1, counts.sojourns.shape[1] + 1, name="length"))
        return cls(
            pd.Series(counts.initial, names),
            pd.DataFrame(counts.transitions, names.rename("from"), names.rename("to")),
            pd.DataFrame(np.transpose(counts.sojourns), lengths, names),
        )
