"""Events, cycles and forecasts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from experiments.hsmm.ordinary import forecast_errors, ordinary_cycles, summarise
from hsmm_jax import reproductive, sojourn_table
from hsmm_jax.reproductive.cycle_tables import cycles_on_paths
from hsmm_jax.reproductive.forecasts import interval
from hsmm_jax.reproductive.timing import EVENTS
from tests.reproductive.logs import DAYS, cohort, cycle, path, regular


def test_events_match_the_truth_as_often_as_they_say():
    logs = reproductive.simulate_cohort(64, DAYS, seed=3)
    events = reproductive.events(logs)
    truth = sojourn_table(logs.rename(columns={"true_state": "state"}))
    truth = truth.assign(event=truth["state"].astype(str).map(EVENTS)).dropna(subset="event")
    pairs = events.reset_index().merge(truth, on=["user", "event"])
    found = pairs[abs(pairs["day"] - pairs["first"]) <= 12].drop_duplicates("index")
    assert set(found["event"]) == set(EVENTS.values())
    assert len(found) > 0.97 * len(truth)
    assert_allclose(
        events.groupby("event")["probability"].sum(),
        truth["event"].value_counts()[list(EVENTS.values())],
        rtol=0.05,
        atol=3,
    )
    assert 0.75 < found["first"].between(found["lower"], found["upper"]).mean() < 0.93

    drawn = reproductive.events(logs[logs["user"] <= 8], draws=32)
    assert len(drawn) / 32 == pytest.approx(events[events["user"] <= 8]["probability"].sum(), rel=0.02)


def test_cycles_on_a_known_path():
    lost = *cycle()[:-1], ("P", 17), ("PL", 10), ("L", 4), ("lEpL", 6), *cycle()[2:]
    known = path(
        "ann",
        ("Lut", 3),
        *cycle(),
        *lost,
        ("M", 4),
        ("lE", 5),
        ("hE", 1),
        ("Ano", 10),
        ("M", 2),
        ("excluded", 5),
        *cycle()[:2],
    )
    table = cycles_on_paths(known, "user", "day", by_day=False).astype(object).fillna("-")
    assert table.iloc[:, 1:].to_numpy().tolist() == [
        [1, 1, 3, 3, "-", "ovulatory", "-", "-", "-", "-", True, False],
        [2, 4, 33, 30, "period", "ovulatory", 20, 5, 17, 13, False, False],
        [3, 34, 79, 46, "period", "loss", 50, 5, 17, "-", False, False],
        [4, 80, 106, 27, "loss", "ovulatory", 93, 4, 14, 13, False, False],
        [5, 107, 126, 20, "period", "anovulatory", "-", 4, "-", "-", False, False],
        [6, 127, 128, 2, "period", "-", "-", 2, "-", "-", False, True],
        [7, 134, 146, 13, "period", "-", "-", 5, "-", "-", True, True],
    ]
    days = cycles_on_paths(known, "user", "day", by_day=True).set_index("day").astype(object).fillna("-")
    counted = days.loc[[3, 4, 33, 128, 130], ["cycle", "cycle_day", "cycle_day_backward", "days_from_ovulation"]]
    assert counted.to_numpy().tolist() == [
        [1, "-", -1, "-"],
        [2, 1, -30, -16],
        [2, 30, -1, 13],
        [6, 2, "-", "-"],
        ["-"] * 4,
    ]


def test_cycles_of_logs_with_dates():
    logs = cohort(regular("ann", 31, style="temperature"))
    logs = logs.assign(date=pd.Timestamp("2023-12-31") + pd.to_timedelta(logs["day"], "D"))
    for options in {}, {"draws": 2}:
        whole = reproductive.cycles(logs, **options).query("user == 'ann' and not cut_end and not cut_start")
        assert whole["length"].median() == 31
        assert whole["first"].iloc[0] == pd.Timestamp("2024-02-01")
        assert ((whole["ovulation"] - whole["first"]).dt.days + 1 == whole["follicular"]).all()
    found = reproductive.forecast(logs, as_of="2024-10-06").iloc[0]
    assert found["lower"] <= found["next_period"] == pd.Timestamp("2024-11-06") <= found["upper"]


def test_no_forecast_for_users_who_have_left_or_are_excluded(caplog):
    logs, span = (
        cohort(regular("gone", days=200), regular("on the pill")),
        pd.DataFrame({"user": ["on the pill"], "start": 250, "end": None}),
    )
    found = reproductive.forecast(pd.concat([logs, regular("z")]), as_of=305, exclude=span).set_index("user")
    assert "gone" not in found.index
    assert "1 users have no row" in caplog.text
    assert found.isna().all(axis=1).tolist() == [True] + [False] * 7


def test_the_forecast_is_the_distribution_of_simulated_futures():
    model = replace(reproductive.model(), initial={"M": 1}, missingness=None)
    futures = sojourn_table(model.simulate(20_000, 130).rename(columns={"true_state": "state"}))
    endings = futures[futures["state"].isin(["M", "P"]) & (futures["first"] > 1)].drop_duplicates("user")
    periods = endings["first"][endings["state"] == "M"]
    logs = pd.DataFrame({"user": ["ann"], "day": 1, "bleeding": "heavy"})
    pmf = reproductive.forecast(logs, distribution=True, method="plain", model=model).set_index("day")["probability"]
    assert_allclose(
        pmf.cumsum()[[20, 25, 30, 35, 45, 70]], [(periods <= day).mean() for day in (20, 25, 30, 35, 45, 70)], atol=0.01
    )
    found = reproductive.forecast(logs, method="plain", model=model).iloc[0]
    assert found["next_period"] == pytest.approx(pmf @ pmf.index)
    assert pmf.loc[found["lower"] : found["upper"]].sum() == pytest.approx(0.8, abs=0.02)


def test_an_interval_is_as_near_to_its_level_as_whole_days_allow():
    assert interval(np.array([0.05, 0.15, 0.6, 0.17, 0.03]), 0.8) == (2, 3)
    assert interval(np.array([0.01, 0.98, 0.01]), 0.8) == (1, 1)


@pytest.mark.parametrize("style", ["every day", "periods only", "first days only"])
def test_forecasts_from_the_first_day_of_a_period(style):
    options = {"menses": 1, "style": "periods only"} if style == "first days only" else {"style": style}
    found = reproductive.forecast(
        cohort(*(regular(length, length, days=9 * length + 1, **options) for length in (26, 29, 34)))
    )
    assert_allclose(found["days_ahead"][:3], [26, 29, 34], atol=0.7)
    assert (found["upper"] - found["lower"])[:3].max() <= 5
    assert found["p_pregnant"].max() < 0.01


def test_ordinary_cycles_are_forecast_better_than_by_their_mean():
    errors = summarise(forecast_errors(ordinary_cycles(400, 3, "periods only"), 2, 2, [1], reproductive.forecast)).iloc[
        0
    ]
    assert errors["mse"] < errors["baseline"]
    assert 0.75 < errors["covered"] < 0.9


def test_forecasts_in_and_after_a_pregnancy():
    expecting = regular("a", days=296).assign(preg=None)
    expecting.loc[expecting["day"] > 288, ["bleeding", "preg"]] = "none", "pos"
    known = pd.DataFrame({"user": ["b", "c"], "day": DAYS, "state": ["BF", "PB1"]})
    found = reproductive.forecast(
        cohort(expecting, regular("b").assign(bleeding=None), regular("c").assign(bleeding=None)), labels=known
    )
    assert found["p_pregnant"][:3].round(2).tolist() == [1, 0, 1]
    assert found["days_ahead"][1] > 200
    assert found.loc[2, ["next_period", "lower", "upper"]].isna().all()
