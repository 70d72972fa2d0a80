"""Maximum likelihood: by the Laplace approximation, and then by importance sampling from its optimum."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

import numpy as np

from latent_core.documents import as_mapping, as_plain
from latent_core.optimise import GAIN_TOLERANCE, SLOW_TOLERANCE, Optimum, Point, judge, maximise
from latent_core.progress import new_bar
from mrss_jax.inference.blocks import cycle_blocks, gaussian_start
from mrss_jax.inference.correction import sampled_peak, with_sampled_loglik
from mrss_jax.inference.em import run_em
from mrss_jax.inference.gradient import run_optax
from mrss_jax.inference.options import Options
from mrss_jax.inference.pins import Pins
from mrss_jax.inference.search import Estimates, Search
from mrss_jax.likelihood import Likelihood
from mrss_jax.study import Study

_BROKEN = "the Laplace approximation breaks down for {}. If its events are just rare, use the sampled likelihood"


class _Peak:
    def __init__(self, search: Search, optimum: Optimum) -> None:
        self.search, self.optimum, self.values = search, optimum, search.coordinates.values(optimum.point.position)
        self.collapse = search.collapse(self.values)

    def beats(self, other: "_Peak", margin: float = 0.0) -> bool:
        """A false peak loses however high it is, and between equal heights one that converged wins."""
        mine, theirs = (
            own.optimum.point.value + 100 * GAIN_TOLERANCE * (own.optimum.status == "converged")
            for own in (self, other)
        )
        return (not self.collapse, mine) > (not other.collapse, theirs + margin)


def estimate(study: Study, options: Options) -> tuple[Study, Estimates]:
    """The study, with any parameters that had to be pinned, and its estimates."""
    start = as_mapping(as_plain({} if options.start is None else options.start), "start")
    study.parameters.check(start)
    likelihood, pins = Likelihood(study), Pins(study, start)
    is_sampled = options.likelihood == "sampled" and not study.model.is_gaussian
    if not (held := study.holding(pins.values)).parameters.free.any():
        result = pins.reported(_evaluated(held, likelihood, start), held.parameters.free)
        return held, with_sampled_loglik(result, likelihood.batched, options) if is_sampled else result

    with _watching(options.progress) as watch:
        peak, heights = _laplace_peak(held, likelihood, start, options, watch)
        if stronger := pins.stronger(
            peak.search.estimates(peak.optimum), held.parameters.free, peak.search.start.signal_sd
        ):
            other, theirs = _laplace_peak(study.holding(stronger.values), likelihood, start, options, watch)
            if other.beats(peak, -SLOW_TOLERANCE):
                peak, heights, pins = other, theirs, stronger
        result, collapse = peak.search.estimates(peak.optimum), peak.collapse
        if not is_sampled:
            result = result.failed(_BROKEN.format(collapse)) if collapse else result
        elif result.converged or collapse:
            result = sampled_peak(peak.search, None if collapse else peak.optimum, options)
        else:
            result = with_sampled_loglik(result, likelihood.batched, options)
    held = peak.search.study
    return held, pins.reported(replace(result, start_logliks=heights), held.parameters.free)


@contextmanager
def _watching(show: bool | None) -> Iterator[Callable[[float], None]]:
    with new_bar("fitting", show, unit=" evaluations") as bar:

        def watch(loglik: float) -> None:
            bar.set_postfix_str(f"log-likelihood {loglik:.3f}", refresh=False)
            bar.update()

        yield watch


def _evaluated(study: Study, likelihood: Likelihood, start: Mapping[str, float]) -> Estimates:
    values = study.parameters.values(start)
    loglik = likelihood(values).loglik
    likelihood.batched.require_finite(loglik, "at the fixed parameters")
    return Estimates(values, np.eye(0), np.eye(0), float(loglik.sum()), True, "every parameter is fixed", 0)


def _laplace_peak(
    study: Study, likelihood: Likelihood, start: Mapping[str, float], options: Options, watch: Callable[[float], None]
) -> tuple[_Peak, list[float]]:
    """The best peak, and the height that each start reached, unless that was a false peak."""

    def climbed(search: Search, first: Point | None = None) -> _Peak:
        return _Peak(
            search, _climb(search, first or search.first_point(likelihood, np.zeros(len(search.coordinates))), options)
        )

    search = Search(study, likelihood, gaussian_start(study, start) if options.optimiser == "blocks" else start, watch)
    peaks, table, rng = [climbed(search)], study.parameters, np.random.default_rng(options.seed)
    # The start takes every state to persist. One that loses its noise may alternate instead, so that is tried too.
    faded = {
        entry.index
        for entry, has_faded in zip(table.entries, peaks[0].values < search.start.values / 100, strict=True)
        if has_faded and entry.array == "noise" and entry.is_variance
    }
    open_to_choice = [entry for entry in search.coordinates.entries if entry.name not in start]
    if alternating := {own.name: -0.5 for own in open_to_choice if own.array == "transition" and own.index in faded}:
        other = climbed(Search(study, likelihood, {**start, **alternating}, watch))
        peaks = [other] if other.beats(peaks[0], 100 * GAIN_TOLERANCE) else peaks
    peaks += [climbed(search, _random_point(search, rng)) for _ in range(options.starts - 1)]
    best = reduce(lambda one, other: other if other.beats(one) else one, peaks)
    return best, [peak.optimum.point.value for peak in peaks if best.collapse or not peak.collapse]


def _random_point(search: Search, rng: np.random.Generator) -> Point | None:
    """Near the start, but with each state's persistence drawn anew."""
    coordinates = search.coordinates
    is_persistence = np.array([own.array == "transition" and len(set(own.index)) == 1 for own in coordinates.entries])
    for size in 0.5 * 0.8 ** np.arange(20):
        persistence = rng.uniform(-0.3, 0.98, len(coordinates)) - search.start.values[coordinates.free]
        position = np.where(is_persistence, persistence, rng.normal(0, size, len(coordinates)))
        if np.isfinite((point := search.objective(search.likelihood)(position)).value):
            return point
    return None


@np.errstate(all="ignore")
def _climb(search: Search, first: Point, options: Options) -> Optimum:
    objective, limit = search.objective(search.likelihood), options.max_iterations
    if options.optimiser == "lbfgs":
        values = search.coordinates.values
        return maximise(objective, first, limit, is_lost=lambda point: bool(search.collapse(values(point.position), 2)))
    if options.optimiser in ("blocks", "em"):
        run = cycle_blocks if options.optimiser == "blocks" else run_em
        point, iterations = run(search, objective, first, limit, SLOW_TOLERANCE / 50)
    else:
        point, iterations = run_optax(search, objective, first, options, SLOW_TOLERANCE)
    return judge(objective, point, iterations, limit)
