"""The hidden semi-Markov chain, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from hsmm_jax.kernels.routes import Pairs
from latent_core.compute import require_float64
from latent_core.errors import InputError


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chain:
    """Log-probabilities, with -inf for the impossible. The kernels normalise each law, so logits do too.

    The first sojourn begins on the first day, and the last is right-censored. A state that leads
    only to itself is absorbing. With one more axis, the last, each subject has their own chain.
    """

    initial: Array  # [state]
    transitions: Array  # [from, to]
    sojourns: Array  # [state, days - 1]
    longest: tuple[int, ...] = field(metadata={"static": True})  # a state costs time by its own longest
    routes: Pairs | None = field(
        default=None, metadata={"static": True}
    )  # if given, it must list all that are possible

    @classmethod
    def padded(cls, initial: Any, transitions: Any, sojourns: Sequence[Any], routes: Pairs | None = None) -> "Chain":
        """Build a chain from NumPy or JAX arrays, with one log pmf per state over 1, 2, ... days."""
        xp: Any = jnp if any(isinstance(pmf, Array) for pmf in sojourns) else np
        longest = tuple(len(pmf) for pmf in sojourns)
        pmfs = [xp.asarray(pmf, float) for pmf in sojourns]
        rows = [xp.concatenate([pmf, np.full((max(longest) - len(pmf), *pmf.shape[1:]), -np.inf)]) for pmf in pmfs]
        return cls(initial, transitions, xp.stack(rows), longest, routes)

    def normalised(self) -> "Chain":
        """As the recursions need it: each law sums to 1, and there is a subject axis, if only of size 1."""
        laws = [jnp.asarray(law, float) for law in (self.initial, self.transitions, self.sojourns)]
        initial, transitions, sojourns = (law[..., None] for law in laws) if laws[0].ndim == 1 else laws
        possible = jnp.arange(sojourns.shape[1])[:, None] < np.array(self.longest)[:, None, None]
        laws = [initial, transitions, jnp.where(possible, sojourns, -jnp.inf)]
        initial, transitions, sojourns = (jax.nn.log_softmax(law, -2) for law in laws)
        return Chain(initial, transitions, sojourns, self.longest, self.routes)


def checked(chain: Chain, log_emissions: ArrayLike, lengths: ArrayLike | None) -> tuple[Chain, Array, Array]:
    """A kernel's arguments as arrays of the right shapes. By default no subject is padded."""
    require_float64()
    table, states = jnp.asarray(log_emissions, float), len(chain.longest)
    own = np.shape(chain.sojourns)[2:]
    if (np.shape(chain.initial), np.shape(chain.transitions)) != ((states, *own), (states, states, *own)):
        raise InputError(f"the chain has {states} sojourn laws, but its initial law or transitions differ in size")
    if table.ndim != 3 or table.shape[1] != states or not table.size:
        raise InputError(f"log_emissions must be [day, {states} states, subject], not {table.shape}")
    days, _, subjects = table.shape
    if own not in ((), (1,), (subjects,)):
        raise InputError(f"the chain has laws for {own[0]} subjects, and log_emissions has {subjects}")
    counts = jnp.full(subjects, days) if lengths is None else jnp.asarray(lengths)
    if counts.shape != (subjects,):
        raise InputError(f"lengths must have one entry for each of {subjects} subjects, not {counts.shape}")
    if not any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves(lengths)):
        known = np.asarray(days if lengths is None else lengths)
        if not 0 <= known.min() <= known.max() <= days:
            raise InputError(f"lengths must lie between 0 and the {days} days of log_emissions")
    return chain.normalised(), table, counts.astype(jnp.int32).clip(0, days)
