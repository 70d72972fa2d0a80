"""From where a user probably was on each day to how they log: an M-step with priors, in closed form."""

from dataclasses import replace

import numpy as np
from scipy import special

from hsmm_jax.reproductive.coupled import silence
from hsmm_jax.reproductive.coupled.habits import (
    GOING_QUIET,
    LEAVING,
    SKIPPED_CYCLES,
    STRAY,
    TRACKS,
    Habits,
    Population,
    shrunk,
)
from hsmm_jax.reproductive.coupled.history import NONE, SPOTTING, History
from hsmm_jax.reproductive.coupled.likelihood import temperature_densities
from hsmm_jax.reproductive.coupled.rows import QUIET, SETS, SKIPPING, Choices
from hsmm_jax.reproductive.states import SIGNS

# A sign is logged in proportion to a diligent user's interest in it, to one of these powers. At 0, states are alike.
_POWERS, _POWER_PRIOR = np.array([0, 0.15, 0.4, 0.7, 1, 1.3, 1.7]), np.array([0.35, 0.05, 0.05, 0.1, 0.25, 0.15, 0.05])
_SAME_POWER = 0.85  # how often a sign follows the user's general way
_OWN_MOVES = {("postO", "P"): 40, ("hE", "Ano"): 30, ("M", "AB"): 30}  # with the weight of the prior, in cycles


class Posterior:
    """[day, ..., lane], with nothing on excluded days."""

    def __init__(self, population: Population, by_row: np.ndarray, day: History) -> None:
        rows = population.rows
        is_quiet = rows.behaviours >= QUIET
        groups = [rows.states == np.arange(len(rows.names))[:, None], rows.behaviours == np.arange(QUIET)[:, None]]
        found = np.nan_to_num(np.vstack(groups).astype(float) @ by_row) * (day.excluded[:, None] == 0)
        self.states, self.behaviours = found[:, : len(rows.names)], found[:, len(rows.names) :]
        self.quiet_states = np.nan_to_num((groups[0] & is_quiet).astype(float) @ by_row) * (day.excluded[:, None] == 0)
        self.sojourns = np.nan_to_num(by_row.sum(0)) / rows.means[rows.states, None]  # [row]: roughly how many


def learn(population: Population, habits: Habits, day: History, posterior: Posterior) -> Habits:
    logged, active = ~np.isnan(day.level), posterior.behaviours.sum(1)
    # The rise in P(away) over a silence adds up to the probability that it was an absence.
    gone = np.diff(
        [silence.away(np.nan_to_num(day.silent_before) + more, habits.rate, habits.leaving) for more in (0, 1)], axis=0
    )[0]
    absences = (gone * ~logged * active).sum(0) + (habits.leaving * logged * active).sum(0)
    leaving = shrunk(
        absences, (logged * active).sum(0), np.minimum(LEAVING / habits.rate, 0.3), np.maximum(500 * habits.rate, 2)
    )

    steady = ~population.bleeds
    calm = (posterior.states * steady).sum(1) * logged
    spots = np.einsum("dsl,s->dl", posterior.states, (population.bleeding[SPOTTING] * steady)[:, 0])
    with_spots = (calm * (day.level == SPOTTING)).sum(0)
    # The days that would have been logged had there been spotting, whether they were or not.
    chances = np.where(day.level == NONE, habits.flow_rates[0] / habits.rate, day.level == SPOTTING)
    mostly_flows = habits.flow_rates[0] > 2 * habits.rate
    exposure = (
        spots * np.where(mostly_flows, posterior.behaviours[:, :SETS].sum(1) * habits.flow_rates[0], chances)
    ).sum(0)

    usual = population.quiet_factors(replace(habits, quietness=np.ones_like(habits.rate))) * steady * habits.rate
    still = (posterior.quiet_states * steady).sum(1)
    quietness = shrunk((still * logged).sum(0), (posterior.quiet_states.sum(0) * usual).sum(0), 1.0, 2)
    habits = replace(
        habits,
        leaving=leaving.clip(1e-5, 0.3),
        spotting=shrunk(with_spots, exposure, 1.0, 1.5),
        quietness=quietness,
        choices=_choices(population, habits, posterior),
    )
    return _temperatures(population, _signs(population, habits, day, posterior), day, posterior)


