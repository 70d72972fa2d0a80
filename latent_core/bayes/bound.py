"""A model bound to data: pure functions of its parameters, for `jit`, `grad`, `vmap` and NumPyro."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

from latent_core.batches import Batch, padded_rows
from latent_core.bayes.space import Space, static
from latent_core.compute import allowing_float32, require_float64
from latent_core.errors import InputError, require_one_of

Precision = Literal["float64", "float32"]
Parameters = Mapping[str, Any]
"""By name. Those left out keep their values, and an array gives each subject their own."""

_SHAPE_PRICE = 200_000  # cells of padding that are worth compiling another shape to save


@dataclass(frozen=True)
class Bound:
    """It is a pytree, and so is its `data`, whose arrays are padded to one length and have the subjects last.

    The functions take other `data` of the same form in its place.
    """

    space: Space
    data: Any
    names: tuple[str, ...] = static()
    subjects: tuple[Any, ...] = static()
    precision: Precision = static("float64")

    def __post_init__(self) -> None:
        require_one_of("precision", self.precision, get_args(Precision))

    @property
    def parameters(self) -> dict[str, Any]:
        """The free ones."""
        return self._named(self.space.values)

    def unconstrain(self, parameters: Parameters) -> Array:
        """As one vector, in which any value is valid and 1 is a large change."""
        with self._checked():
            return self.space.unconstrain(self._values(parameters)[:, 0])

    def constrain(self, vector: Array) -> dict[str, Array]:
        with self._checked():
            return self._named(self.space.constrain(vector))

    def log_prior(self, vector: Array) -> Array:
        """The density of the unconstrained vector, up to a constant."""
        with self._checked():
            return self.space.log_prior(vector)

    def site_values(self, parameters: Parameters) -> dict[str, Array]:
        """What `sample_parameters` would have drawn to give these, for NumPyro's `init_to_value`."""
        with self._checked():
            return {
                f"prior_{number}": own for number, own in enumerate(self.space.drawn(self._values(parameters)[:, 0]))
            }

    def sample_parameters(self) -> dict[str, Array]:
        """Inside a NumPyro model: draws from their priors, which are recorded by name."""
        with self._checked():
            drawn = [
                numpyro.sample(f"prior_{number}", site.prior.to_event(len(site.prior.batch_shape)))
                for number, site in enumerate(self.space.sites)
            ]
            return {
                name: numpyro.deterministic(name, own) for name, own in self._named(self.space.assemble(drawn)).items()
            }

    def of_values(self, values: Array) -> Array:
        """Each subject's log-likelihood, from a vector of all values. It is for samplers, and has a gradient only."""
        raise NotImplementedError

    def _run(self, function: Callable[..., Any], parameters: Parameters, data: Any, extra: Any) -> Any:
        """`function(values, data, extra)`. Under `vmap` over subjects, the data and result lack their last axis."""
        with self._checked():
            data = self.data if data is None else data
            ranks = [np.ndim(jax.tree.leaves(own)[0]) for own in (data, self.data)]
            inputs = jax.tree.map(lambda part: jnp.asarray(part)[(..., *[None] * (ranks[1] - ranks[0]))], (data, extra))
            values, subjects = self._values(parameters), jax.tree.leaves(inputs[0])[0].shape[-1]
            if values.shape[1] not in (1, subjects):
                raise InputError(f"a parameter has {values.shape[1]} values, for {subjects} subjects")
            result = function(values, *inputs)
            return result if ranks[0] == ranks[1] else jax.tree.map(lambda part: part[..., 0], result)

    def _values(self, parameters: Parameters) -> Array:
        """[name, 1 or subject]"""
        positions = {name: position for position, name in enumerate(self.names)}
        for name, value in parameters.items():
            if name not in positions:
                require_one_of("parameter", name, self.names)
            if np.ndim(value) > 1 or np.size(value) not in (1, max(map(np.size, parameters.values()))):
                raise InputError(f"{name} must be one number, or one for each subject")
        if not parameters:
            return jnp.asarray(self.space.values)[:, None]
        given = jnp.stack(jnp.broadcast_arrays(*(jnp.asarray(own, float).ravel() for own in parameters.values())))
        values = jnp.broadcast_to(jnp.asarray(self.space.values)[:, None], (len(positions), given.shape[1]))
        return values.at[np.array([positions[name] for name in parameters])].set(given)

    def _named(self, values: Any) -> dict[str, Any]:
        return {self.names[position]: values[position] for position in self.space.free}

    @contextmanager
    def _checked(self) -> Iterator[None]:
        with allowing_float32(self.precision == "float32"):
            require_float64()
            yield


def one_batch(lengths: np.ndarray, subjects: np.ndarray | None = None) -> Batch:
    chosen = np.arange(len(lengths)) if subjects is None else subjects
    starts, longest = np.cumsum(lengths) - lengths, int(lengths[chosen].max())
    return Batch(
        chosen, starts[chosen], lengths[chosen].astype(np.int32), longest if subjects is None else padded_rows(longest)
    )


def few_batches(lengths: np.ndarray) -> list[Batch]:
    """One, unless a few long series would have all the others padded to their length."""
    batches, waiting = [], np.argsort(-lengths, kind="stable")
    while len(waiting):
        is_short = 3 * lengths[waiting] < lengths[waiting[0]]
        is_short &= (lengths[waiting[0]] - lengths[waiting]) @ is_short > _SHAPE_PRICE
        batches.append(one_batch(lengths, waiting[~is_short]))
        waiting = waiting[is_short]
    return batches
