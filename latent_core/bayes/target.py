"""The density that is sampled, in coordinates where its normal approximation is the standard one."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from latent_core.bayes.bound import Bound
from latent_core.bayes.space import Space
from latent_core.errors import NumericalError
from latent_core.optimise import Point, maximise, unit_steps

_TILT_REACH = 2.0  # in large changes. Beyond it the tilt levels off, so that it cannot outgrow the prior.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target:
    """Compiled code takes it as an argument, so no record can end up in the compilation cache."""

    pieces: tuple[Bound, ...]  # a batch of subjects each
    start: Any  # unconstrained
    tilt: Any  # a slope added there, to make up for an approximate likelihood's
    origin: Any
    axes: Any

    @classmethod
    def of(cls, pieces: list[Bound], missing_slope: np.ndarray | None = None) -> "Target":
        """`missing_slope` is in each named value, at those of the pieces."""
        space = pieces[0].space
        with jax.enable_x64(True):
            start, tilt = jax.device_get(
                _start_and_tilt(space, 0 * space.values if missing_slope is None else missing_slope)
            )
        return cls(tuple(replace(piece, subjects=()) for piece in pieces), start, tilt, start, np.eye(len(start)))

    @property
    def space(self) -> Space:
        return self.pieces[0].space

    def log_density(self, position: Array) -> tuple[Array, Array]:
        """And each subject's log-likelihood, batch after batch."""
        vector = self.origin + self.axes @ position
        values, log_prior = self.space.constrain(vector), self.space.log_prior(vector)
        logliks = jnp.concatenate([piece.of_values(values) for piece in self.pieces])
        tilt = self.tilt @ (_TILT_REACH * jnp.tanh((vector - self.start) / _TILT_REACH))
        return logliks.sum() + log_prior + tilt, logliks

    def evaluate(self, position: np.ndarray) -> tuple[Point, np.ndarray]:
        (value, logliks), gradient = jax.device_get(_value_and_gradient(self, position))
        is_finite = np.isfinite(value + gradient.sum())
        return Point(position, float(value) if is_finite else np.nan, gradient[:, None]), logliks

    def values(self, positions: np.ndarray) -> np.ndarray:
        """[..., name]"""
        vectors = (self.origin + positions @ self.axes.T).reshape(-1, len(self.origin))
        return np.asarray(_constrain_all(self.space, vectors)).reshape(*positions.shape[:-1], -1)

    def log_priors(self, positions: np.ndarray) -> np.ndarray:
        return np.asarray(_log_priors(self.space, self.origin + positions @ self.axes.T))

    def centred(self) -> "Target":
        """On the posterior's mode, with axes from its Hessian."""
        first = self.evaluate(0 * self.origin)[0]
        if np.isnan(first.value):
            raise NumericalError(
                "the posterior is 0, or cannot be computed, at the fit; look at the priors and the logs"
            )
        with np.errstate(all="ignore"):
            optimum = maximise(lambda position: self.evaluate(position)[0], first, 500)
        axes = self.axes if optimum.information is None else unit_steps(optimum.point, optimum.information)
        return replace(self, origin=self.origin + optimum.point.position, axes=axes)


_value_and_gradient = jax.jit(jax.value_and_grad(Target.log_density, 1, has_aux=True))
_constrain_all, _log_priors = (jax.jit(jax.vmap(own, (None, 0))) for own in (Space.constrain, Space.log_prior))


@jax.jit
def _start_and_tilt(space: Space, slope: Array) -> tuple[Array, Array]:
    """A value that its prior rules out starts in the middle of what that allows."""
    start = jnp.nan_to_num(space.unconstrain(space.values), nan=0.0, posinf=0.0, neginf=0.0)
    return start, jax.vjp(space.constrain, start)[1](slope)[0]
