"""A model's kernels, run over all subjects in batches."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from hsmm_jax import kernels
from hsmm_jax.components.observation import EXCLUDED
from hsmm_jax.components.parameters import Values
from hsmm_jax.kernels import Chain
from hsmm_jax.kernels.blocks import map_days
from hsmm_jax.kernels.filtering import Filtered, filter_days
from hsmm_jax.kernels.passage import filter_passage
from hsmm_jax.kernels.sampling import draw_paths
from hsmm_jax.kernels.semirings import LOGARITHMIC, QUICK
from hsmm_jax.kernels.smoothing import Smoothed, smooth
from hsmm_jax.layout import Form
from hsmm_jax.logs import Logs
from hsmm_jax.specification import Specification
from latent_core.batches import Batch, plan_batches
from latent_core.compute import map_batches, tuned_jit

Result = TypeVar("Result")


def _log_emissions(form: Form, copies: int, working: Array, values: Array, lengths: Array) -> Array:
    def compute(days: Array, values: Array) -> Array:
        return jnp.tile(
            jnp.where(days[:, None, None] < lengths, form.fill(working).log_emissions(values), 0.0), (1, copies, 1)
        )

    return map_days(compute, values, lengths)


def _fast_or_exact(kernel: Callable[..., Result], *static: str) -> Callable[..., Result]:
    """As in `kernels`, but the exact pass is compiled only if some subject needs it."""

    compiled = tuned_jit(kernel, static=("ring", *static))

    def run(*inputs: Any, **options: Any) -> Result:
        scaled: Any = compiled(QUICK, *inputs, **options)
        return scaled if np.asarray(scaled.certified).all() else compiled(LOGARITHMIC, *inputs, **options)

    return run


# Compiled apart, the stages are shared between calls, and each one's scratch memory stays in cache.
_emissions = tuned_jit(_log_emissions, static=("form", "copies"))
_own_chains = tuned_jit(lambda form, working: form.fill(working).chain(), static=("form",))
_smooth, _filter, _passage = (
    _fast_or_exact(smooth, "count", "starts"),
    _fast_or_exact(filter_days),
    _fast_or_exact(filter_passage),
)
_viterbi, _most_correct, _draw = tuned_jit(kernels.viterbi), tuned_jit(kernels.most_correct_path), tuned_jit(draw_paths)


class Lanes(NamedTuple):
    """One batch, ready for the kernels. The chain may have several rows for each of the model's states."""

    batch: Batch
    chain: Chain
    table: Values  # [day, row, lane]; 0 past the end of a log
    states: np.ndarray  # [row]
    values: np.ndarray  # [day, column, lane]
    parameters: Any  # from which the chain and the table came

    def smooth(self, *, count: bool = False, starts: bool = False, ahead: int = 0) -> Smoothed:
        return _smooth(self.chain, self.table, self.batch.lengths + np.int32(ahead), count=count, starts=starts)

    def filter(self) -> Filtered:
        return _filter(self.chain, self.table, self.batch.lengths)

    def passage(self, ends: np.ndarray, ahead: np.ndarray | int) -> Filtered:
        return _passage(self.chain, self.table, self.batch.lengths, ahead, ends)

    def viterbi(self, lengths: np.ndarray | None = None) -> kernels.BestPath:
        return _viterbi(self.chain, self.table, self.batch.lengths if lengths is None else lengths)

    def draw(self, filtered: Filtered, uniforms: np.ndarray) -> Array:
        return _draw(self.chain, self.table, self.batch.lengths, filtered, uniforms)

    def merged(self, by_row: Values) -> Values:
        """From [..., row, lane] to [..., state, lane]."""
        members = self.states == np.arange(self.states.max() + 1)[:, None]
        return by_row if len(members) == len(self.states) else members.astype(float) @ np.asarray(by_row)


