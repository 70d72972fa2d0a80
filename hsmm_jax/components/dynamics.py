"""The hidden process, from its parameters to the chain that the kernels run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from hsmm_jax.components.parameters import Parameter, Values, libraries, safe_log
from hsmm_jax.components.sojourns import Nonparametric, Sojourn
from hsmm_jax.kernels import Chain
from hsmm_jax.kernels.routes import Pairs
from hsmm_jax.kernels.semirings import LOG_ZERO


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SojournGroup:
    """States whose laws are of one family and of like length. They are computed, and so compiled, as one."""

    family: type[Sojourn] = field(metadata={"static": True})
    members: tuple[int, ...] = field(metadata={"static": True})
    spans: tuple[tuple[int, int], ...] = field(metadata={"static": True})
    arrays: dict[str, Values]

    def log_pmfs(self) -> Values:
        """[length - 1, member, subject]"""
        shortest, longest = np.array(self.spans).T[..., None]
        steps = np.arange(1.0, longest.max() + 1)[:, None, None]
        xp, special = libraries(*self.arrays.values())
        arrays = self.arrays | {
            name: scale.for_density(scale.shifted(self.arrays[name], 0.0)) for name, scale in self.family.scales.items()
        }
        logs = self.family.log_weights(steps, np.maximum(steps - shortest, 0), **arrays)
        logs = xp.where((steps >= shortest) & (steps <= longest), logs, LOG_ZERO)
        # A list of probabilities is left as it is, so that the gradient in its logs is a count.
        return logs if issubclass(self.family, Nonparametric) else special.log_softmax(logs, axis=0)


def group_sojourns(laws: Mapping[str, Sojourn], longest: Mapping[str, int]) -> list[SojournGroup]:
    """`longest` overrides some states' longest lengths."""
    groups: dict[object, list[tuple[int, tuple[int, int], Sojourn, dict]]] = {}
    for index, (state, law) in enumerate(laws.items()):
        shortest, own = law.span()
        span = shortest, longest.get(state, own)
        # The groups set the order of the parameters, so they must not depend on `longest`.
        key = state if isinstance(law, Nonparametric) else (type(law), max(own.bit_length(), 6) // 2)
        groups.setdefault(key, []).append((index, span, law, law.parameters(state)))
    built = []
    for group in groups.values():
        members, spans, (law, *_), parameters = zip(*group, strict=True)
        built.append(SojournGroup(type(law), members, spans, jax.tree.map(_side_by_side, *parameters)))
    return built


def _side_by_side(first: Parameter | np.ndarray, *others: Parameter) -> Parameter | np.ndarray:
    if not isinstance(first, Parameter) or not others:
        return first
    parts = first, *others
    values, unit = np.concatenate([part.values for part in parts]), np.array([part.unit for part in parts])
    return replace(first, states=[part.states[0] for part in parts], values=values, unit=unit)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dynamics:
    """Its arrays are `Parameter`s until a `Layout` fills them with working values and a subject axis."""

    initial: Values  # [state, 1, subject]
    transitions: Values  # [to, from, subject]
    sojourns: Sequence[SojournGroup]
    equilibrium: bool = field(metadata={"static": True})
    routes: Pairs | None = field(metadata={"static": True})

    def log_pmfs(self) -> list[Values]:
        """Each state's [length - 1, subject]."""
        xp, pmfs = libraries(self.initial)[0], {}
        for group in self.sojourns:
            logs = group.log_pmfs()
            for place, (state, (_, longest)) in enumerate(zip(group.members, group.spans, strict=True)):
                pmfs[state] = xp.broadcast_to(logs[:longest, place], (longest, self.initial.shape[-1]))
        return [pmfs[state] for state in range(len(pmfs))]

    def laws(self) -> tuple[Values, Values, list[Values]]:
        """The kernels' initial law, transitions and sojourns, with `LOG_ZERO` for the impossible.

        For an equilibrium start each state gets a twin, which holds its first sojourn and is never entered again.
        """
        xp, initial, transitions = libraries(self.initial)[0], self.initial[:, 0], self.transitions.swapaxes(0, 1)
        pmfs = self.log_pmfs()
        if not self.equilibrium:
            return initial, transitions, pmfs
        rows = xp.concatenate([transitions, xp.full_like(transitions, LOG_ZERO)], 1)
        twins = xp.concatenate([xp.full_like(initial, LOG_ZERO), initial])
        return twins, xp.concatenate([rows, rows]), [*pmfs, *map(_remaining, pmfs)]

    def chain(self) -> Chain:
        xp = libraries(self.initial)[0]
        routes = self.routes
        if routes is not None and self.equilibrium:
            routes += tuple((len(self.initial) + source, target) for source, target in routes)
        return jax.tree.map(
            lambda logs: xp.where(logs < LOG_ZERO / 2, -np.inf, logs), Chain.padded(*self.laws(), routes)
        )


def _remaining(log_pmf: Values) -> Values:
    """The law of what is left of a sojourn that is met at a random time: the survivor function over the mean."""
    xp, longest = libraries(log_pmf)[0], len(log_pmf)
    pmf = xp.exp(log_pmf)
    # Written so, the mean has the derivative of a truncated sample, and EM's counts stay positive.
    mean = longest * (1 - (pmf * (1 - np.arange(1, longest + 1)[:, None] / longest)).sum(0))
    return safe_log(pmf[::-1].cumsum(0)[::-1]) - xp.log(mean)
