"""Priors by parameter: a model's defaults, with any that the user gives in their place."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpyro import distributions
from numpyro.distributions.transforms import biject_to

from latent_core.bayes.space import Site
from latent_core.documents import as_mapping
from latent_core.errors import InputError, require_one_of

Priors = Mapping[str, Any]
"""By parameter: a NumPyro distribution, or its text, such as "Normal(0, 2)"."""

_DEFAULTS: dict[str, Callable[[Any, Any], Any]] = {
    "real": lambda centre, scale: distributions.StudentT(3.0, centre, scale),
    "positive": distributions.LogNormal,
    "variance": lambda _, scale: distributions.Gamma(0.5, 0.5 / scale**2),  # Its root is half-normal.
    "interval": distributions.Uniform,
}
_WRITTEN = (
    *("Normal", "StudentT", "Cauchy", "HalfNormal", "HalfCauchy", "LogNormal"),
    *("Gamma", "InverseGamma", "Exponential", "Beta", "Uniform", "Dirichlet"),
)


class Default(NamedTuple):
    """One parameter's prior, which is one of `_DEFAULTS` with these two arguments."""

    position: int
    kind: str
    first: float
    second: float
    unit: float = 1.0  # a large change, for a real one


def choose_sites(
    singles: Sequence[Default], joint: Sequence[Site], given: Priors | None, select: Callable[[str], Sequence[int]]
) -> tuple[list[Site], set[int]]:
    """And the parameters whose priors were given. `select` finds those that a name stands for."""
    chosen: dict[int, tuple[str, Any]] = {}
    for name, prior in as_mapping({} if given is None else given, "priors").items():
        if not len(positions := select(name)):
            raise InputError(f"there is a prior for {name}, which is fixed")
        chosen |= dict.fromkeys(map(int, positions), (name, as_distribution(prior, name)))

    sites = []
    for site in joint:
        found = [chosen.get(position) for position in site.positions]
        if named := next(filter(None, found), None):
            is_whole = site.kind == "correlations" or all(own is named for own in found)
            if not is_whole or type(named[1]) is not type(site.prior) or named[1].shape() != site.prior.shape():
                law = f"{type(site.prior).__name__} of size {site.prior.shape()[0]}"
                raise InputError(f"{named[0]} is one of a set that takes one prior, a {law}; name one whole set")
        sites.append(Site(named[1], site.unit, site.total, site.positions, site.kind) if named else site)
    for kind, make in _DEFAULTS.items():
        if rest := [own for own in singles if own.kind == kind and own.position not in chosen]:
            places, _, *arguments, units = map(np.array, zip(*rest, strict=True))
            sites.append(Site(make(*(own * 1.0 for own in arguments)), units * 1.0, 1.0, tuple(places.tolist())))
    for own in singles:
        if own.position in chosen:
            name, prior = chosen[own.position]
            ends = biject_to(prior.support)(np.array([-20.0, 0.0, 20.0])) if prior.shape() == () else np.array(np.nan)
            if not _DEFAULTS[own.kind](own.first, own.second).support(ends).all():
                raise InputError(
                    f"the prior for {name} must be over one number, and give it only values that it can take"
                )
            unit = own.unit if prior.support is distributions.constraints.real else 1.0
            sites.append(Site(prior.expand((1,)), np.array([unit]), 1.0, (own.position,)))
    return sites, set(chosen)


def as_distribution(prior: Any, name: str) -> Any:
    if isinstance(prior, distributions.Distribution) and not prior.support.is_discrete:
        return prior
    if not isinstance(prior, str) or not (parts := re.fullmatch(r"\s*(\w+)\((.*)\)\s*", prior)):
        raise InputError(f"the prior for {name} must be a continuous NumPyro distribution, or text like 'Normal(0, 2)'")
    require_one_of("prior", parts[1], _WRITTEN)
    try:
        numbers = np.array(parts[2].split(","), float)
        if parts[1] == "Uniform" and not numbers[0] < numbers[-1]:
            raise ValueError("NumPyro does not check this")
        return getattr(distributions, parts[1])(
            *([numbers] if parts[1] == "Dirichlet" else numbers), validate_args=True
        )
    except (TypeError, ValueError):
        raise InputError(f"the prior for {name}, {prior}, does not have valid numbers as its arguments") from None
