"""Time steps of a stated length."""

import pandas as pd
import pytest

from latent_core.errors import InputError
from latent_core.panel import Panel

SPRING = ["2024-03-31 01:30+01:00", "2024-03-31 03:30+02:00", "2024-04-01 00:30+02:00"]  # The clocks go forward.


def panel(times, step):
    return Panel(pd.DataFrame({"id": 1, "at": times}), "id", "at", step=step)


@pytest.mark.parametrize(
    ("times", "step", "expected"),
    [
        ([0.1, 0.3, 0.39, 0.7], 0.1, [0, 2, 2, 6]),
        (["0,5", "2,0"], 0.5, [0, 3]),
        (["2024-01-01 05:59", "2024-01-01T06:00:00", "2024-01-02 00:00:01.5"], "6 hours", [0, 1, 4]),
        (["1/13/2024 12:10 AM", "1/13/2024 12:10 PM", "1/13/2024 1:00 PM"], "h", [0, 12, 13]),
        (["2024-01-07", "2024-01-08 09:00", "2024-01-14"], "1 week", [0, 1, 1]),
        (["2023-12-31", "2024-01-01", "2024-03-31", "2024-04-01"], "3 months", [0, 1, 1, 2]),
        (SPRING, "1 hour", [0, 1, 22]),
        (SPRING, "day", [0, 0, 1]),
        (pd.to_datetime(SPRING, utc=True).tz_convert("Europe/Paris"), "1 hour", [0, 1, 22]),
        (pd.to_datetime(SPRING, utc=True).tz_convert("Europe/Paris"), "day", [0, 0, 1]),
        (pd.to_datetime(["1969-12-31 23:50", "1970-01-01 00:10"]), "15 min", [0, 1]),
    ],
)
def test_a_time_belongs_to_the_step_that_it_falls_in(times, step, expected):
    own = panel(times[::-1], step)
    assert (own.steps - own.steps[0]).tolist() == expected
    assert own.row_keys()["at"].is_monotonic_increasing
    for shown in own.row_keys(), own.keys(own.codes, own.steps):  # Results can be read back.
        assert panel(shown["at"].astype(str), step).steps.tolist() == own.steps.tolist()


@pytest.mark.parametrize(
    ("times", "step", "message"),
    [
        (["2024-01-01 25:00"], "hour", "no such time of day"),
        (["2024-01-01 10:00Z", "2024-01-01 11:00"], "hour", "has no time zone"),
        (["2024-01-01", None], "day", "the time is missing"),
        ([1, 2], "day", "is not a date"),
        (["2024-01-01"], 7, "is not a number"),
        ([1], "1.5 days", "step must be"),
        ([1], "5 ms", "step must be"),
        ([1], 0, "step must be"),
    ],
)
def test_refusals(times, step, message):
    with pytest.raises(InputError, match=message):
        panel(times, step)
