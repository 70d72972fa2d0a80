"""Any NumPyro distribution as an emission."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hsmm_jax.components.by_state import each_state
from hsmm_jax.components.emissions import Arrays, Emission
from hsmm_jax.components.multivariate import checked_columns
from hsmm_jax.components.parameters import Parameter, Path, Scale
from hsmm_jax.kernels.semirings import LOG_ZERO
from latent_core.documents import as_mapping
from latent_core.errors import InputError, require_one_of
from latent_core.panel import Panel


@dataclass(frozen=True)
class Distribution(Emission):
    """`distribution` is a NumPyro class, or its name. Each argument is a number or a list, for all states or by state.

    Real, positive and probability arguments are fitted, unless they set the support, and others stay as given.
    A law of vectors needs `columns`.
    """

    distribution: Any
    arguments: Mapping[str, Any]
    columns: Sequence[str] | None = None
    family = "numpyro"

    def names(self, variable: str) -> tuple[str, ...]:
        return (variable,) if self.columns is None else checked_columns(self.columns)

    def parameters(self, path: Path, states: Sequence[str]) -> Arrays:
        form, found = self.density(), dict[str, Any]()
        for name, scale, rank in form.arguments:
            given = self.arguments[name]
            if rank > 1:  # A matrix stays as given.
                rows = each_state(given, states, name) if isinstance(given, Mapping) else [given] * len(states)
                found[name] = np.stack(rows, -1, dtype=float)
                continue
            labels = [str(place + 1) for place in range(len(_first(given)))] if rank else []
            parameter = Parameter.read((*path, "arguments", name), given, states, scale or Scale.REAL, labels)
            found[name] = parameter if scale else parameter.values
        try:
            with jax.enable_x64(True):
                given = {
                    name: part.scale.for_density(part.working()) if isinstance(part, Parameter) else part
                    for name, part in found.items()
                }
                law = form.law(given, validate_args=True)
                for name, part in found.items():  # The likelihood has no slope at the edge of the support.
                    moved = form.law(given | {name: given[name] * 0.99 - 0.001})
                    if isinstance(part, Parameter) and str(jax.tree.leaves(moved.support)) != str(
                        jax.tree.leaves(law.support)
                    ):
                        found[name] = replace(part, pinned=True)
                spread = np.sqrt(_moment(law, "variance")).reshape(len(states), -1).mean(1)
        except (TypeError, ValueError) as error:
            raise InputError(f"NumPyro refuses these arguments: {error}") from None
        if (law.batch_shape, law.event_shape) != ((len(states),), () if self.columns is None else (len(self.columns),)):
            raise InputError(f"the distribution's values have the shape {law.event_shape}, which `columns` must match")
        if isinstance(location := found.get("loc"), Parameter):
            width = found.get("scale")
            unit = width.values if isinstance(width, Parameter) else np.where(np.isfinite(spread), spread, 1.0)
            found["loc"] = replace(location, unit=unit, block=1)
        return found

    def density(self) -> "_Form":
        from numpyro import distributions

        named = self.distribution
        if isinstance(named, str):
            named = {name: kind for name, kind in vars(distributions).items() if name[0] != "_"}.get(named)
        if distributions.Distribution not in getattr(named, "__mro__", ()):
            raise InputError(
                f"{self.distribution!r} is not a NumPyro distribution class; "
                "for a function such as Bernoulli, name its class, BernoulliProbs"
            )
        arguments = []
        for name, given in as_mapping(self.arguments, "arguments").items():
            require_one_of("argument", name, named.arg_constraints)
            try:
                rank = np.array(_first(given), float).ndim
            except (TypeError, ValueError):
                raise InputError(f"argument '{name}' must hold numbers, but is {given!r}") from None
            arguments.append((name, _scale_of(named.arg_constraints[name]) if rank < 2 else None, rank))
        if not arguments:
            raise InputError("arguments must name at least one of the distribution's")
        return _Form(named, tuple(arguments))

    def numpyro_name(self) -> str:
        own = self.density().distribution
        if not own.__module__.startswith("numpyro."):
            raise InputError(f"{own.__name__} is your own class, and a saved model holds no code")
        return own.__name__

    def draw(self, parameters: Arrays, rng: np.random.Generator) -> np.ndarray:
        with jax.enable_x64(True):
            draws = self.density().law(parameters).sample(jax.random.key(rng.integers(2**32)))
            return np.array(draws, float).reshape(len(draws), -1).T

    def moments(self, parameters: Arrays, columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        with jax.enable_x64(True):
            law = self.density().law(parameters)
            mean, variance = (np.moveaxis(np.atleast_3d(_moment(law, name)), -1, 0) for name in ("mean", "variance"))
        return mean, variance

    def encode(self, panel: Panel, column: str) -> np.ndarray:
        values, form = panel.numbers(column), self.density()
        if self.columns is not None:
            partial = np.isnan(values) & ~np.isnan([panel.numbers(name) for name in self.columns]).all(0)
            panel.refuse_where(partial, column, lambda row: f"give all of {', '.join(self.names(column))}, or none")
        elif type(support := form.distribution.support).__name__ not in (
            "dependent_property",
            "_DependentProperty",
            "property",
        ):
            with jax.enable_x64(True):
                outside = ~np.asarray(support(values)) & ~np.isnan(values)
            name = form.distribution.__name__
            panel.refuse_where(outside, column, lambda row: f"{values[row]:g} is not a possible value of {name}")
        return values


@dataclass(frozen=True)
class _Form:
    """A distribution class, and for each argument its scale (None if constant) and its number of axes."""

    distribution: Any
    arguments: tuple[tuple[str, Scale | None, int], ...]

    def law(self, parameters: Arrays, validate_args: bool = False) -> Any:
        given = {}
        for name, scale, rank in self.arguments:
            value = parameters[name][0] if scale is Scale.CHANCE else parameters[name]
            value = jnp.exp(value) if scale is not None and scale.is_probability else value
            is_whole = self.distribution.arg_constraints[name].is_discrete
            given[name] = jnp.asarray(jnp.moveaxis(value, range(rank), range(-rank, 0)), int if is_whole else float)
        return self.distribution(**given, validate_args=validate_args)

    def __call__(self, parameters: Arrays, columns: list[Array]) -> Array:
        law, unseen = self.law(parameters), jnp.isnan(columns[0])
        values = jnp.stack(columns, -1) if law.event_shape else columns[0]
        usable = law.support(values) & ~unseen
        typical = law.support.feasible_like(jnp.zeros(usable.shape + law.event_shape))
        values = jnp.where(usable[..., None] if law.event_shape else usable, values, jax.lax.stop_gradient(typical))
        logs = law.log_prob(values.astype(int) if law.support.is_discrete else values)
        return jnp.where(unseen, 0.0, jnp.where(usable, jnp.maximum(logs, LOG_ZERO), LOG_ZERO))


def _first(given: Any) -> Any:
    return next(iter(given.values()), 0) if isinstance(given, Mapping) else given


def _scale_of(constraint: Any) -> Scale | None:
    from numpyro.distributions import constraints

    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    known = [
        (constraints.real, Scale.REAL),
        (constraints.positive, Scale.POSITIVE),
        (constraints.nonnegative, Scale.POSITIVE),
        (constraints.unit_interval, Scale.CHANCE),
        (constraints.simplex, Scale.SHARES),
    ]
    return next((scale for kind, scale in known if constraint is kind), None)


def _moment(law: Any, name: str) -> np.ndarray:
    """NaN if NumPyro does not know it."""
    try:
        return np.broadcast_to(getattr(law, name), law.shape()).astype(float)
    except NotImplementedError:
        return np.full(law.shape(), np.nan)
