"""An MRSS model bound to a table, as pure functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from latent_core.batches import Batch
from latent_core.bayes.bound import Bound, Parameters, Precision
from latent_core.bayes.space import Space, static
from latent_core.errors import InputError
from mrss_jax import kernels
from mrss_jax.components.layout import Layout
from mrss_jax.study import Study


class Data(NamedTuple):
    design: kernels.Design
    outcomes: kernels.Outcomes
    sources: Array  # [entry of the arrays, subject]: the named parameter that stands there, or -1
    implied: Array  # and the value that stands there otherwise
    inputs: Array  # [row, column, subject]: the columns that `bind` was asked for, with 0 where empty
    start: Array  # [row, outcome, subject]: signals from which to search for the mode, or NaN


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BoundMRSS(Bound):
    """`offsets`, [row, outcome, subject], are added to the signals. Rows are in the order of each subject's times."""

    layout: Layout = static()
    order: tuple[int, ...] = static()  # for each of the kernels' outcomes, its place in the model

    @classmethod
    def of(
        cls, study: Study, space: Space, batch: Batch, inputs: Sequence[str] = (), precision: Precision = "float64"
    ) -> "BoundMRSS":
        table, (design, outcomes) = study.parameters, study.pack(batch)
        columns = np.reshape([study.panel.numbers(name) for name in inputs], (len(inputs), len(study.panel))).T
        own = [part[:, study.groups[batch.subjects]] for part in (table.sources, table.implied)]
        data = Data(design, outcomes, *own, batch.pack(np.nan_to_num(columns), 0), np.nan * outcomes.values)  # type: ignore[arg-type, call-arg]
        order = tuple(map(study.model.parsed.index, study.outcomes))
        return cls(
            space, data, tuple(table.names), tuple(study.panel.subjects[batch.subjects]), precision, table.layout, order
        )

    def log_likelihood(
        self,
        parameters: Parameters,
        data: Data | None = None,
        *,
        offsets: Any = None,
        key: Any = None,
        draws: int = 256,
    ) -> Array:
        """[subject]: by the Laplace approximation or, with a random `key`, by so many importance `draws`."""

        def compute(values: Array, data: Data, offsets: Any) -> Array:
            system = self.system(values, data, offsets)
            if key is None:
                return kernels.laplace_likelihood(system, data.outcomes, data.start)
            return kernels.sampled_likelihood(key, system, data.outcomes, draws).log_likelihood

        return self._run(compute, parameters, data, offsets)

    def smooth(self, parameters: Parameters, data: Data | None = None, *, offsets: Any = None) -> kernels.Posterior:
        """The states' `mode`, [row, state, subject], and their `covariance` about it."""

        def compute(values: Array, data: Data, offsets: Any) -> kernels.Posterior:
            found = kernels.laplace_posterior(self.system(values, data, offsets), data.outcomes, data.start)
            return found._replace(signals=found.signals[:, np.argsort(self.order)])

        return self._run(compute, parameters, data, offsets)

    def sample_states(
        self, key: Array, parameters: Parameters, data: Data | None = None, *, offsets: Any = None, draws: int = 1
    ) -> Array:
        """[draw, row, state, subject], from a Gaussian with the posterior's moments."""

        def compute(values: Array, data: Data, offsets: Any) -> Array:
            return kernels.sample_states(key, self.system(values, data, offsets), data.outcomes, draws)

        return self._run(compute, parameters, data, offsets)

    def of_values(self, values: Array) -> Array:
        return kernels.laplace_likelihood(
            self.system(values[:, None], self.data), self.data.outcomes, self.data.start, twice=False
        )

    def system(self, values: Array, data: Data, offsets: Array | None = None) -> kernels.System:
        """`values` is [name, 1 or subject]."""
        if offsets is not None and offsets.shape != data.outcomes.values.shape:
            raise InputError(
                f"offsets must be [row, outcome, subject], {data.outcomes.values.shape}, not {offsets.shape}"
            )
        flat = jnp.where(data.sources < 0, data.implied, jnp.take_along_axis(values, data.sources.clip(0), 0))
        return self.layout.system(
            flat, data.design, data.outcomes, None if offsets is None else offsets[:, np.array(self.order)]
        )
