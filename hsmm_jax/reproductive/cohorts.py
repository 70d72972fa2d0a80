"""Simulated cohorts whose users differ in their cycles and in how they log."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hsmm_jax.components import sojourns
from hsmm_jax.components.emissions import Normal
from hsmm_jax.logs import LONGEST_DATED_LOG
from hsmm_jax.model import HSMM
from hsmm_jax.reproductive.states import BLEEDING_STATES, FLOWS, SIGNS, TRACKED_SETS, model
from latent_core.documents import as_count, as_seed
from latent_core.errors import require_one_of

HABITS = ("attentive", "periods_only", "random_days", "drop_outs")
ASSIDUITIES = (0.2, 0.4, 0.6, 0.8, 1.0)


def simulate_cohort(
    users: int, days: int | None = None, *, habits: Sequence[str] = ("attentive",), seed: int = 0
) -> pd.DataFrame:
    """Logs with each day's `true_state`, and the user's `habit`, `assiduity` and `tracked` set.

    Users take turns at the `habits` and at five assiduities, and have 100 sojourns unless `days` is given.
    The attentive ones are those of the paper's synthetic study. Drop-outs are attentive, and also leave for months.
    """
    for habit in habits:
        require_one_of("habit", habit, HABITS)
    length = 16_000 if days is None else as_count(days, "days", 1, LONGEST_DATED_LOG)
    diligent, tables = model("diligent"), []
    for user in range(as_count(users, "users", 1, 10**7)):
        rng = np.random.default_rng([as_seed(seed), user])
        logs = _own_biology(diligent, rng).simulate(1, length, seed=int(rng.integers(2**32))).assign(user=user + 1)
        if days is None:
            logs = logs[(logs["true_state"] != logs["true_state"].shift()).cumsum() <= 100]
        habit, assiduity = habits[user % len(habits)], ASSIDUITIES[user // len(habits) % len(ASSIDUITIES)]
        tables.append(_as_logged(diligent, logs, habit, assiduity, rng).assign(habit=habit, assiduity=assiduity))
    return pd.concat(tables, ignore_index=True)


def _own_biology(diligent: HSMM, rng: np.random.Generator) -> HSMM:
    phases = {
        "lE": sojourns.Normal(rng.normal(10, 3), 0.2 + rng.poisson(2), max=29),
        "Lut": sojourns.Normal(rng.normal(11, 1), 0.2 + rng.poisson(0.75), max=17),
    }
    temp, noise = diligent.emissions["temp"], rng.uniform(0.05, 0.3)
    assert isinstance(temp, Normal)
    spreads = pd.Series(temp.sd)
    own = replace(temp, sd=spreads.mask(spreads == spreads.min(), noise).to_dict())
    return replace(
        diligent,
        sojourns={**diligent.sojourns, **phases},
        emissions={**diligent.emissions, "temp": own},
        missingness=None,
    )


def _as_logged(
    diligent: HSMM, logs: pd.DataFrame, habit: str, assiduity: float, rng: np.random.Generator
) -> pd.DataFrame:
    from scipy.interpolate import PchipInterpolator

    assert diligent.missingness is not None
    states, days = logs["true_state"], len(logs)

    def happens(diligent_chances: object) -> np.ndarray:
        anchor = pd.Series(diligent_chances)[list(diligent.states)].to_numpy()
        curve = PchipInterpolator([0, 0.8, 1], [np.ones_like(anchor), anchor, np.zeros_like(anchor)])
        return rng.random(days) < curve(assiduity)[states.cat.codes]

    cycle = ((states == "M") & (states.shift() != "M")).cumsum().to_numpy()
    redrawn = np.maximum.accumulate(np.arange(cycle[-1] + 1) * (rng.random(cycle[-1] + 1) < 0.5))
    tracked = rng.integers(len(TRACKED_SETS), size=len(redrawn))[redrawn][cycle]
    silent, skipped = happens(diligent.missingness.p), {name: happens(diligent.missingness.q[name]) for name in SIGNS}
    if habit == "periods_only":  # Some log any real flow, and others all that happens on the days of a period.
        wanted = logs["bleeding"].isin(FLOWS) if rng.random() < 0.5 else states.isin(BLEEDING_STATES)
        silent, tracked = ~wanted.to_numpy() | (rng.random(days) > 0.5 + assiduity / 2), np.zeros(days, int)
    elif habit == "random_days":
        silent, tracked = rng.random(days) > 0.9 * assiduity, np.full(days, tracked[0])
        skipped = {
            name: rng.random(days) > rng.uniform(0.2, 0.9) * (1 if name in ("mucus", "temp") else 0.2) for name in SIGNS
        }
    elif habit == "drop_outs":
        spells = np.ravel([rng.exponential(300, days // 30 + 1), rng.uniform(45, 270, days // 30 + 1)], order="F")
        silent |= spells.cumsum().searchsorted(np.arange(days)) % 2 == 1
    hidden = {
        name: skipped[name] | ~np.array([name in own for own in TRACKED_SETS.values()])[tracked] for name in SIGNS
    }
    columns = {name: logs[name].mask(silent | hidden.get(name, False)) for name in ("bleeding", *SIGNS)}
    return logs.assign(**columns, tracked=pd.Categorical.from_codes(tracked, list(TRACKED_SETS)))
