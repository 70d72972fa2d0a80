"""Expectation propagation (Minka 2001): a Gaussian approximation with the posterior's mean and variance.

Laplace's readings match each log density at the mode alone. These are moved until putting the true
density back in a reading's place would change neither the mean nor the variance of its signal.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from latent_core.compute import require_float64
from mrss_jax.kernels.approximation import Approximation, Belief
from mrss_jax.kernels.laplace import find_mode
from mrss_jax.kernels.outcomes import Outcomes
from mrss_jax.kernels.system import System

_NODES, _WEIGHTS = (part[:, None, None, None] for part in np.polynomial.hermite_e.hermegauss(20))
_PASSES, _DAMPING = 8, 0.7  # All readings move at once, so whole steps could overshoot.
_SETTLED = 1e-6  # A signal with less variance than this is as good as at its mode.


class Proposal(NamedTuple):
    """A quadratic in place of each log density that is not Gaussian, as [row, outcome, subject].

    It is a function of the signal, so it stays good when the parameters change a little.
    """

    signals: Array
    slope: Array  # there
    curvature: Array

    def approximation(self, system: System, outcomes: Outcomes) -> Approximation:
        local, replaced = outcomes.expand(system, self.signals), outcomes.approximated()
        readings = local.readings._replace(
            slope=jnp.where(replaced, self.slope, local.readings.slope),
            weight=jnp.where(replaced, self.curvature, local.readings.weight),
        )
        return Approximation.of(system, local._replace(readings=readings))


def match_moments(system: System, outcomes: Outcomes, start: Array | None = None) -> Proposal:
    """No derivative passes through it. `start` gives signals from which to search for the mode."""
    require_float64()
    system = lax.stop_gradient(system)
    mode = find_mode(system, outcomes, start)
    at_mode = outcomes.expand(system, mode).readings

    def improve(_: Array, proposal: Proposal) -> Proposal:
        approximation = proposal.approximation(system, outcomes)
        mean, variance = approximation.means.signals + system.offsets, approximation.covariances(system).signals
        is_open, curvature = outcomes.approximated() & (variance > _SETTLED), proposal.curvature
        slope, sd = proposal.slope - curvature * (mean - proposal.signals), jnp.sqrt(jnp.where(is_open, variance, 1.0))

        moves = sd * _NODES
        densities = jax.vmap(lambda move: outcomes.expand(system, mean + move).log_density)(moves)
        shares = jax.nn.softmax(np.log(_WEIGHTS) + densities - (slope - curvature * moves / 2) * moves, 0)
        shift = (shares * _NODES).sum(0)
        spread = ((shares * _NODES**2).sum(0) - shift**2).clip(0.1)
        moved = slope + _DAMPING * shift / (spread * sd), (curvature + _DAMPING * (1 / spread - 1) / sd**2).clip(0)
        return Proposal._make(jnp.where(is_open, new, old) for new, old in zip((mean, *moved), proposal, strict=True))

    first = Proposal(mode, at_mode.slope, at_mode.weight)
    return first if outcomes.all_gaussian else lax.fori_loop(0, _PASSES, improve, first)


def smooth_states(system: System, outcomes: Outcomes, proposal: Proposal | None = None) -> Belief:
    """The states' mean and covariance given all of a subject's rows: exact for Gaussian outcomes."""
    return (proposal or match_moments(system, outcomes)).approximation(system, outcomes).belief(system)
