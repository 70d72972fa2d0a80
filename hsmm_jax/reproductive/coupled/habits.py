"""How each user logs, and how that turns into the laws of a day."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hsmm_jax.components.emissions import Categorical
from hsmm_jax.components.parameters import Parameter, Scale
from hsmm_jax.model import HSMM
from hsmm_jax.reproductive import states
from hsmm_jax.reproductive.coupled.history import NONE, SPOTTING, UNKNOWN, History, is_flow
from hsmm_jax.reproductive.coupled.likelihood import Laws
from hsmm_jax.reproductive.coupled.rows import QUIET, SETS, SKIPPING, Choices, Rows
from hsmm_jax.reproductive.states import BLEEDING_STATES, SIGNS, TRACKED_SETS

TRACKS = np.array([[name in tracked for name in SIGNS] for tracked in TRACKED_SETS.values()])[..., None]  # [set, sign]
STRAY = 0.002  # how often a sign is logged outside the sets that track it
LEAVING = 1 / 1000  # a day, for a user of whom nothing is known
SKIPPED_CYCLES, GOING_QUIET = 0.03, 0.75
_SURE = 0.998  # Nobody is certain to log.


@dataclass
class Habits:
    """With the lanes on the last axis."""

    rate: np.ndarray  # of logging a day without bleeding
    flow_rates: np.ndarray  # [2]: of logging the first flow of a period, and the later ones
    lasting: np.ndarray  # the share of a period's later flows that are logged as flows, and not as no bleeding
    spotting: np.ndarray  # as a multiple of the model's
    quietness: np.ndarray  # a multiple of the usual logging when quiet
    leaving: np.ndarray  # P(going away after a logged day)
    sign_rates: np.ndarray  # [set, sign]
    timing: np.ndarray  # [sign, state]: a factor on those
    temp_offset: np.ndarray
    temp_swing: np.ndarray  # a multiple of the model's differences between states
    temp_noise: np.ndarray  # [2]: multiples of the model's small sds, and of its large ones
    choices: Choices
    steady: np.ndarray | None = None  # P(the user's phases are of the steady kind)


class Population:
    """What all users share."""

    def __init__(self, model: HSMM) -> None:
        self.rows, diligent = Rows(model), states.model("diligent").missingness
        assert diligent is not None

        def by_state(values: object, scale: Scale = Scale.CHANCE, levels: Sequence[str] = ()) -> np.ndarray:
            return Parameter.read(("habits", "value"), values, model.states, scale, levels).values[..., None]

        self.readings = {
            name: by_state(law.probs, Scale.SHARES, law.levels)
            for name, law in model.emissions.items()
            if isinstance(law, Categorical)
        }
        self.bleeding = self.readings.pop("bleeding")  # [level, state]
        self.temp_mean, self.temp_sd = (
            by_state(getattr(model.emissions["temp"], name), Scale.REAL) for name in ("mean", "sd")
        )
        self.is_noisy = (self.temp_sd[:, 0] > 1.6 * np.median(self.temp_sd)).astype(int)
        self.bleeds = np.isin(model.states, [*BLEEDING_STATES, "AB"])[:, None]
        self.drifting = (self.is_noisy[:, None] == 1) & ~self.bleeds
        self.when_quiet = 1 - by_state(diligent.p)  # [state]
        self.interest = np.array([1 - by_state(diligent.q[name]) for name in SIGNS])  # [sign, state]

    def first_guess(self, day: History, lengths: np.ndarray, pmfs: dict[str, np.ndarray]) -> Habits:
        """From counts that need no states. Logging is measured next to logged days, since silences may be absences."""
        logged, flow = ~np.isnan(day.level), is_flow(day.level)
        plain, ones = logged & ~flow & (day.level != SPOTTING), np.ones(len(lengths))
        follows = (np.arange(1, len(logged))[:, None] < lengths) & (day.excluded[1:] == 0)
        overall = (plain.sum(0) + 0.1) / (lengths + 1 - (day.excluded == 1).sum(0))
        after_plain = plain[:-1] & follows & (day.in_period[1:] == 0) & ~flow[1:]
        rate = shrunk((after_plain & logged[1:]).sum(0), after_plain.sum(0), overall, 5).clip(1e-3, _SURE)

        focus = ((flow.sum(0) / (logged.sum(0) + 0.1) - 0.25) / 0.6).clip(0, 1)  # on periods, among all logs
        goes_on = shrunk(
            (flow[:-1] & flow[1:]).sum(0), 0.72 * (flow[:-1] & follows).sum(0), np.maximum(rate, focus / 2), 1
        )
        between = flow[:-2] & flow[2:] & follows[1:]
        later = shrunk((between & logged[1:-1]).sum(0), between.sum(0), goes_on.clip(0, 1), 6).clip(rate, _SURE)
        first = np.minimum(later + 0.95 * focus * (1 - later) ** 2, _SURE)

        seen = (np.nan_to_num(day.pattern).astype(int)[:, None] >> np.arange(len(SIGNS))[:, None]) & 1
        so_far = np.pad(seen.cumsum(0), ((31, 0), (0, 0), (0, 0)))
        lately = (so_far[30:-1] > so_far[: len(seen)]) & logged[:, None]
        tracked = shrunk((seen * lately).sum(0), lately.sum(0), (seen.sum(0) + 0.1) / (logged.sum(0) + 1), 5)
        choices = Choices(
            np.ones((SETS, 1)) * ones / SETS, SKIPPED_CYCLES * ones, GOING_QUIET * ones, self.usual_moves() * ones, pmfs
        )
        # The median temperature may lie on a pregnancy's plateau, but the days after a period are always cool.
        cool = ~np.isnan(day.temp) & ~flow & (day.since_flow <= 5)
        offset = shrunk(
            np.where(cool, day.temp - self.temp_mean[self.rows.of("lE")], 0).clip(-1.5, 1.5).sum(0), cool.sum(0), 0.0, 1
        )
        lasting = shrunk((flow[:-1] & flow[1:]).sum(0), 0.72 * (flow[:-1] & logged[1:]).sum(0), 1.0, 0.3)
        return Habits(
            rate=rate,
            flow_rates=np.array([first, later]),
            lasting=np.minimum(2.5 * lasting, 1),
            spotting=ones,
            quietness=ones,
            leaving=np.minimum(LEAVING / rate, 0.3),
            sign_rates=np.where(TRACKS, tracked, STRAY),
            timing=np.ones_like(self.interest) * ones,
            temp_offset=offset,
            temp_swing=ones,
            temp_noise=np.array([1.4 * ones, ones]),
            choices=choices,
        )

    def usual_moves(self) -> np.ndarray:
        """Weeks of bleeding show plainly if they occur. As common as in the model, they would delay every forecast."""
        moves, (menses, bleeding) = self.rows.moves.copy(), map(self.rows.of, ("M", "AB"))
        moves[menses, bleeding] = min(moves[menses, bleeding], 0.003)
        return (moves / moves.sum(1, keepdims=True))[..., None]

    def laws(self, habits: Habits) -> Laws:
        behaviours, states = self.rows.behaviours[:, None], self.rows.states
        levels = self.bleeding * np.ones_like(habits.rate)
        levels[SPOTTING] = np.where(self.bleeds, levels[SPOTTING], np.minimum(levels[SPOTTING] * habits.spotting, 0.6))
        levels = np.array([levels, levels * np.where(self.bleeds, habits.lasting, 1.0)])  # outside a period, and in one
        levels[:, NONE] = 1 - levels[:, SPOTTING:].sum(1)
        flow_rates = np.where(behaviours == SKIPPING, habits.rate, habits.flow_rates[:, None, None])
        logged = levels[:, :, states] * np.where(np.arange(UNKNOWN)[:, None, None] == NONE, habits.rate, flow_rates)
        logged *= np.where(behaviours >= QUIET, self.quiet_factors(habits)[states], 1.0)

        rates = (habits.sign_rates[:, :, None] * habits.timing).clip(1e-4, _SURE)  # [set, sign, state]
        bits = (np.arange(2 ** len(SIGNS))[:, None] >> np.arange(len(SIGNS)) & 1)[:, None, :, None, None]
        by_set = np.where(bits, rates, 1 - rates).prod(2)  # [pattern, set, state]
        unknown = (by_set * habits.choices.sets[:, None]).sum(1, keepdims=True)
        own = np.where(self.rows.behaviours >= QUIET, SETS, self.rows.behaviours % SKIPPING)
        return Laws(
            np.concatenate([logged, logged.sum(1, keepdims=True)], 1),
            np.concatenate([by_set, unknown], 1)[:, own, states],
            self.readings,
            *self.temperatures(habits),
            self.drifting,
            habits.rate,
            habits.leaving,
        )

    def quiet_factors(self, habits: Habits) -> np.ndarray:
        """[state]: logging when quiet, over logging otherwise. Those who log less fall more silent."""
        usual = np.minimum(self.when_quiet * np.maximum(habits.rate, 0.05) * habits.quietness, 0.9)
        return np.where(self.bleeds, self.when_quiet, usual)

    def temperatures(self, habits: Habits) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd, by state."""
        return habits.temp_offset + habits.temp_swing * self.temp_mean, self.temp_sd * habits.temp_noise[self.is_noisy]


def shrunk(
    count: np.ndarray, exposure: np.ndarray, prior: np.ndarray | float, weight: np.ndarray | float
) -> np.ndarray:
    """A rate, with a prior worth so much exposure."""
    return (count + weight * prior) / (exposure + weight)
