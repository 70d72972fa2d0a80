"""The posterior of an HSMM's parameters, with the paths summed out."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import Dirichlet

from hsmm_jax.components.parameters import Parameter, Scale
from hsmm_jax.components.sojourns import LONGEST_SOJOURN, Ranged
from hsmm_jax.decoding import Decoder
from hsmm_jax.functional import BoundHSMM
from hsmm_jax.inference.coordinates import Coordinates
from hsmm_jax.inference.objective import Choices, chosen_names
from hsmm_jax.logs import Logs
from hsmm_jax.simulate import draw_logs
from latent_core.bayes import posterior
from latent_core.bayes.bound import Precision, few_batches, one_batch
from latent_core.bayes.export import Label
from latent_core.bayes.priors import Default, Priors, choose_sites
from latent_core.bayes.sampling import Draws, Sampling, Symmetry, draw_posterior
from latent_core.bayes.space import Site, Space
from latent_core.bayes.target import Target
from latent_core.errors import InputError, SubjectsFailedError
from latent_core.panel import Table, as_frame

if TYPE_CHECKING:
    from hsmm_jax.model import HSMM

WIDTH = 5.0  # of a prior, in the spread of a parameter's kind
_CUT_OFF = 1e-6  # the share of a sojourn law, averaged over the draws, that may lie near its `max`
_FEW_STATES = 5  # Up to here every order of the states is tried, and beyond it every swap of two.


class Posterior(posterior.Posterior):
    def __init__(self, found: Draws, model: "HSMM", decoder: Decoder, free: Sequence[int], seed: int) -> None:
        super().__init__(found, decoder.layout.names, free, seed)
        self._model, self._decoder = model, decoder

    def models(self, draws: int = 100) -> "Iterator[HSMM]":
        """A model for each of so many draws, from evenly through the chains."""
        return map(self._model_at, self.spaced(draws))

    def average(self, job: "Callable[[HSMM], pd.DataFrame]", draws: int = 100) -> pd.DataFrame:
        """The posterior mean of the fractional columns of any table that a model gives."""
        tables = map(job, self.models(draws))
        total, count = next(tables), 1
        columns = total.iloc[:, 1:].select_dtypes(float).columns
        for count, table in enumerate(tables, 2):  # noqa: B007
            total[columns] += table[columns]
        total[columns] /= count
        return total

    def state_probabilities(self, logs: Table, *, draws: int = 100, **options: Any) -> pd.DataFrame:
        """As `HSMM.state_probabilities`, with the parameters' uncertainty."""
        table = self._opened(logs)
        return self.average(lambda model: model.state_probabilities(table, **options), draws)

    def forecast(self, logs: Table | None, days: int = 30, *, draws: int = 100, **options: Any) -> pd.DataFrame:
        """As `HSMM.forecast`, with the parameters' uncertainty."""
        table = None if logs is None else self._opened(logs)
        return self.average(lambda model: model.forecast(table, days, **options), draws)

    def _opened(self, logs: Table) -> Table:
        """A file is read once, unless it may be an app's export."""
        return logs if self._model.preparation else as_frame(logs)

    def _model_at(self, values: np.ndarray) -> "HSMM":
        return replace(self._model, **self._decoder.layout.changes(self._model, values))

    def _labels(self) -> tuple[Sequence[Label], Mapping[str, Sequence[str]]]:
        labels = []
        for part, state, label in _cells(self._decoder):
            stem = ".".join(own for own in part.path if own is not None)
            labels.append(
                Label(stem, "state", label)
                if part.path == ("initial",)
                else Label(f"{stem}.{label}" if label else stem, "state", state)
            )
        return labels, {"state": self._model.states}

    def _observed(self) -> tuple[pd.DataFrame, Mapping[str, np.ndarray]]:
        logs = self._decoder.logs
        return logs.keys(), {
            own: logs.columns[own] for name in logs.variables for own in self._model.emissions[name].names(name)
        }

    def _replicate(self, values: np.ndarray, seed: int) -> Mapping[str, np.ndarray]:
        model, logs = self._model_at(values), self._decoder.logs
        covariates = {
            name: np.nan_to_num(logs.columns.get(name, 0.0 * logs.codes))
            for term in model.terms()
            for name in term.covariates
        }
        drawn = draw_logs(model, logs.lengths, covariates, np.random.default_rng(seed))[1]
        # Without a model of missingness, the gaps stay where they were.
        return {
            name: np.where(
                logs.excluded | (np.isnan(logs.columns.get(name, 0.0)) & (model.missingness is None)), np.nan, own
            )
            for name, own in drawn.items()
        }


