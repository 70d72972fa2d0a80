"""One day's likelihood in each row of the coupled chain, given the days before it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hsmm_jax.components.observation import LABEL, TRUST, LabelRule, look_up, with_labels
from hsmm_jax.components.parameters import Values
from hsmm_jax.kernels.blocks import map_days
from hsmm_jax.reproductive.coupled import silence
from hsmm_jax.reproductive.coupled.history import RECENT, UNKNOWN, History
from hsmm_jax.reproductive.coupled.rows import LAST_QUIET_DAY, QUIET
from latent_core.compute import tuned_jit

OUTLIERS = 0.01  # the share of temperatures that follow a Cauchy law instead, as in a fever


class Laws(NamedTuple):
    """With the lanes on the last axis."""

    levels: Values  # [in a period or not, level, row]: P(the day is logged, with this bleeding), unless away
    patterns: Values  # [pattern, row]: P(just these signs are logged | the day is)
    readings: dict[str, Values]  # [level, state], for each categorical sign
    temp_mean: Values  # [state]
    temp_sd: Values  # [state]
    drifting: Values  # [state]: whether a large sd may stand for a level that is unknown but steady
    rate: Values  # of logging on a day without bleeding
    leaving: Values  # P(going away after a logged day)


def temperature_densities(temp: Values, mean: Values, sd: Values, xp: Values = jnp) -> tuple[Values, Values]:
    """As an ordinary reading, and as an outlier."""
    ordinary = (1 - OUTLIERS) / np.sqrt(2 * np.pi) / sd * xp.exp(-(((temp - mean) / sd) ** 2) / 2)
    return ordinary, OUTLIERS / np.pi / (1 + xp.minimum(temp**2, 1e6))


def _temperature_density(day: History, laws: Laws) -> Array:
    """Late in a pregnancy and after it, readings that have been steady are expected to stay near their recent mean."""
    by_state, noise = sum(temperature_densities(day.temp, laws.temp_mean, laws.temp_sd)), laws.temp_sd.min(0)
    if_steady = sum(temperature_densities(day.temp, day.recent_temp, noise * np.sqrt(1 + 1 / RECENT)))
    wide = jnp.maximum(laws.temp_sd, 2.5 * noise)
    evidence = (RECENT - 1) * (jnp.log(wide / noise) - day.recent_spread**2 / 2 * (noise**-2 - wide**-2))
    steady = jax.nn.sigmoid(evidence.clip(-4, 4))
    return jnp.where(
        laws.drifting & ~jnp.isnan(day.recent_temp), steady * if_steady + (1 - steady) * by_state, by_state
    )


def _log_likelihoods(
    states: tuple[int, ...],
    behaviours: tuple[int, ...],
    birth: int,
    rule: LabelRule | None,
    laws: Laws,
    values: Array,
    lengths: Array,
) -> Array:
    quiet, lane = slice(behaviours.index(QUIET), None), np.arange(len(lengths))
    is_last_day = np.array(behaviours)[:, None] == LAST_QUIET_DAY
    count = max(states) + 1
    is_birth = np.array(states)[quiet, None] == birth  # A birth tends to be logged, however long the silence.
    by_lane = [jnp.moveaxis(table.reshape(-1, *table.shape[-2:]), -1, 0) for table in (laws.levels, laws.patterns)]

    def pick(table: Array, row: Array) -> Array:
        return table[lane, jnp.nan_to_num(row[:, 0]).astype(int)].swapaxes(1, 2)

    def fields(values: Array) -> History:
        return History._make(values[:, : len(History._fields)].swapaxes(0, 1)[:, :, None])

    def shared(days: Array, values: Array) -> Array:
        """What many rows have in common. In one loop with them, XLA would compute it anew for each."""
        day = fields(values)
        signs = jnp.where(jnp.isnan(day.temp), 1.0, _temperature_density(day, laws))
        for name, chances in laws.readings.items():
            signs *= jnp.where(jnp.isnan(getattr(day, name)), 1.0, look_up(chances[:, None], getattr(day, name)))
        quiet_rates = jnp.where(day.in_period == 1, *laws.levels[::-1, UNKNOWN, quiet])
        so_far = jnp.where(jnp.isnan(day.level) & (day.excluded == 0), day.silent_before + 1, 0)
        parts = [
            silence.restart(so_far, day.silent_after, day.log_follows, laws.rate, laws.leaving),
            silence.presence(day.silent_before, laws.rate, laws.leaving),
            jnp.where(is_birth, 1.0, silence.presence(day.silent_before, quiet_rates, laws.leaving)),
        ]
        return jnp.concatenate([values, signs, *parts], 1)

    def by_row(days: Array, values: Array) -> Array:
        day, rest = fields(values), values[:, len(History._fields) :]
        signs, restart, presence = jnp.split(rest, [count, count + 1], 1)
        logged = (
            pick(by_lane[0], day.in_period * (UNKNOWN + 1) + day.level)
            * pick(by_lane[1], day.pattern)
            * signs[:, np.array(states)]
        )
        present = presence[:, (np.arange(len(states)) + 1 - quiet.start).clip(0)]
        logging = jnp.where(day.in_period == 1, laws.levels[1, UNKNOWN], laws.levels[0, UNKNOWN])
        chances = jnp.where(jnp.isnan(day.level), 1 - present * logging, present * logged) * jnp.where(
            is_last_day, restart, 1.0
        )
        logs = jnp.where((days[:, None, None] < lengths) & (day.excluded == 0), jnp.log(chances), 0.0)
        return with_labels(logs, {LABEL: day.label, TRUST: day.trust}, np.array(states), rule, count)

    return map_days(by_row, map_days(shared, values, lengths), lengths)


log_likelihoods = tuned_jit(_log_likelihoods, static=("states", "behaviours", "birth", "rule"))