def _choices(population: Population, habits: Habits, posterior: Posterior) -> Choices:
    rows = population.rows

    def count(states: tuple[str, ...], behaviours: object = slice(None)) -> np.ndarray:
        chosen = np.isin(rows.behaviours, np.arange(QUIET + 2)[behaviours])  # type: ignore[call-overload]
        return posterior.sojourns[chosen & np.isin(rows.states, [rows.of(state) for state in states])].sum(0)

    moves = population.usual_moves() * np.ones_like(habits.rate)
    for (state, target), weight in _OWN_MOVES.items():
        row, column = moves[rows.of(state)], rows.of(target)
        own = shrunk(
            count((target,)),
            count(("M" if state == "M" else "O",)) + count((target,)) * (target == "Ano"),
            row[column],
            weight,
        ).clip(0, 0.6)
        row *= (1 - own) / (1 - row[column])
        row[column] = own
    sets, draws = np.array([count(("M",), own) for own in range(SETS)]) + 0.5, ("PL", "PB1", "PP", "BF")
    return habits.choices._replace(
        sets=sets / sets.sum(0),
        skipping=shrunk(count(("M",), SKIPPING) / 2, count(("M",)), SKIPPED_CYCLES, 15),
        quiet=shrunk(count(draws, slice(QUIET, None)), count(draws), GOING_QUIET, 1).clip(0.02, 0.98),
        moves=moves,
    )


def _signs(population: Population, habits: Habits, day: History, posterior: Posterior) -> Habits:
    """The posterior must not yet lean on when signs are logged, or it would only confirm that."""
    seen = ~np.isnan(np.stack([getattr(day, name) for name in SIGNS], 1))  # [day, sign]
    sets = posterior.behaviours[:, :SETS] * ~np.isnan(day.level[:, None])  # [day, set]
    tracking = np.einsum("dbl,bk->dkl", sets, TRACKS[..., 0] * 1.0)
    shapes = population.interest[:, None, :, 0] ** _POWERS[:, None]  # [sign, power, state]
    expected = (shapes.reshape(-1, shapes.shape[-1]) @ posterior.states).reshape(len(seen), *shapes.shape[:2], -1)
    weights = tracking[:, :, None]
    levels = shrunk((tracking * seen).sum(0)[:, None], (weights * expected).sum(0), 0.5, 0.1)
    chances = (levels * expected).clip(1e-4, 0.998)
    fits = special.softmax((weights * np.log(np.where(seen[:, :, None], chances, 1 - chances))).sum(0), 1) + 1e-30
    prior = _POWER_PRIOR[:, None]
    given_general = _SAME_POWER * fits + (1 - _SAME_POWER) * (fits * prior).sum(1, keepdims=True)
    others = prior * given_general.prod(0) / given_general
    powers = fits * (_SAME_POWER * others / others.sum(1, keepdims=True) + (1 - _SAME_POWER) * prior)
    timing = np.einsum("kpl,kps->ksl", powers * levels / powers.sum(1, keepdims=True), shapes)
    timing /= timing.max(1, keepdims=True)

    counts = np.einsum("dbl,dkl->bkl", sets, seen * 1.0)
    exposures = np.einsum("dbl,dkl->bkl", sets, np.einsum("dsl,ksl->dkl", posterior.states, timing))
    common = shrunk((counts * TRACKS).sum(0), (exposures * TRACKS).sum(0), 0.1, 0.5)
    rates = np.where(TRACKS, shrunk(counts, exposures, common, 10), shrunk(counts, exposures, STRAY, 200))
    return replace(habits, sign_rates=rates, timing=timing)


def _temperatures(population: Population, habits: Habits, day: History, posterior: Posterior) -> Habits:
    """A weighted regression on the model's means, with priors of 0 ± 0.4 for the offset and 1 ± 0.15 for the slope."""
    days = np.flatnonzero(~np.isnan(day.temp).all(1))
    temp, (means, sds) = np.nan_to_num(day.temp[days, None]), population.temperatures(habits)
    ordinary, outlier = temperature_densities(temp, means, sds, np)
    weights = posterior.states[days] * ordinary / (ordinary + outlier) * ~np.isnan(day.temp[days, None])
    count, total, squares = ((weights * temp.clip(-10, 10) ** power).sum(0) for power in range(3))  # [state]

    design, prior = np.c_[np.ones(len(means)), population.temp_mean], np.array([0.4, 0.15]) ** -2
    trusted = ~population.drifting / sds**2
    precision = np.einsum("si,sj,sl->lij", design, design, count * trusted) + np.diag(prior)
    offset, swing = np.linalg.solve(precision, ((design.T @ (total * trusted)).T + prior * [0, 1])[..., None])[..., 0].T
    means = offset + swing.clip(0.3, 2) * population.temp_mean
    errors = (squares - 2 * means * total + count * means**2) / population.temp_sd**2
    groups = (population.is_noisy == np.arange(2)[:, None]).astype(float)
    noise = np.sqrt(shrunk(groups @ errors, groups @ count, 1.0, np.array([[1], [3]])))
    return replace(habits, temp_offset=offset, temp_swing=swing.clip(0.3, 2), temp_noise=noise)
