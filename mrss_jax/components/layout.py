"""All of a model's numbers as one flat array, and the way from there to the kernels' `System`."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mrss_jax import kernels


class Arrays(NamedTuple):
    """The fields of `kernels.Parameters`, and the covariances of the Gaussian outcomes' errors."""

    loadings: Any
    coefficients: Any
    variances: Any
    transition: Any
    drift: Any
    noise: Any
    initial_mean: Any
    initial_variance: Any
    widths: Any
    covariances: Any


@dataclass(frozen=True)
class Layout:
    """Models with equal layouts share compiled code. The masks have an entry per state."""

    outcomes: int
    gates: int
    covariates: int
    levels: int  # the most of any ordinal outcome
    correlated: int  # outcomes with correlated errors
    settled_means: tuple[bool, ...]  # The initial mean is the stationary one.
    settled_variances: tuple[bool, ...]
    diffuse: tuple[bool, ...]

    @property
    def states(self) -> int:
        return len(self.diffuse)

    @property
    def size(self) -> int:
        return sum(map(math.prod, self._shapes))

    @property
    def _shapes(self) -> Arrays:
        vector, square = (self.states,), (self.states, self.states)
        return Arrays(
            loadings=(self.outcomes, self.states, self.gates),
            coefficients=(self.outcomes, self.covariates),
            variances=(self.outcomes,),
            transition=square,
            drift=vector,
            noise=square,
            initial_mean=vector,
            initial_variance=square,
            widths=(self.outcomes, self.levels),
            covariances=(self.correlated, self.correlated),
        )

    def proper(self) -> "Layout":
        """With the diffuse states starting at their initial means."""
        return replace(self, diffuse=(False,) * self.states)

    def split(self, flat: Any) -> Arrays:
        """From all of the arrays' entries in a row on the first axis."""
        ends = itertools.accumulate(map(math.prod, self._shapes))
        return Arrays._make(
            flat[end - math.prod(shape) : end].reshape(shape + flat.shape[1:])
            for shape, end in zip(self._shapes, ends, strict=True)
        )

    def system(
        self, flat: Any, design: kernels.Design, outcomes: kernels.Outcomes, offsets: Any = None
    ) -> kernels.System:
        """`flat` is [entry, subject]."""
        arrays = self.split(flat)
        parameters = given = kernels.Parameters(*arrays[:-1])
        for name, chosen in ("initial_mean", self.settled_means), ("initial_variance", self.settled_variances):
            if any(chosen):
                parameters = parameters._replace(**{name: getattr(kernels.with_stationary_start(given, chosen), name)})
        system = kernels.build_system(parameters, design)
        system = system if offsets is None else system._replace(offsets=system.offsets + offsets)
        if any(self.diffuse):
            system = kernels.with_diffuse_start(system, parameters, self.diffuse)
        return (
            kernels.with_correlated_errors(system, outcomes.values, arrays.covariances) if self.correlated else system
        )
