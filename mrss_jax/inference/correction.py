"""From the Laplace peak to the peak of the sampled likelihood, with as many draws as the estimates need."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from latent_core.optimise import Optimum, Point, climb, first_information, information_at, judge, unit_steps
from latent_core.weights import pareto_k
from mrss_jax.batched import Batched
from mrss_jax.inference.options import Options
from mrss_jax.inference.search import Estimates, Search
from mrss_jax.sampling import ROUND, Sampled, Sampler, rounds_for

NEGLIGIBLE = 0.05  # A Monte Carlo error of this many standard errors adds 0.25% to an estimate's variance.
TOLERABLE = 0.25
LOGLIK_ERROR = 0.05
FEWEST_EFFECTIVE_DRAWS = 20  # With fewer, even the Monte Carlo error is unreliable.
MOST_ROUNDS = 256
_FRESH, _FRESH_ROUNDS = 2**20, 8  # Checks use draws that the search has not seen.
_NEARBY = 2.0  # in log-likelihood: a proposal made this close to the peak is as good as one made there
_MOST_PROPOSALS = 25


def sampled_peak(search: Search, laplace: Optimum | None, options: Options) -> Estimates:
    """From the Laplace peak or, without one that can be trusted, from part of the way there."""
    position = _before_collapse(search) if laplace is None else laplace.point.position
    information, done = (None, 0) if laplace is None else (laplace.information, laplace.iterations)
    rounds, is_near, batched = rounds_for(options.draws or 1), False, search.likelihood.batched
    for attempt in range(1, _MOST_PROPOSALS + 1):
        sampler = Sampler(batched, search.coordinates.values(position), options.seed, with_scores=True)
        # Even where it has no peak, the Laplace likelihood's curvature is a cheap guide.
        units = np.eye(len(position)) / 100
        guide = (
            information_at(search.objective(search.likelihood), position, units) if information is None else information
        )
        if is_near and options.draws is None:
            rounds = max(rounds, _rounds_needed(_noise(search, sampler, position, guide)[0]))
        # One round is enough to get near the peak.
        evaluate, left = partial(sampler, rounds=range(rounds if is_near else 1)), options.max_iterations - done
        objective, first = search.objective(evaluate), search.first_point(evaluate, position)
        point, steps = climb(
            objective, first, guide, max(min(40 if is_near else 15, left), 0), 5e-5 if is_near else 0.02
        )
        was_near, is_near = is_near, point.value - first.value < _NEARBY
        position, done = point.position, done + steps
        if collapse := search.collapse(search.coordinates.values(position), 2):
            lost = search.estimates(Optimum(point, "stalled", done, None)).failed(
                f"the estimates run off for {collapse}"
            )
            return with_sampled_loglik(lost, batched, replace(options, draws=ROUND), sampler)
        if not (was_near and is_near) and attempt < _MOST_PROPOSALS:
            continue

        # The Hessian needs far fewer draws than the slope.
        rough = search.objective(partial(sampler, rounds=range(1 + rounds // 16)))
        optimum = judge(rough, point, done, options.max_iterations, guide)
        result, information = search.estimates(optimum), optimum.information
        if optimum.status == "stalled" and steps and attempt < _MOST_PROPOSALS:
            continue  # The new Hessian may show the way.
        if not result.converged or information is None:
            return with_sampled_loglik(result, batched, options, sampler)
        noise, fresh = _noise(search, sampler, position, information)
        result = replace(result, draws=rounds * ROUND, monte_carlo_share=noise / np.sqrt(rounds))
        if options.draws or noise / np.sqrt(rounds) <= NEGLIGIBLE or rounds == MOST_ROUNDS:
            break
        rounds = _rounds_needed(noise)

    result = with_sampled_loglik(result, batched, options, sampler, fresh)
    if result.converged and noise / np.sqrt(rounds) > TOLERABLE:
        return result.failed(f"the Monte Carlo error is {noise / np.sqrt(rounds):.2f} standard errors; raise draws")
    return result


def with_sampled_loglik(
    result: Estimates, batched: Batched, options: Options, sampler: Sampler | None = None, found: Sampled | None = None
) -> Estimates:
    """The log-likelihood at the estimates. The search's own draws would flatter it, so these are fresh."""
    sampler = sampler or Sampler(batched, result.values, options.seed, with_scores=False)
    found = found or sampler(result.values, range(_FRESH, _FRESH + _FRESH_ROUNDS))
    batched.require_finite(found.loglik, "by sampling")
    # With many subjects the error cannot stay below a constant, but differences between models grow faster than it.
    aim = LOGLIK_ERROR * max(1.0, np.sqrt(len(found.loglik) / 50))
    needed = min(int(np.ceil(found.rounds * (np.linalg.norm(found.error) / aim) ** 2)), MOST_ROUNDS)
    if (rounds := needed if options.draws is None else rounds_for(options.draws)) > found.rounds:
        # A few rounds are not worth compiling a version without scores.
        found = sampler(result.values, range(_FRESH, _FRESH + rounds), with_scores=rounds < 4 * _FRESH_ROUNDS)

    shapes = pareto_k(found.tail)
    windows = f"The importance weights of {sampler.n_windowed} long series are taken in overlapping windows."
    result = replace(
        result,
        loglik=float(found.loglik.sum()),
        draws=result.draws or found.rounds * ROUND,
        monte_carlo_error=float(np.linalg.norm(found.error)),
        smallest_effective_size=float(found.effective_size.min()),
        pareto_k=None if np.isnan(shapes).all() else np.nanquantile(shapes, [0.5, 1]).tolist(),
        notes=[*result.notes, windows] if sampler.n_windowed else result.notes,
    )
    if not result.converged or found.effective_size.min() >= FEWEST_EFFECTIVE_DRAWS:
        return result
    worst = f"{batched.study.model.subject} '{batched.study.panel.subjects[found.effective_size.argmin()]}'"
    return result.failed(f"the draws for {worst} are worth only {found.effective_size.min():.1f}; raise draws")


def _before_collapse(search: Search) -> np.ndarray:
    """The Laplace likelihood is cheap, and leads the right way for as long as the signals are fairly certain."""
    objective = search.objective(search.likelihood)
    point = objective(np.zeros(len(search.coordinates)))
    for _ in range(20):
        further = climb(objective, point, first_information(objective, point), 5, 0.02)[0]
        if further is point or search.collapse(search.coordinates.values(further.position), 0.3):
            break
        point = further
    return point.position


def _noise(
    search: Search, sampler: Sampler, position: np.ndarray, information: np.ndarray | None
) -> tuple[float, Sampled]:
    """The largest Monte Carlo error that a round leaves in an estimate, in standard errors; and the draws used."""
    values = search.coordinates.values(position)
    rounds = [sampler.one_round(values, _FRESH + number) for number in range(_FRESH_ROUNDS)]
    scores = search.coordinates.jacobian(position).T @ [own.scores[search.coordinates.free] for own in rounds]
    units = unit_steps(Point(position, 0.0, scores[0]), information)
    share = np.sqrt(((units @ units.T @ scores).var(0, ddof=1).sum(1) / (units**2).sum(1)).max())
    return float(np.nan_to_num(share, nan=1e6)), reduce(Sampled.joined, rounds)


def _rounds_needed(noise: float) -> int:
    """With a margin, as the noise is itself an estimate."""
    return min(int(np.ceil(1.3 * (noise / NEGLIGIBLE) ** 2)), MOST_ROUNDS)
