"""An HSMM bound to logs, as pure functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hsmm_jax import kernels
from hsmm_jax.decoding import Decoder
from hsmm_jax.layout import Form, Placement, fill_working
from latent_core.batches import Batch
from latent_core.bayes.bound import Bound, Parameters, Precision
from latent_core.bayes.space import Space, static
from latent_core.errors import InputError


class Data(NamedTuple):
    values: Array  # [day, column, subject]: the model's own columns, with NaN where unseen
    lengths: Array  # [subject]
    inputs: Array  # [day, column, subject]: the columns that `bind` was asked for, with NaN where empty


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BoundHSMM(Bound):
    """`log_emissions`, [day, state, subject], are added to the model's own. Days count from each subject's first."""

    constants: Any = None  # the working array, for what has no name
    dynamics: Form = static()
    observation: Form = static()
    placements: tuple[Placement, ...] = static()

    @classmethod
    def of(
        cls, decoder: Decoder, space: Space, batch: Batch, inputs: Sequence[str] = (), precision: Precision = "float64"
    ) -> "BoundHSMM":
        layout, logs = decoder.layout, decoder.logs
        columns = np.reshape([logs.other_column(name) for name in inputs], (len(inputs), len(decoder.values))).T
        data = Data(batch.pack(decoder.values, np.nan), batch.lengths, batch.pack(columns, np.nan))  # type: ignore[arg-type]
        subjects, parts = (
            tuple(logs.panel.subjects[batch.subjects]),
            (layout.dynamics, layout.observation, layout.placements),
        )
        return cls(space, data, tuple(layout.names), subjects, precision, layout.working, *parts)

    def log_likelihood(self, parameters: Parameters, data: Data | None = None, *, log_emissions: Any = None) -> Array:
        """[subject]"""
        return self._run(self._kernel(kernels.log_likelihood), parameters, data, log_emissions)

    def smooth(self, parameters: Parameters, data: Data | None = None, *, log_emissions: Any = None) -> Array:
        """Each state's probability given the subject's whole log, as [day, state, subject]."""

        def merged(chain: kernels.Chain, table: Array, lengths: Array) -> Array:
            rows = kernels.state_probabilities(chain, table, lengths)
            return rows.reshape(len(rows), -1, self._states, rows.shape[-1]).sum(1)

        return self._run(self._kernel(merged), parameters, data, log_emissions)

    def sample_states(
        self, key: Array, parameters: Parameters, data: Data | None = None, *, log_emissions: Any = None, draws: int = 1
    ) -> Array:
        """Paths from their posterior, as [draw, day, subject]: each state's number, or -1 past a subject's end."""

        def paths(*inputs: Any) -> Array:
            rows = kernels.sample_paths(key, draws, *inputs).swapaxes(0, 1)
            return jnp.where(rows < 0, -1, rows % self._states)

        return self._run(self._kernel(paths), parameters, data, log_emissions)

    def of_values(self, values: Array) -> Array:
        return self._kernel(kernels.log_likelihood)(values[:, None], self.data, None)

    @property
    def _states(self) -> int:
        return self.dynamics.shapes[0][0]

    def _kernel(self, kernel: Callable[..., Array]) -> Callable[[Array, Data, Any], Array]:
        def compute(values: Array, data: Data, extra: Any) -> Array:
            working, shape = (
                fill_working(self.constants, self.placements, values),
                (len(data.values), self._states, len(data.lengths)),
            )
            if extra is not None and extra.shape != shape:
                raise InputError(f"log_emissions must be [day, state, subject], {shape}, not {extra.shape}")
            # Without its routes, the chain stays right if a transition that was impossible is given a value.
            chain = replace(self.dynamics.fill(working).chain(), routes=None)
            table = self.observation.fill(working).log_emissions(data.values) + (0.0 if extra is None else extra)
            table = jnp.where(jnp.arange(shape[0])[:, None, None] < data.lengths, table, 0.0)
            return kernel(chain, jnp.tile(table, (1, len(chain.longest) // self._states, 1)), data.lengths)

        return compute
