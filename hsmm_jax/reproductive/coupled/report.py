"""What was learnt about each user, and whether the model suits them."""

import numpy as np

from hsmm_jax.reproductive.coupled.habits import Habits, Population
from hsmm_jax.reproductive.coupled.history import FLOW, History, is_flow
from hsmm_jax.reproductive.coupled.learning import Posterior
from hsmm_jax.reproductive.states import CYCLE


def describe(population: Population, habits: Habits, day: History, posterior: Posterior) -> dict[str, np.ndarray]:
    """Columns with a value for each lane."""
    rows, logged = population.rows, ~np.isnan(day.level)
    counts = dict(zip(rows.names, posterior.states.sum(0) / rows.means[:, None], strict=True))
    means = {state: rows.means[rows.of(state)] for state in CYCLE} | {
        state: np.arange(1, len(pmf) + 1) @ pmf for state, pmf in habits.choices.pmfs.items()
    }
    cycle, periods = sum(means.values()), counts["M"] * rows.means[rows.of("M")] / means["M"]
    # Beyond one for each period, an early follicular phase is a false start.
    unusual = (
        counts["Ano"]
        + counts["AB"]
        + counts["L"]
        + (counts["lE"] * rows.means[rows.of("lE")] / means["lE"] - 1.3 * periods).clip(0)
    )
    flows = is_flow(day.level)
    odd = (flows * (posterior.states * ~population.bleeds).sum(1)).sum(0)
    menses = posterior.states[:, rows.of("M")] * logged
    problems = {
        "the supposed periods have next to no flow": (menses * (day.level < FLOW) * habits.lasting).sum(0)
        > 5 + 0.6 * menses.sum(0),
        "bleeding often falls where the model does not expect it": odd > 3 + 0.006 * logged.sum(0),
        "most cycles look anovulatory, prolonged or ended by a loss": unusual > 1.5 + 0.5 * periods,
        "the cycles are shorter than 21 days": cycle < 21,
        "months of logs hold no flow and no positive test": (logged.sum(0) > 90)
        & ~((day.level >= FLOW) | (day.preg == 0)).any(0),
        "there is more bleeding than periods explain": posterior.states[:, rows.of("AB")].sum(0)
        > 60 + 0.2 * posterior.states.sum((0, 1)),
    }
    has_temp = np.where(np.isnan(day.temp).all(0), np.nan, 1.0)
    return {
        "logged_days": logged.sum(0),
        "logging_rate": habits.rate,
        "period_logging_rate": habits.flow_rates[1],
        "cycle_length": cycle,
        "luteal_length": means["postO"] + means["Lut"],
        "temp_baseline": has_temp * population.temperatures(habits)[0][rows.of("lE")],
        "temp_noise": has_temp * population.temperatures(habits)[1][rows.of("lE")],
        "poor_fit": np.any(list(problems.values()), 0),
        "reason": np.select(list(problems.values()), list(problems), "").astype(object),
    }