class Batches:
    """Logs, and a way to turn any batch of them into `Lanes`."""

    def __init__(self, logs: Logs, states: Sequence[str]) -> None:
        self.logs, self.states = logs, states

    def map(self, job: Callable[[Lanes], Result], batches: list[Batch] | None = None) -> list[Result]:
        """Run `job` on these batches or all."""
        raise NotImplementedError

    def most_correct(self, lanes: Lanes, probabilities: np.ndarray) -> np.ndarray:
        """The states, [day, lane], on the possible path with the most expected correct days."""
        gains = probabilities if probabilities.shape == lanes.table.shape else np.take(probabilities, lanes.states, 1)
        return lanes.states[_most_correct(lanes.chain, lanes.table, gains, lanes.batch.lengths).states]

    def looking_ahead(self, lanes: Lanes, smoothed: Smoothed, days: int) -> Lanes:
        """The lanes with a chain that suits a forecast over so many days."""
        return lanes

    def plan(
        self, subjects: np.ndarray | None = None, ahead: int = 0, passes: int = 1, like: Sequence[Batch] = ()
    ) -> list[Batch]:
        """Batches of these subjects or all, with room for so many days `ahead`.

        The more `passes` are to come, the more shapes are worth compiling. `like` lends its own.
        """
        chosen, starts = np.arange(len(self.logs.lengths)) if subjects is None else subjects, self.logs.starts
        shapes = {(batch.rows, len(batch.lengths)) for batch in like}
        # Eight lanes fill a vector and keep the queue of sojourns in cache. The kernels skip padding, so it is cheap.
        lengths = self.logs.lengths[chosen] + ahead
        batches = plan_batches(lengths, cells=2**16, most_lanes=8, shape_price=8_000_000 // passes, shapes=shapes)
        return [
            Batch(own := chosen[batch.subjects], starts[own], (batch.lengths - ahead).clip(0), batch.rows)
            for batch in batches
        ]

    def failures(self, loglik: np.ndarray) -> pd.DataFrame:
        """The subjects whose log-likelihood is not finite, and why."""
        panel, failed = self.logs.panel, np.flatnonzero(~np.isfinite(loglik))
        explained = np.zeros(len(loglik), int)

        def bisect(lanes: Lanes) -> None:
            possible, impossible = np.zeros_like(lanes.batch.lengths), lanes.batch.lengths
            while (impossible - possible > 1).any():
                middle = (possible + impossible) // 2
                fits = np.asarray(lanes.viterbi(middle).score) > -np.inf
                possible, impossible = np.where(fits, middle, possible), np.where(fits, impossible, middle)
            lanes.batch.scatter(possible, explained)

        self.map(bisect, self.plan(failed))
        what = "this log" if self.logs.label_rule is None else "this log with its labels"
        reasons = [
            f"the model gives {what} probability 0, from {panel.time} {panel.show_time(step)} on"
            if value == -np.inf
            else "the computation failed; look for extreme values in this log"
            for value, step in zip(loglik[failed], (self.logs.first_steps + explained)[failed], strict=True)
        ]
        return pd.DataFrame({panel.subject: panel.subjects[failed], "reason": reasons})


class Decoder(Batches):
    """A model bound to logs."""

    def __init__(self, model: Specification, logs: Logs, longest: Mapping[str, int] | None = None) -> None:
        super().__init__(logs, model.states)
        self.layout = model.layout(logs.variables, logs.label_rule, longest, EXCLUDED in logs.columns)
        self.working = model.working(self.layout, logs.panel.subjects)
        self.values = np.stack([logs.columns[name] for name in self.layout.columns], 1)

    def map(
        self, job: Callable[[Lanes], Result], batches: list[Batch] | None = None, working: np.ndarray | None = None
    ) -> list[Result]:
        """`working` stands in for the model's own numbers."""
        working, layout = self.working if working is None else working, self.layout
        shared = layout.dynamics.fill(working).chain() if working.shape[1] == 1 else None

        def run(batch: Batch) -> Result:
            own = working if shared else working[:, np.resize(batch.subjects, len(batch.lengths))]
            chain, values = shared or _own_chains(layout.dynamics, own), batch.pack(self.values, np.nan)
            copies = len(chain.longest) // len(self.states)
            table = _emissions(layout.observation, copies, own, values, batch.lengths)
            return job(Lanes(batch, chain, table, np.tile(np.arange(len(self.states)), copies), values, own))

        return map_batches(run, self.plan() if batches is None else batches)
