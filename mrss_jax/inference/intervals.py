"""Confidence intervals: Wald, by profile likelihood, and by the parametric bootstrap."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.special import ndtri

from latent_core.optimise import climb
from latent_core.progress import new_bar
from mrss_jax.inference.coordinates import Coordinates
from mrss_jax.inference.fit import estimate
from mrss_jax.inference.options import Options
from mrss_jax.inference.search import Evaluate, Search
from mrss_jax.inference.start import starting_values
from mrss_jax.likelihood import Likelihood
from mrss_jax.sampling import Sampler, rounds_for
from mrss_jax.simulate import Replicator
from mrss_jax.study import Study

_FARTHEST = 200  # standard errors; an interval that reaches so far has no end


def wald_ends(values: np.ndarray, se: np.ndarray, is_variance: np.ndarray, reach: float) -> list[np.ndarray]:
    """A variance's interval is symmetric on the log scale."""
    with np.errstate(all="ignore"):
        return [np.where(is_variance, values * np.exp(z * se / values), values + z * se) for z in (-reach, reach)]


def profile_ends(
    study: Study, values: np.ndarray, covariance: np.ndarray, chosen: Sequence[int], level: float, options: Options
) -> np.ndarray:
    """[chosen parameter, 2]: the values that a likelihood-ratio test would just reject."""
    likelihood = Likelihood(study)
    search, evaluate = Search(study, likelihood, restart(study, values)), likelihood
    if options.likelihood == "sampled":
        sampler = Sampler(likelihood.batched, values, options.seed, with_scores=True)
        evaluate = partial(sampler, rounds=range(rounds_for(options.draws or 1)))  # type: ignore[assignment]
    spread = np.zeros((len(values), len(values)))
    spread[np.ix_(study.parameters.free, study.parameters.free)] = np.nan_to_num(covariance)
    ends = []
    with new_bar("profiling", options.progress, len(chosen), " parameters") as bar:
        for index in chosen:
            fall = _profile(search, evaluate, values, spread, index)
            se, least = (
                np.sqrt(spread[index, index]) or search.start.values[index],
                0 if study.parameters.is_variance[index] else -np.inf,
            )
            ends.append(
                [_crossing(fall, values[index], way * abs(se or 1), least, ndtri((1 + level) / 2)) for way in (-1, 1)]
            )
            bar.update()
    return np.array(ends)


def _profile(
    search: Search, evaluate: Evaluate, values: np.ndarray, spread: np.ndarray, index: int
) -> Callable[[float], float]:
    """The root of the likelihood-ratio statistic, as a function of one parameter."""
    table, free = search.study.parameters, search.study.parameters.free & (np.arange(len(values)) != index)
    slopes = spread[index] / (spread[index, index] or 1.0)
    left, reached = spread - np.outer(slopes, spread[index]), {values[index]: values}

    @cache
    def height(value: float) -> float:
        nearest = reached[min(reached, key=lambda other: abs(other - value))]
        held = np.where(np.arange(len(values)) == index, value, search.start.values)
        coordinates = Coordinates(search.study, replace(search.start, values=held), free)
        objective = search.objective(evaluate, coordinates)
        # The others follow along their regression on this one, unless that leads out of the model.
        guesses = [
            own
            for own in (nearest + slopes * (value - nearest[index]), nearest)
            if (own[table.is_variance & free] >= 0).all() and not table.fault(own)
        ]
        points = [point for guess in guesses if np.isfinite((point := objective(coordinates.position(guess))).value)]
        if not points:
            return -np.inf
        point = max(points, key=lambda own: own.value)
        if free.any():
            inverse = np.linalg.pinv(
                coordinates.jacobian(point.position) / (sd := np.sqrt(np.diag(left)[free]).clip(1e-150))[:, None]
            )
            guide = inverse @ (left[np.ix_(free, free)] / np.outer(sd, sd)) @ inverse.T
            information = np.linalg.inv(guide + 1e-9 * np.eye(len(guide))) if np.diag(spread)[free].all() else None
            point, _ = climb(objective, point, information, 200, 1e-5)
        reached[value] = coordinates.values(point.position)
        return point.value

    return lambda value: float(np.sqrt(np.clip(2 * (height(values[index]) - height(value)), 0, 100)))


def _crossing(fall: Callable[[float], float], estimate: float, step: float, least: float, reach: float) -> float:
    from scipy.optimize import brentq

    inner, distance = estimate, 1.1 * reach
    while fall(outer := max(estimate + distance * step, least)) < reach:
        if outer == least or distance > _FARTHEST:
            return least if step < 0 else np.inf
        inner, distance = outer, 1.6 * distance
    return brentq(lambda value: fall(value) - reach, inner, outer, xtol=2e-3 * abs(step))


def replicates(study: Study, values: np.ndarray, count: int, options: Options) -> Iterator[Callable[[Study], Study]]:
    """For each new set of data like the study's, a function that puts it in another study's place."""
    replicator = Replicator(study, values)
    with new_bar("bootstrapping", options.progress, count, " replicates") as bar:
        for seed in np.random.SeedSequence(options.seed).generate_state(count):
            yield partial(lambda data, like: Study(like.model, data, like.levels), replicator.draw(int(seed))[0])
            bar.update()


def bootstrap_estimates(study: Study, values: np.ndarray, count: int, options: Options) -> tuple[np.ndarray, int]:
    """[replicate, named parameter], and how many fits converged. Leaving out the others would narrow the intervals."""
    quiet = replace(options, start=restart(study, values), progress=False)
    fits = [estimate(renewed(study), quiet)[1] for renewed in replicates(study, values, count, options)]
    return np.array([fit.values for fit in fits]), sum(fit.converged for fit in fits)


def restart(study: Study, values: np.ndarray) -> dict[str, float]:
    """The free parameters' values, as a start for a like fit. No variance is left on its boundary."""
    table = study.parameters
    values = np.where(table.is_variance, np.fmax(1.01 * values, starting_values(study).values / 20), values)
    return {
        name: value for (name, value), is_free in zip(table.named(values).items(), table.free, strict=True) if is_free
    }
