"""Fits side by side: AIC, BIC and likelihood-ratio tests."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from latent_core.documents import as_count
from latent_core.errors import InputError
from latent_core.panel import Table, as_frame
from mrss_jax.components.names import spelling, split_group
from mrss_jax.inference.fit import estimate
from mrss_jax.inference.intervals import replicates as new_studies
from mrss_jax.inference.options import Options
from mrss_jax.study import Study

if TYPE_CHECKING:
    from mrss_jax.results import Fit

MOST_REPLICATES = 100_000
_TEST = "against", "statistic", "df", "p_value", "test"


def compare(
    fits: "Mapping[str, Fit] | Sequence[Fit]",
    data: Table | None = None,
    *,
    replicates: int = 199,
    bootstrap: bool = False,
    seed: int = 0,
    progress: bool | None = None,
) -> pd.DataFrame:
    """A row for each fit, from the smallest, with a likelihood-ratio test against the largest that is nested in it.

    Removing a state or a variance puts the null on a boundary, where the chi-square law fails. Those tests, or with
    `bootstrap` all, are made from so many `replicates` of `data` under the null.
    """
    listed = fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Sequence) else []
    if not listed or not all(hasattr(fit, "fingerprints") for fit in listed):
        raise InputError("give a list of fits, or a mapping from names to fits")
    named = dict(fits) if isinstance(fits, Mapping) else {f"model {number}": fit for number, fit in enumerate(fits, 1)}
    _require_comparable(named)
    count, options = as_count(replicates, "replicates", 0, MOST_REPLICATES), Options(seed=seed, progress=progress)
    rows, ordered = [], sorted(named, key=lambda name: named[name].n_parameters)
    table = None if data is None else as_frame(data)
    for name in ordered:
        fit, test = named[name], {}
        if nested := [other for other in ordered if _is_nested(named[other], fit)]:
            test = {"against": nested[-1], **_ratio_test(named[nested[-1]], fit, table, count, bootstrap, options)}
        facts = {key: getattr(fit, key) for key in ("n_parameters", "loglik", "aic", "bic", "converged")}
        rows.append({"model": name, **facts, **dict.fromkeys(_TEST, np.nan), **test})
    return pd.DataFrame(rows).astype({"df": "Int64"})


def _require_comparable(fits: "Mapping[str, Fit]") -> None:
    (first, one), *others = fits.items()
    for name, other in others:
        if other.fingerprints[0] != one.fingerprints[0]:
            raise InputError(f"{first} and {name} were not fitted to the same values of the same outcomes")
        if other.likelihood != one.likelihood:
            raise InputError(
                f"{first} has the {one.likelihood} likelihood and {name} the {other.likelihood}; refit one"
            )
        diffuse = [
            {state for state in fit.model.states if fit.model.start_of(state) == "diffuse"} for fit in (one, other)
        ]
        if diffuse[0] != diffuse[1]:
            raise InputError(
                f"{first} and {name} differ in which states are diffuse, so their likelihoods do not compare"
            )


def _values(fit: "Fit") -> dict[tuple[str, ...], float]:
    """By spelling: NaN for what the data set, and otherwise the fixed value."""
    is_open = ~fit.parameters["fixed"] | fit.parameters.index.isin(fit.pinned)
    return {spelling(name): value for name, value in fit.parameters["estimate"].mask(is_open).items()}


def _is_nested(null: "Fit", fit: "Fit") -> bool:
    if null.n_parameters >= fit.n_parameters or any(
        getattr(null.model, own) != getattr(fit.model, own) for own in ("subject", "time", "step")
    ):
        return False
    for small, large in (
        (own, next(other for other in fit.model.parsed if other.name == own.name)) for own in null.model.parsed
    ):
        families = small.family.name, large.family.name
        if small.sizes != large.sizes or (families[0] != families[1] and families != ("poisson", "negative_binomial")):
            return False
    if null.model.group not in (None, fit.model.group):
        return False
    smaller, larger = _values(null), _values(fit)

    def allows(name: tuple[str, ...], value: float) -> bool:
        matches = [own for other, own in larger.items() if other == name or other[:-1] == (*name, "@")]
        return all(np.isnan(own) or own == value for own in matches) if matches else value == 0

    def can_vanish(name: tuple[str, ...], value: float) -> bool:
        """Of a parameter that the null lacks: those of a state that it lacks do not matter."""
        shared = name[:-2] if "@" in name else name
        is_implied = value == float(name[0] == "transition" and len({*shared[1:]}) == 1)
        return name in smaller or shared in smaller or np.isnan(value) or is_implied or bool({*shared[1:]} & added)

    def has_its_start(state: str) -> bool:
        kinds, model = (null.model.start_of(state), fit.model.start_of(state)), null.model
        is_open = fit.model.held("initial_variance", state) is None and (
            not model.drift or fit.model.held("initial_mean", state) is None
        )
        is_diagonal = len(model.states) == 1 or model.transition == model.noise == "diagonal"
        return kinds[0] == kinds[1] or (kinds == ("stationary", "estimated") and is_open and is_diagonal)

    added = set(fit.model.states) - set(null.model.states)
    return (
        all(map(has_its_start, null.model.states))
        and all(starmap(allows, smaller.items()))
        and all(starmap(can_vanish, larger.items()))
    )


def _is_on_boundary(null: "Fit", fit: "Fit") -> bool:
    """Whether the null lacks a state, or holds at 0 a variance that the other fit estimates."""
    smaller = _values(null)
    for name in fit.covariance.index:
        kind, *labels = shared = spelling(split_group(name)[0])
        is_variance = kind in ("variance", "dispersion", "initial_variance", "width") or (
            kind == "noise" and len({*labels}) == 1
        )
        is_settled = (
            kind == "initial_variance"
            and labels[0] in null.model.states
            and null.model.start_of(labels[0]) == "stationary"
        )
        if is_variance and not is_settled and smaller.get(spelling(name), smaller.get(shared, 0.0)) == 0:
            return True
    return not set(fit.model.states) <= set(null.model.states)


def _ratio_test(
    null: "Fit", fit: "Fit", data: pd.DataFrame | None, count: int, bootstrap: bool, options: Options
) -> dict[str, Any]:
    gain, df = 2 * (fit.loglik - null.loglik), fit.n_parameters - null.n_parameters
    found = {"statistic": max(gain, 0.0), "df": df}
    is_bootstrapped = bootstrap or _is_on_boundary(null, fit)
    if gain < -0.1 - 8 * np.hypot(fit.monte_carlo_error or 0, null.monte_carlo_error or 0):
        return {"df": df, "test": "none: the larger model fits worse, so try more starts"}
    # Beside a boundary null, the parameters of a state that is not there have no peak to find.
    if not null.converged or not (fit.converged or is_bootstrapped):
        return found | {"test": "none: a fit did not converge"}
    if not is_bootstrapped:
        return found | {"p_value": chdtrc(df, found["statistic"]), "test": "chi-square"}
    if data is None or not count:
        return found | {"test": "none: it needs a bootstrap, from the data"}

    def statistic(*studies: Study) -> float:
        # Any statistic gives a valid test if the data and the replicates are treated alike, so this is the quick one.
        small, large = (
            estimate(study, Options(likelihood="laplace", max_iterations=200))[1].loglik for study in studies
        )
        return max(round(large - small, 3), 0.0)

    studies = null.own_study(data), fit.own_study(data)
    observed, values = statistic(*studies), null.values(studies[0])
    drawn = [statistic(*map(renewed, studies)) for renewed in new_studies(studies[0], values, count, options)]
    return found | {
        "p_value": (1 + sum(own >= observed for own in drawn)) / (1 + count),
        "test": f"bootstrap of {count}",
    }
