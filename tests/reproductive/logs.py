"""Logs made by rule. They are 257 to 320 days long, eight or more at a time, and so share compiled code."""

import numpy as np
import pandas as pd

DAYS = 300


def regular(user, length=29, *, menses=5, style="every day", days=DAYS, offset=0, warm=12):
    day = np.arange(days)
    within = (day + offset) % length
    logs = pd.DataFrame({"user": user, "day": day + 1, "bleeding": np.where(within < menses, "medium", "none")})
    if style == "temperature":
        logs["temp"] = (
            97.3
            + 0.8 * np.clip((within - length + warm + 4) / 4, 0, 1)
            + np.random.default_rng(0).normal(0, 0.1, days).round(2)
        )
    return logs.assign(bleeding=logs["bleeding"].where(within < menses)) if style == "periods only" else logs


def cohort(*logs):
    """With enough other users to fill a batch."""
    return pd.concat([*logs, *(regular(f"other {index}") for index in range(8 - len(logs)))], ignore_index=True)


def path(user, *runs):
    states = [state for state, length in runs for _ in range(length)]
    return pd.DataFrame({"user": user, "day": np.arange(len(states)) + 1, "state": states})


def cycle(menses=5, early=8, luteal=11):
    return ("M", menses), ("lE", early), ("hE", 2), ("preO", 1), ("O", 1), ("postO", 2), ("Lut", luteal)
