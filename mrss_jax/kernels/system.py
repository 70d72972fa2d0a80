"""The linear part of the model, row by row:

    state[t]  = transition[t] state[t - 1] + drift[t] + N(0, noise[t])
    signal[t] = loadings[t] state[t] + offsets[t]

A first row has transition 0, so its drift and noise are the initial law. A gap of any length is one
row's move, and rows at the same time are joined by the identity.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from latent_core.compute import add_up
from mrss_jax.kernels.algebra import apply, product, sandwich

PADDING = -1
_DOUBLINGS = 32  # enough to forget the start at a persistence of 1 - 1e-8


class System(NamedTuple):
    transition: Array  # [row, to, from, subject]
    drift: Array  # [row, state, subject]
    noise: Array  # [row, state, state, subject]
    loadings: Array  # [row, outcome, state, subject]
    offsets: Array  # [row, outcome, subject]
    variances: Array  # [row, outcome, subject]: or another family's dispersion, or an ordinal level's width
    diffuse: Array | None = None  # [row, direction, state, subject]: where the first row's drift has a flat prior


class Parameters(NamedTuple):
    """Every array ends in a subject axis, of length 1 where subjects share the value."""

    loadings: Array  # [outcome, state, gate]
    coefficients: Array  # [outcome, covariate]
    variances: Array  # [outcome]: or dispersions
    transition: Array  # [to, from]
    drift: Array  # [state]
    noise: Array  # [state, state]
    initial_mean: Array  # [state]
    initial_variance: Array  # [state, state]
    widths: Array | None = None  # [outcome, level]: of ordinal outcomes' levels; 0 for the lowest and the highest


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    steps: Array  # [row, subject]: time since the row before; PADDING past a subject's end
    gates: Array  # [row, gate, subject]
    covariates: Array  # [row, covariate, subject]
    step_bits: int = field(metadata={"static": True})  # binary digits in the largest step
    levels: Array | None = None  # [row, outcome, subject]: the values of ordinal outcomes, and -1 for all others
    gaps: Array | None = None  # [gap, subject]: each one's distinct steps, where they are long and few
    gap_of_row: Array | None = None  # [row, subject]

    @classmethod
    def of(
        cls, steps: Any, gates: Any, covariates: Any, longest_step: int | None = None, levels: Any = None
    ) -> "Design":
        """Give `longest_step` if `steps` is traced, or so that several designs share compiled code."""
        longest = int(np.max(np.asarray(steps))) if longest_step is None else longest_step
        return cls(steps, gates, covariates, max(longest, 1).bit_length(), levels)

    def with_gaps(self, count: int) -> "Design":
        """Each distinct step's move is then found once, and not for every row. No subject may have over `count`."""
        found = [np.unique(own, return_inverse=True) for own in np.asarray(self.steps).clip(0).T]
        gaps: Any = np.transpose([np.pad(distinct, (0, count - len(distinct))) for distinct, _ in found])
        return replace(self, gaps=gaps, gap_of_row=np.transpose([places for _, places in found]))  # type: ignore[arg-type]


class _Move(NamedTuple):
    transition: Array
    drift: Array
    noise: Array

    def then(self, after: "_Move") -> "_Move":
        move = after.transition
        return _Move(
            product(move, self.transition),
            apply(move, self.drift) + after.drift,
            sandwich(move, self.noise) + after.noise,
        )

    def where(self, chosen: Array, other: "_Move") -> "_Move":
        """This move in the `chosen` [row, subject], and `other` elsewhere."""
        masks = chosen[:, None, None], chosen[:, None], chosen[:, None, None]
        return _Move(*map(jnp.where, masks, self, other))


def _repeated(step: _Move, counts: Array, bits: int) -> _Move:
    """By repeated squaring."""
    stay = _Move(jnp.eye(len(step.drift))[..., None], jnp.zeros_like(step.drift), jnp.zeros_like(step.noise))

    def double(carry: tuple[_Move, _Move], bit: Array) -> tuple[tuple[_Move, _Move], None]:
        moves, power = carry[0], carry[1].then(carry[1])
        return (moves.then(power).where((counts >> bit) % 2 == 1, moves), power), None

    moves = step.where(counts % 2 == 1, stay)
    return lax.scan(double, (moves, step), jnp.arange(1, bits))[0][0] if bits > 1 else moves


def build_system(parameters: Parameters, design: Design) -> System:
    steps, (rows, subjects) = design.steps, design.steps.shape
    step = _Move(parameters.transition, parameters.drift, parameters.noise)
    nothing = jax.tree.map(jnp.zeros_like, step)
    moves = _repeated(step, steps if design.gaps is None else design.gaps, design.step_bits)
    if (places := design.gap_of_row) is not None:
        moves = _Move._make(
            jnp.take_along_axis(own, jnp.expand_dims(places, range(1, own.ndim - 1)), 0) for own in moves
        )
    start = _Move(nothing.transition, parameters.initial_mean, parameters.initial_variance)
    moves = nothing.where(steps == PADDING, start.where(jnp.arange(rows)[:, None] == 0, moves))

    too_long = (steps >> design.step_bits > 0) & (jnp.arange(rows)[:, None] > 0)
    gates = range(design.gates.shape[1])
    offsets = (parameters.coefficients * design.covariates[:, None]).sum(2)
    variances = jnp.broadcast_to(parameters.variances, (rows, len(parameters.variances), subjects))
    if design.levels is not None and parameters.widths is not None:
        widths = list(enumerate(parameters.widths.swapaxes(0, 1)))
        offsets -= add_up(jnp.where(design.levels > level, width, 0.0) for level, width in widths)
        variances += add_up(jnp.where(design.levels == level, width, 0.0) for level, width in widths)
    return System(
        transition=moves.transition,
        drift=jnp.where(too_long[:, None], jnp.nan, moves.drift),
        noise=moves.noise,
        loadings=add_up(parameters.loadings[:, :, gate] * design.gates[:, gate, None, None] for gate in gates),
        offsets=offsets,
        variances=variances,
    )


def with_stationary_start(parameters: Parameters, chosen: Any) -> Parameters:
    """The `chosen` states (a mask) start from their equilibrium, as if the others had always been as they start."""
    moves = jnp.asarray(chosen, float)[:, None]
    step = _Move(
        jnp.where(moves[:, None] > 0, parameters.transition, jnp.eye(len(moves))[..., None]),
        parameters.drift * moves,
        parameters.noise * moves * moves[:, None],
    )
    forever = lax.scan(lambda move, _: (move.then(move), None), step, length=_DOUBLINGS)[0]
    start = _Move(0 * step.transition, parameters.initial_mean, parameters.initial_variance).then(forever)
    return parameters._replace(initial_mean=start.drift, initial_variance=start.noise)


def with_diffuse_start(system: System, parameters: Parameters, chosen: Any) -> System:
    """The `chosen` states (a mask, known when compiling) start from a flat prior."""
    directions = np.eye(len(chosen))[np.asarray(chosen, bool), :, None]
    # Any variance gives the same result, and with some an outcome may have no noise of its own.
    spread = lax.stop_gradient(parameters.noise) * np.diag(chosen)[..., None]
    diffuse = jnp.zeros((len(system.drift), len(directions), *system.drift.shape[1:])).at[0].set(directions)
    return system._replace(noise=system.noise.at[0].add(spread), diffuse=diffuse)
