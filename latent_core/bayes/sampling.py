"""From a target to draws: corrected for an approximate likelihood, relabelled, and enough of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np
from scipy.special import softmax

from latent_core.bayes.export import diagnostics
from latent_core.bayes.nuts import Chains
from latent_core.bayes.target import Target
from latent_core.compute import map_batches
from latent_core.documents import as_count, as_seed
from latent_core.errors import InputError, require_one_of
from latent_core.progress import new_bar
from latent_core.weights import pareto_k, resampled, tail_size

Method = Literal["nuts", "normal"]
Exact = Callable[[np.ndarray, int], np.ndarray]
"""Each subject's log-likelihood, from the values and a number that differs from draw to draw."""
Symmetry = tuple[np.ndarray, np.ndarray]
"""The order and the signs that turn a vector of values into another with the same posterior density."""

MOST_R_HAT, LEAST_ESS = 1.01, 400
FIRST_DRAWS, MOST_DRAWS = 500, 4000  # in a chain, when the number is left open
_ACCEPTANCES = 0.9, 0.99  # The second is for when the first diverges.
_PILOT_DRAWS, _WIDEST_LOG_WEIGHTS = 30, 0.7


@dataclass(frozen=True, kw_only=True)
class Sampling:
    method: Method = "nuts"
    chains: int = 4
    warmup: int = 200
    draws: int | None = None
    seed: int = 0
    progress: bool | None = None

    def __post_init__(self) -> None:
        require_one_of("method", self.method, get_args(Method))
        object.__setattr__(self, "seed", as_seed(self.seed))
        for name, least, most in ("chains", 1, 1000), ("warmup", 25, 10**6), ("draws", 25, 10**6):
            if getattr(self, name) is not None or name != "draws":
                object.__setattr__(self, name, as_count(getattr(self, name), name, least, most))


class Draws(NamedTuple):
    """Arrays are [chain, draw, ...]. A normal approximation has only `values`."""

    values: np.ndarray
    statistics: dict[str, np.ndarray]
    logliks: np.ndarray | None  # by subject
    divergences: int = 0
    weight_share: float | None = None  # the importance weights' effective size, as a share of their number
    pareto_k: float | None = None


def draw_posterior(
    targets: Iterable[Target],
    order: np.ndarray,
    options: Sampling,
    symmetries: Sequence[Symmetry],
    exact: Exact | None = None,
) -> Draws:
    """With an `exact` likelihood, the first of the `targets` that is close to it is sampled and reweighted.

    `order` sorts a target's subjects.
    """
    rng = np.random.default_rng(options.seed)
    with jax.enable_x64(True):
        for target in targets:
            if not len(target.origin):
                raise InputError("every parameter is fixed, so there is nothing to sample")
            target = target.centred()
            pilot = rng.normal(size=(_PILOT_DRAWS, len(target.origin)))
            if exact is None or _log_weights(target, pilot, order, exact, rng)[1].std() < _WIDEST_LOG_WEIGHTS:
                break
        if options.method == "normal":
            shape = options.chains, options.draws or FIRST_DRAWS, len(target.origin)
            return Draws(target.values(rng.normal(size=shape)), {}, None)
        reference = target.values(0 * target.origin), target.values(pilot).std(0)

        def finish(stretches: list[dict[str, np.ndarray]]) -> Draws:
            draws = _joined(stretches, exact is not None, rng)
            return draws._replace(values=relabelled(draws.values, *reference, symmetries))

        with new_bar("sampling", options.progress, unit=" iterations") as bar:
            for acceptance in _ACCEPTANCES:
                chains, stretches = (
                    Chains(target, options.chains, options.warmup, acceptance, options.seed, bar.update),
                    [],
                )
                while True:
                    new = chains.advance(options.draws or FIRST_DRAWS)
                    if new["diverging"].any() and acceptance != _ACCEPTANCES[-1]:
                        break
                    logliks, weights = _log_weights(target, new["position"], order, exact, rng, new["lp"])
                    stretches.append(
                        new | {"values": target.values(new["position"]), "logliks": logliks, "weights": weights}
                    )
                    draws = finish(stretches)
                    if options.draws or draws.values.shape[1] >= MOST_DRAWS or _is_enough(draws, target):
                        return draws
    raise AssertionError("the last acceptance rate always returns")


def _is_enough(draws: Draws, target: Target) -> bool:
    r_hat, ess = diagnostics(draws.values[..., target.space.free])
    return not (r_hat >= MOST_R_HAT).any() and not (ess <= LEAST_ESS).any()


def _log_weights(
    target: Target,
    positions: np.ndarray,
    order: np.ndarray,
    exact: Exact | None,
    rng: np.random.Generator,
    densities: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's exact log-likelihood at each position, and the log of the exact posterior over the target."""
    flat, shape = positions.reshape(-1, positions.shape[-1]), positions.shape[:-1]
    if exact is None or densities is None:
        points, terms = zip(*map_batches(target.evaluate, list(flat)), strict=True)
        logliks, densities = np.array([own[order] for own in terms]), [point.value for point in points]
    if exact is None:
        return logliks.reshape(*shape, -1), np.zeros(shape)
    jobs = list(zip(target.values(flat), rng.integers(2**20, size=len(flat)).tolist(), strict=True))
    logliks = np.array(map_batches(lambda job: exact(*job), jobs))
    weights = logliks.sum(1) + target.log_priors(flat) - np.ravel(densities)
    return logliks.reshape(*shape, -1), np.nan_to_num(weights, nan=-1e100).reshape(shape)


def _joined(stretches: list[dict[str, np.ndarray]], is_weighted: bool, rng: np.random.Generator) -> Draws:
    found = {name: np.concatenate([own[name] for own in stretches], 1) for name in stretches[0] if name != "position"}
    weights, divergences, quality = found.pop("weights"), int(found["diverging"].sum()), []
    if is_weighted:
        chosen = np.arange(len(weights))[:, None], resampled(weights, rng)
        found = {name: own[chosen] for name, own in found.items()}
        tail = np.sort(weights, None)[-tail_size(weights.size) :]
        quality = [float(1 / (softmax(weights) ** 2).sum() / weights.size), float(pareto_k(tail))]
    values, logliks = found.pop("values"), found.pop("logliks")
    return Draws(values, found, logliks, divergences, *quality)


def relabelled(values: np.ndarray, centre: np.ndarray, sd: np.ndarray, symmetries: Sequence[Symmetry]) -> np.ndarray:
    """Each draw as its mirror image nearest to `centre`, so that a state means one thing throughout."""

    def distance(own: np.ndarray) -> np.ndarray:
        return (((own - centre) / np.where(sd > 0, sd, np.inf)) ** 2).sum(-1, keepdims=True)

    while True:
        before = values
        for order, signs in symmetries:
            image = values[..., order] * signs
            values = np.where(distance(image) < distance(values), image, values)
        if np.array_equal(values, before, equal_nan=True):
            return values