def sample_model(model: "HSMM", logs: Logs, choices: Choices, priors: Priors | None, options: Sampling) -> Posterior:
    batches, room = few_batches(logs.lengths), 2
    order = np.argsort(np.concatenate([batch.subjects for batch in batches]))
    while True:
        bounded, open_ended = with_room(model, logs, room)
        decoder = Decoder(bounded, logs)
        with jax.enable_x64(True):
            space, given = parameter_space(bounded, decoder, choices, priors)
            target = Target.of([BoundHSMM.of(decoder, space, batch) for batch in batches])
            logliks = target.evaluate(0 * target.origin)[1][order]
        if not np.isfinite(logliks).all():
            raise SubjectsFailedError(decoder.failures(logliks), None)
        found = draw_posterior([target], order, options, list(_symmetries(model, decoder, space, given)))
        result = Posterior(found, bounded, decoder, space.free, options.seed)
        pmfs = decoder.layout.dynamics.fill(decoder.layout.to_working(result.spaced(200).T)).log_pmfs()
        ends = [
            np.exp(pmf[-1 - len(pmf) // 10 :]).sum(0).mean()
            for state, pmf in zip(model.states, pmfs, strict=True)
            if state in open_ended
        ]
        if max(ends, default=0) < _CUT_OFF:
            return result
        room *= 4


def bind_model(
    model: "HSMM", logs: Logs, choices: Choices, priors: Priors | None, inputs: Sequence[str], precision: Precision
) -> BoundHSMM:
    decoder = Decoder(bounded := with_room(model, logs)[0], logs)
    with jax.enable_x64(precision == "float64"):
        space = parameter_space(bounded, decoder, choices, priors)[0]
    return BoundHSMM.of(decoder, space, one_batch(logs.lengths), inputs, precision)


def with_room(model: "HSMM", logs: Logs, room: int = 2) -> "tuple[HSMM, set[str]]":
    """Compiled code needs a `max` for every law. Also the states whose own could be longer still.

    As in a fit, a law is never made longer than four times the longest log.
    """
    if model.personal:
        raise InputError("the model has personal parameters; take one subject's with for_subject, or a pooled fit")
    laws, open_ended = dict(model.sojourns), set()
    for state, law in model.sojourns.items():
        if isinstance(law, Ranged) and law.max is None:
            limit = max(law.span()[1], min(4 * int(logs.lengths.max()), LONGEST_SOJOURN))
            laws[state] = replace(law, max=min(1 << (room * law.span()[1] - 1).bit_length(), limit))
            open_ended |= {state} if laws[state].span()[1] < limit else set()
    return replace(model, sojourns=laws), open_ended


def parameter_space(model: "HSMM", decoder: Decoder, choices: Choices, priors: Priors | None) -> tuple[Space, set[int]]:
    """Each default is the same for all states. Also the parameters whose priors were given."""
    layout, cells = decoder.layout, list(_cells(decoder))
    if decoder.logs.label_rule == "paper":
        raise InputError("the paper's rule for labels is not a likelihood, so it has no posterior")
    free = Coordinates(layout, chosen_names(model, layout, choices), decoder.logs.columns).free
    kinds, lists, units = defaultdict(list), defaultdict(list), layout.by_name("unit")
    for position, (part, state, label) in enumerate(cells):
        kinds[part.path, part.scale, label].append(position)
        if part.scale is Scale.SHARES and free[position]:
            lists[part.path, state].append(position)

    singles = []
    for (_, scale, _), positions in kinds.items():
        values, part = layout.values[positions], cells[positions[0]][0]
        column = decoder.logs.columns.get(part.covariate or "", np.ones(1))
        unit = units[positions].max() / (np.nanstd(column) or 1.0)
        if scale is Scale.REAL:
            prior = "real", values.mean() if part.covariate is None else 0.0, WIDTH * (unit + np.ptp(values)), unit
        elif scale is Scale.POSITIVE:
            prior = "positive", np.log(values).mean(), 1.5 + np.ptp(np.log(values)) / 2, 1.0
        else:
            prior = "interval", -1.0 if scale is Scale.CORRELATION else 0.0, 1.0, 1.0
        singles += [Default(position, *prior) for position in positions if free[position] and scale is not Scale.SHARES]
    # A long list would get more pseudo-counts than the data have counts.
    joint = [
        Site(Dirichlet(np.full(len(own), np.clip(10 / len(own), 0.3, 1))), 1.0, layout.values[own].sum(), tuple(own))
        for own in lists.values()
    ]
    sites, given = choose_sites(
        singles, joint, priors, lambda name: np.flatnonzero(layout.select(name) & free).tolist()
    )
    return Space(layout.values, tuple(sites)), given


def _cells(decoder: Decoder) -> Iterator[tuple[Parameter, str, str]]:
    """For each name: its parameter, state and label."""
    for part, _ in decoder.layout.parameters:
        yield from ((part, state, label) for state in part.states for label in part.labels or [""])


def _symmetries(model: "HSMM", decoder: Decoder, space: Space, given: set[int]) -> Iterator[Symmetry]:
    """The ways to rename states that leave the model, its fixed values and its priors as they are."""
    states, values, cells = model.states, decoder.layout.values, list(_cells(decoder))
    if decoder.logs.label_rule is not None or model.joint is not None:
        return
    shapes = {
        state: (type(law), (law.min, law.max) if isinstance(law, Ranged) else law.span())
        for state, law in model.sojourns.items()
    }
    places = {(part.path, state, label): position for position, (part, state, label) in enumerate(cells)}
    is_free, is_given = (np.isin(range(len(values)), list(own)) for own in (space.free, given))
    swaps = [{one: other, other: one} for one, other in itertools.combinations(states, 2)]
    every = (dict(zip(states, own, strict=True)) for own in itertools.islice(itertools.permutations(states), 1, None))
    for renamed in every if len(states) <= _FEW_STATES else swaps:
        if all(shapes[one] == shapes[other] for one, other in renamed.items()):
            keys = (
                (
                    part.path,
                    renamed.get(state, state),
                    renamed.get(label, label) if part.path[0] in ("initial", "transitions") else label,
                )
                for part, state, label in cells
            )
            order = np.array([places.get(key, -1) for key in keys])
            is_kept = (is_free == is_free[order]) & (is_free | (values == values[order])) & (order >= 0)
            if is_kept.all() and not is_given[order != np.arange(len(order))].any():
                yield order, np.ones(len(order))
