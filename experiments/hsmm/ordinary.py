"""Cycles with the statistics of real ones, made without the HSMM, and forecasts from part-way through them.

Their mean is 29.3 days and their sd 3.9, and the mean of a user's last four has a squared error near 9.5.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

STYLES = ("every day", "periods only", "first days only")


def ordinary_cycles(users: int, cycles: int, style: str, seed: int = 0) -> pd.DataFrame:
    """A row for every day, with its `cycle` and the `bleeding` that was logged."""
    rng = np.random.default_rng(seed)
    usual = 22 + rng.gamma(7.0, 7.3 / 7.0, (users, 1))
    spread = 2.27 * np.exp(rng.normal(0, 0.35, (users, 1))) * (usual - 15) / 14.3
    skewed = (rng.gamma(3, size=(users, cycles)) - 3) / np.sqrt(3)
    lengths = np.round(usual + spread * skewed).clip(18, 60).astype(int)
    menses = np.round(rng.normal(5.2, 1, (users, 1)) + rng.normal(0, 0.9, (users, cycles))).clip(2, 9)
    user, cycle = (index.ravel().repeat(lengths.ravel()) for index in np.indices(lengths.shape))
    table = pd.DataFrame({"user": user, "cycle": cycle})
    table["day"], day = table.groupby("user").cumcount() + 1, table.groupby(["user", "cycle"]).cumcount()
    bleeds = day < (1 if style == "first days only" else menses[user, cycle])
    flow = np.where(day == menses[user, cycle] - 1, "light", "medium")
    return table.assign(bleeding=np.where(bleeds, flow, "none" if style == "every day" else None))


def forecast_errors(
    logs: pd.DataFrame, cycle: int, history: int, days: list[int], forecast: Callable[..., pd.DataFrame]
) -> pd.DataFrame:
    """Forecasts of the end of one `cycle`, from the cycles before it and its own first `days`, or last if negative."""
    logs = logs[logs["cycle"].between(cycle - history, cycle)]
    spans = logs.groupby(["user", "cycle"])["day"].agg(["min", "size"]).reset_index()
    truth = spans[spans["cycle"] == cycle].set_index("user")
    truth["baseline"] = spans[spans["cycle"].between(cycle - 4, cycle - 1)].groupby("user")["size"].mean()
    cases = truth.reset_index().merge(pd.Series(days, name="from"), how="cross")
    cases["last"] = cases["min"] + np.where(cases["from"] > 0, cases["from"] - 1, cases["size"] + cases["from"])
    cases = cases[cases["last"].between(cases["min"], cases["min"] + cases["size"] - 1)].reset_index(drop=True)
    known = cases[["user", "last"]].reset_index(names="case").merge(logs).query("day <= last")
    found, period = forecast(known, subject="case"), cases["min"] + cases["size"]
    return cases[["user", "from"]].assign(
        error=found["next_period"] - period,
        baseline_error=cases["baseline"] - cases["size"],
        covered=((found["lower"] <= period) & (period <= found["upper"])).astype(float).where(found["lower"].notna()),
    )


def summarise(errors: pd.DataFrame) -> pd.DataFrame:
    squared = errors.assign(mse=errors["error"] ** 2, baseline=errors["baseline_error"] ** 2, bias=errors["error"])
    return squared.groupby("from")[["mse", "baseline", "bias", "covered"]].mean()
