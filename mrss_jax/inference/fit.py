"""Maximum likelihood: by the Laplace approximation, and then by importance sampling from its optimum."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from latent_core.optimise import GAIN_TOLERANCE, Optimum
from mrss_jax.inference.search import Estimates, Search
from mrss_jax.likelihood import Evaluation, Likelihood
from mrss_jax.study import Study

Method = Literal["sampled", "laplace"]
# With fewer effective draws than this, even the Monte Carlo error is unreliable.
FEWEST_EFFECTIVE_DRAWS = 20
# No log density here is close to quadratic over so wide a range of its signal.
WIDEST_SIGNAL_SD = 5


def estimate(
    study: Study, method: Method, start: Mapping[str, float], draws: int, seed: int, most_iterations: int
) -> Estimates:
    likelihood = Likelihood(study)
    sampled = partial(likelihood.sampled, draws=draws, seed=seed, with_scores=False)
    if study.parameters.free.any():
        search, optimum = _laplace_search(study, likelihood, start, most_iterations)
        result = search.estimates(optimum)
        collapse = _collapse(study, likelihood.laplace(result.values))
        if method == "laplace":
            return result.failed(collapse) if collapse and result.converged else result
        if result.converged:
            sampled = partial(sampled, with_scores=True)
            result = search.estimates(search.climb(sampled, most_iterations, None if collapse else optimum))
    else:
        values = study.parameters.values(start)
        loglik = likelihood.laplace(values).loglik
        likelihood.require_finite(loglik, "at the fixed parameters")
        result = Estimates(values, np.eye(0), float(loglik.sum()), True, "every parameter is fixed", 0)
        if method == "laplace":
            return result

    final = sampled(result.values)
    likelihood.require_finite(final.loglik, "by sampling")
    return _with_sampling_checked(study, result, final)


def _laplace_search(
    study: Study, likelihood: Likelihood, start: Mapping[str, float], most_iterations: int
) -> tuple[Search, Optimum]:
    """The start takes every state to persist. One that loses its noise may alternate instead, so that is tried too."""
    search, table = Search(study, likelihood, start), study.parameters
    optimum = search.climb(likelihood.laplace, most_iterations)
    has_faded = dict(zip(table.names, search.estimates(optimum).values < search.start / 100, strict=True))
    open_to_choice = {name for name, free in zip(table.names, table.free, strict=True) if free and name not in start}
    alternating = {
        name: -0.5
        for state in study.model.states
        if has_faded[f"noise[{state},{state}]"] and (name := f"transition[{state},{state}]") in open_to_choice
    }
    if alternating:
        second = Search(study, likelihood, {**start, **alternating})
        other = second.climb(likelihood.laplace, most_iterations)
        if other.point.value > optimum.point.value + 100 * GAIN_TOLERANCE:
            return second, other
    return search, optimum


def _collapse(study: Study, laplace: Evaluation) -> str | None:
    """For rare events the Laplace likelihood has a false peak, at a huge variance. Says so if this is it."""
    assert laplace.signal_variance is not None
    sd = np.sqrt(laplace.signal_variance.sum(1).clip(0) / (~np.isnan(study.values)).sum(0))
    if not sd.max() > WIDEST_SIGNAL_SD:
        return None
    return (
        f"the Laplace approximation breaks down for '{study.outcomes[sd.argmax()].name}', whose signal has a "
        f"posterior sd of {sd.max():.0f}; use the sampled likelihood"
    )


def _with_sampling_checked(study: Study, result: Estimates, sampled: Evaluation) -> Estimates:
    loglik, errors, sizes = sampled.loglik, np.asarray(sampled.error), np.asarray(sampled.effective_size)
    result = replace(
        result,
        loglik=float(loglik.sum()),
        monte_carlo_error=float(np.linalg.norm(errors)),
        smallest_effective_size=float(sizes.min()),
    )
    if not result.converged or sizes.min() >= FEWEST_EFFECTIVE_DRAWS:
        return result
    worst = f"{study.model.subject} '{study.panel.subjects[sizes.argmin()]}'"
    return result.failed(f"the draws for {worst} are worth only {sizes.min():.1f}, too few to trust; raise draws")
