"""One day's likelihood in each state, from all of the variables and their missingness.

b = (1 - p) prod_seen (1 - q) e(x) prod_unseen q  +  p [nothing seen]
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hsmm_jax.components.emissions import Arrays, Emission


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observation:
    """The emissions of the variables in use, as arrays. Without `p` and `q`, unseen variables drop out."""

    families: tuple[type[Emission], ...] = field(metadata={"static": True})
    emissions: Sequence[Arrays]
    p: np.ndarray | None  # [state]
    q: np.ndarray | None  # [variable, state]

    def log_emissions(self, values: Array) -> Array:
        """[day, state, subject], from values of shape [day, variable, subject] with NaN for the unseen."""
        logs, blank = jnp.zeros(()), jnp.ones((), bool)
        for index, (family, arrays) in enumerate(zip(self.families, self.emissions, strict=True)):
            unseen = jnp.isnan(values[:, index, None])
            density = family.log_density(arrays, jnp.where(unseen, 0.0, values[:, index, None]))
            q = None if self.q is None else self.q[index, :, None]
            logs += (
                jnp.where(unseen, 0.0, density) if q is None else jnp.where(unseen, jnp.log(q), density + jnp.log1p(-q))
            )
            blank &= unseen
        if self.p is None or self.q is None:
            return logs
        silence = jnp.log(self.p + (1 - self.p) * self.q.prod(0))
        return jnp.where(blank, silence[:, None], logs + jnp.log1p(-self.p)[:, None])
