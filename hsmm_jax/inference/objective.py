"""What every fitter climbs: the log-likelihood plus the log prior, of one pooled model or of one per subject."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from hsmm_jax.components.sojourns import LONGEST_SOJOURN, NEGLIGIBLE, Ranged
from hsmm_jax.decoding import Decoder, Lanes
from hsmm_jax.inference.coordinates import Coordinates
from hsmm_jax.inference.newton import Newton
from hsmm_jax.inference.priors import DEFAULT, Prior, Weights, weights_by_name
from hsmm_jax.inference.statistics import FIXED, chain_slopes, observation_slopes
from hsmm_jax.kernels import Counts
from hsmm_jax.layout import Layout
from hsmm_jax.logs import Logs
from hsmm_jax.specification import Specification
from latent_core.batches import Batch

Names = str | Iterable[str]
SojournRule = Literal["pseudo-counts", "product"]


@dataclass(frozen=True)
class Choices:
    """Which parameters move, and what holds them."""

    free: Names = "*"
    fixed: Names = ()
    prior: Weights | None = None
    sojourn_rule: SojournRule = "pseudo-counts"
    personal: bool = False


def chosen_names(model: Specification, layout: Layout, choices: Choices) -> np.ndarray:
    known = model.layout().names
    free = layout.select(choices.free, known) & ~layout.select(choices.fixed, known)
    # A joint table is relative to the emissions and the missingness.
    return free if model.joint is None else free & ~layout.select(["emissions", "missingness"], known)


class Point(NamedTuple):
    """The objective at one position. Every array has the models on its last axis."""

    position: np.ndarray
    objective: np.ndarray
    loglik: np.ndarray
    gradient: np.ndarray
    step: np.ndarray  # EM's
    information: np.ndarray  # about each coordinate, were the states known


class Objective:
    def __init__(self, model: Specification, logs: Logs, choices: Choices) -> None:
        self.model, self.logs, self.choices = replace(model, personal={}), logs, choices
        self._others, self._longest_seen = model.personal, np.zeros(len(model.states), int)
        self.subjects = np.arange(len(logs.lengths))
        self.subject_logliks = np.zeros(len(logs.lengths))  # at the last position evaluated
        self.is_likelihood = logs.label_rule != "paper" and choices.sojourn_rule != "product"
        self.longest: dict[str, int] = {}  # of the laws that choose their own `max`
        self.decoder = Decoder(self.model, logs)
        self.layout, known = self.decoder.layout, self.model.layout().names

        self.coordinates = Coordinates(self.layout, chosen_names(self.model, self.layout, choices), logs.columns)
        self.newton = Newton(self.coordinates)
        self._weights = weights_by_name(self.layout, choices.prior, known)

        orders = np.full_like(self.layout.working, FIXED, int)
        orders[self.coordinates.entries, 0] = self.newton.column + 1
        parts = self.layout.dynamics.fill(orders), *self.layout.observation.fill(orders).terms
        self._chain_order, *self._term_orders = (
            max(int(own.max(initial=FIXED)) for own in jax.tree.leaves(part)) for part in parts
        )

        moving = self.coordinates.table.query("head == 'sojourns'")["state"]
        growing = {
            state: law for state in moving if isinstance(law := model.sojourns[state], Ranged) and law.max is None
        }
        limit = min(4 * int(logs.lengths.max()), LONGEST_SOJOURN)
        self._limits = {state: max(law.span()[1], limit) for state, law in growing.items()}
        self._lengthen({state: 2 * law.span()[1] for state, law in growing.items()})
        self.keep(self.subjects)

    def keep(self, subjects: np.ndarray) -> None:
        self.subjects, self.batches = subjects, self.decoder.plan(subjects, passes=20)
        self.days = int(self.logs.lengths[subjects].sum())

    def use(self, logs: Logs) -> None:
        """Go on with the same logs under other labels."""
        self.logs, self.decoder = logs, Decoder(self.model, logs, self.longest)

    def start(self) -> np.ndarray:
        return np.zeros((len(self.coordinates), len(self.logs.lengths) if self.choices.personal else 1))

    def __call__(self, position: np.ndarray, batches: list[Batch] | None = None) -> Point:
        """Over some `batches`, a pooled objective is scaled up to all days, and other subjects' own are NaN."""
        batches = self.batches if batches is None else batches
        with np.errstate(all="ignore"), jax.enable_x64(True):
            working = self.coordinates.working(position)
            self._make_room(working)
            expect = self._expect_each if self.choices.personal else self._expect_pooled
            loglik, sojourn_prior, slopes = expect(working, batches)

            prior, pull, stiffness = self.prior.of_others(position, working)
            counts = np.maximum(slopes[0], 0.0) + self.prior.counts
            gradient = self.coordinates.gradient(working, slopes[0] + self.prior.counts) + pull
            products = np.array([self.coordinates.moves.T @ own for own in slopes[1:]])
            step, information = self.newton.step(gradient, products, stiffness)
            counted = self.coordinates.counted
            step[counted] = self.coordinates.matching(counts) - position[counted]
            information[counted] = self.coordinates.share_information(working, counts)[counted]
            objective = np.where(np.isfinite(gradient.sum(0) + step.sum(0)), loglik + sojourn_prior + prior, np.nan)
        return Point(position, objective, loglik, gradient, step, information)

    def model_at(self, position: np.ndarray) -> Any:
        """Fixed values are as they were given, to the bit."""
        laws = {state: replace(self.model.sojourns[state], max=own) for state, own in self.longest.items()}  # type: ignore[type-var]
        model, values = replace(self.model, sojourns={**self.model.sojourns, **laws}), self.values_at(position)
        if not self.choices.personal:
            model = replace(model, **self.layout.changes(model, values[:, 0]))
            # A law goes on choosing its own `max`, unless that would cut off a sojourn or pass the limit.
            for state in self.longest:
                law = replace(model.sojourns[state], max=None)  # type: ignore[type-var]
                if self._longest_seen[self.model.states.index(state)] <= law.needed_length() <= self._limits[state]:  # type: ignore[attr-defined]
                    model = replace(model, sojourns={**model.sojourns, state: law})
            return model
        names, own = (
            np.array(self.layout.names)[self.coordinates.free].tolist(),
            values[self.coordinates.free].T.tolist(),
        )
        subjects = self.logs.subject_names
        return replace(
            model,
            personal={
                **self._others,
                **{subjects[index]: dict(zip(names, own[index], strict=True)) for index in self.subjects},
            },
        )

    def held_by_prior(self, position: np.ndarray) -> list[str]:
        """The scales that the prior holds back with the force of an observation or more."""
        pull = abs(self.prior.of_others(position, self.coordinates.working(position))[1]).max(1, initial=0)
        table = self.coordinates.table
        is_held = (pull > 1) & table["is_singular"] & (self._weights[table["name"]] <= DEFAULT)
        return [self.layout.names[index] for index in table["name"][is_held]]

    def values_at(self, position: np.ndarray) -> np.ndarray:
        values = self.layout.to_values(self.coordinates.working(position))
        return np.where(self.coordinates.free[:, None], values, self.layout.values[:, None])

    def _expect_pooled(self, working: np.ndarray, batches: list[Batch]) -> tuple[np.ndarray, ...]:
        def job(lanes: Lanes) -> Any:
            counts, slopes = self._expect(lanes)
            return jax.tree.map(lambda part: np.asarray(part).sum(-1, keepdims=True), (counts, slopes))

        share = sum(int(batch.lengths.sum()) for batch in batches) / self.days
        counts, slopes = jax.tree.map(lambda *parts: sum(parts) / share, *self.decoder.map(job, batches, working))
        loglik = self.subject_logliks[np.concatenate([batch.subjects for batch in batches])].sum(keepdims=True) / share
        prior = self.prior.of_sojourns(self.decoder.layout.dynamics.fill(working).chain())
        return loglik, prior, self._with_chain(working, counts, slopes)

    def _expect_each(self, working: np.ndarray, batches: list[Batch]) -> tuple[np.ndarray, ...]:
        loglik, prior = np.full((2, working.shape[1]), np.nan)
        slopes = np.zeros((1 + self.newton.directions.shape[1], *working.shape))

        def job(lanes: Lanes) -> None:
            lanes.batch.scatter(self._with_chain(lanes.parameters, *self._expect(lanes)), slopes)
            lanes.batch.scatter(self.prior.of_sojourns(lanes.chain), prior)
            loglik[lanes.batch.subjects] = self.subject_logliks[lanes.batch.subjects]

        self.decoder.map(job, batches, working)
        return loglik, prior, slopes

    def _expect(self, lanes: Lanes) -> tuple[Counts | None, Any]:
        loglik, probabilities, counts, *_ = lanes.smooth(count=self._chain_order != FIXED)
        lanes.batch.scatter(loglik, self.subject_logliks)
        inputs = (
            lanes.parameters,
            self.newton.directions,
            lanes.values,
            lanes.merged(probabilities),
            lanes.batch.lengths,
        )
        return counts, observation_slopes(self.layout.observation, tuple(self._term_orders), *inputs)

    def _with_chain(self, working: np.ndarray, counts: Counts | None, slopes: Any) -> np.ndarray:
        if counts is None:
            return np.pad(slopes, ((0, 0), (self.layout.observation.offset, 0), (0, 0)))
        sojourns: Any = np.array(counts.sojourns)
        own = sojourns[: len(self.model.states)]
        self._longest_seen = ((own.max(-1) > 1e-6) * np.arange(1, own.shape[1] + 1)).max(1)
        if self.choices.sojourn_rule == "product":
            weighted = own * self.prior.start_pmfs
            own[:] = np.nan_to_num(weighted * own.sum(1, keepdims=True) / weighted.sum(1, keepdims=True))
        own += self.prior.sojourn_counts
        inputs = working, self.newton.directions, counts._replace(sojourns=sojourns)
        return np.concatenate([chain_slopes(self.decoder.layout.dynamics, self._chain_order, *inputs), slopes], 1)

    def _make_room(self, working: np.ndarray) -> None:
        """Lengthen a law before cutting it off could change the objective."""
        while growing := [state for state, longest in self.longest.items() if longest < self._limits[state]]:
            pmfs = dict(zip(self.model.states, self.decoder.layout.dynamics.fill(working).log_pmfs(), strict=True))
            if not any(np.exp(pmfs[state][-1]).max() * len(pmfs[state]) > 1000 * NEGLIGIBLE for state in growing):
                return
            # Every new length must be compiled, so laws that are not far behind grow too.
            tight = [state for state in growing if np.exp(pmfs[state][len(pmfs[state]) // 2]).max() > NEGLIGIBLE]
            self._lengthen({state: 3 * self.longest[state] for state in tight or growing})

    def _lengthen(self, longest: dict[str, int]) -> None:
        self.longest |= {state: min(1 << (own - 1).bit_length(), self._limits[state]) for state, own in longest.items()}
        self.use(self.logs)
        chain = self.decoder.layout.dynamics.fill(self.layout.working).chain()
        self.prior = Prior(self.coordinates, self._weights, self.model.states, chain)
