"""The posterior of an MRSS model's parameters, with the states integrated out.

NUTS runs on the Laplace likelihood, tilted to have the exact one's slope at the fit. Its draws are then reweighted
by the importance-sampled likelihood (Vihola, Helske and Franks 2020), so the result is the exact posterior.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from latent_core.batches import Batch
from latent_core.bayes import posterior
from latent_core.bayes.bound import Precision, few_batches, one_batch
from latent_core.bayes.export import Label
from latent_core.bayes.priors import Priors
from latent_core.bayes.sampling import Draws, Sampling, draw_posterior
from latent_core.bayes.space import Space, static
from latent_core.bayes.target import Target
from mrss_jax import kernels
from mrss_jax.components.entries import Entry
from mrss_jax.functional import BoundMRSS
from mrss_jax.inference.pins import Pins
from mrss_jax.inference.start import starting_values
from mrss_jax.likelihood import Likelihood
from mrss_jax.priors import parameter_space
from mrss_jax.sampling import ROUND, Sampler, rounds_for
from mrss_jax.signals import Signal
from mrss_jax.simulate import Replicator
from mrss_jax.study import Study

if TYPE_CHECKING:
    from mrss_jax.results import Fit

_NOISIEST_WEIGHT = 0.3  # the Monte Carlo error of a log weight
_SAVED_DRAWS = 2000


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _SampledMRSS(BoundMRSS):
    """With fixed importance draws in place of the Laplace approximation. It is some ten times slower."""

    proposal: Any = None
    windows: Any = None
    draws: int = static()

    def of_values(self, values: Array) -> Array:
        system, key = self.system(values[:, None], self.data), jax.random.key(0)
        return kernels.sampled_likelihood(
            key, system, self.data.outcomes, self.draws, self.proposal, self.windows
        ).log_likelihood


class Posterior(posterior.Posterior):
    """`states`, `forecast`, `forecast_draws` and `effects` are those of `fit`, which averages them over the draws."""

    def __init__(self, found: Draws, study: Study, fit: "Fit", seed: int) -> None:
        super().__init__(found, study.parameters.names, np.flatnonzero(study.parameters.free).tolist(), seed)
        samples = self.draws.iloc[posterior.evenly(len(self.draws), _SAVED_DRAWS)].reset_index(drop=True)
        self._study, self.fit = study, replace(fit, samples=samples)
        self.states, self.effects = self.fit.states, self.fit.effects
        self.forecast, self.forecast_draws = self.fit.forecast, self.fit.forecast_draws

    def _labels(self) -> tuple[Sequence[Label], Mapping[str, Sequence[str]]]:
        model = self._study.model
        return [_label(self._study, own) for own in self._study.parameters.entries], {
            "state": model.states,
            "outcome": list(model.outcomes),
        }

    def _observed(self) -> tuple[pd.DataFrame, Mapping[str, np.ndarray]]:
        return self._study.panel.row_keys(), self._scored(
            dict(zip((own.name for own in self._study.outcomes), self._study.values.T, strict=True))
        )

    def _replicate(self, values: np.ndarray, seed: int) -> Mapping[str, np.ndarray]:
        return self._scored(self._replicator.draw(seed, values)[2])

    @cached_property
    def _replicator(self) -> Replicator:
        return Replicator(self._study, self.fit.values(self._study))

    @cached_property
    def _signals(self) -> list[Signal]:
        return [Signal.of(self._study, outcome) for outcome in self._study.model.parsed]

    def _scored(self, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {own.outcome.name: own.scored(columns[own.outcome.name]) for own in self._signals}


def bind_study(
    study: Study, given: Mapping[str, float], priors: Priors | None, inputs: Sequence[str], precision: Precision
) -> BoundMRSS:
    study = study.holding(Pins(study, given).values)
    with jax.enable_x64(precision == "float64"):
        space = parameter_space(study, study.parameters.values(given, starting_values(study).values), priors)[0]
    return BoundMRSS.of(study, space, one_batch(study.panel.lengths), inputs, precision)


def sample_fit(fit: "Fit", study: Study, priors: Priors | None, options: Sampling) -> Posterior:
    values, batches = fit.values(study), few_batches(study.panel.lengths)
    with jax.enable_x64(True):
        space, given = parameter_space(study, values, priors)
    signs = [own for own in Pins(study, {}).mirrors().values() if (own[list(given)] > 0).all()]
    symmetries = [(np.arange(len(values)), own) for own in signs]
    order = np.argsort(np.concatenate([batch.subjects for batch in batches]))
    if study.model.is_gaussian:
        target = Target.of([BoundMRSS.of(study, space, batch) for batch in batches])
        return Posterior(draw_posterior([target], order, options, symmetries), study, fit, options.seed)

    likelihood, rounds = Likelihood(study), rounds_for(fit.draws or 4 * ROUND)
    sampler = Sampler(likelihood.batched, values, options.seed, with_scores=True)
    at_fit = sampler(values, range(rounds))
    # Fresh draws make each weight unbiased. With many subjects their noise adds up, and fixed ones do better.
    is_fresh = np.linalg.norm(at_fit.error) < _NOISIEST_WEIGHT

    def exact(values: np.ndarray, number: int) -> np.ndarray:
        first = number * rounds * is_fresh
        return sampler(values, range(first, first + rounds), with_scores=False).loglik

    missing = np.nan_to_num(at_fit.scores.sum(1) - likelihood(values).scores.sum(1)) * study.parameters.free
    found = draw_posterior(
        _targets(study, space, batches, likelihood, sampler, missing, rounds), order, options, symmetries, exact
    )
    return Posterior(found, study, fit, options.seed)


def _targets(
    study: Study,
    space: Space,
    batches: list[Batch],
    likelihood: Likelihood,
    sampler: Sampler,
    missing: np.ndarray,
    rounds: int,
) -> Iterator[Target]:
    """The second is for rare events, where the Laplace likelihood has the wrong shape."""
    by_row, pieces = likelihood.batched.by_row, [BoundMRSS.of(study, space, batch) for batch in batches]
    modes, proposal = by_row(likelihood.modes), [by_row(part) for part in zip(*sampler.proposals, strict=True)]
    pairs = list(zip(pieces, batches, strict=True))
    yield Target.of([replace(own, data=own.data._replace(start=batch.pack(modes, 0))) for own, batch in pairs], missing)
    yield Target.of(
        [
            _SampledMRSS(
                **vars(own),
                proposal=kernels.Proposal._make(batch.pack(part, 0) for part in proposal),
                windows=sampler.windows[batch.subjects],
                draws=min(rounds, 2) * ROUND,
            )
            for own, batch in pairs
        ]
    )


def _label(study: Study, entry: Entry) -> Label:
    shared = entry.shared_name or entry.name
    group, states = entry.name[len(shared) :], study.model.states
    if entry.array in ("loadings", "coefficients"):
        outcome = study.outcomes[entry.index[0]].name
        return Label(f"{entry.array[:-1]}.{shared[len(outcome) + 1 :]}{group}", "outcome", outcome)
    kind = shared.partition("[")[0]
    if entry.array in ("variances", "widths"):
        outcome = study.outcomes[entry.index[0]].name
        if entry.array == "variances":
            return Label(kind + group, "outcome", outcome)
        return Label(f"width.{outcome}{group}", "level", study.ordinal[outcome][entry.index[1]])
    is_errors = entry.array == "covariances"
    names = [own.name for own in study.outcomes if own.family.is_gaussian] if is_errors else states
    first = "" if len(set(entry.index)) == 1 else f".{names[entry.index[0]]}"
    return Label(kind + first + group, "outcome" if is_errors else "state", names[entry.index[-1]])
