"""Menstrual logs as people keep them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from hsmm_jax import InputError, load_model, reproductive, save_model

MODEL = reproductive.model()
LOGS = MODEL.simulate(3, [60, 45, 1], seed=3).drop(columns="true_state")


def test_order_blank_rows_and_repeats_change_nothing():
    inner_blank = LOGS["bleeding"].isna() & LOGS["day"].between(2, 44)
    split = pd.concat([LOGS[~inner_blank].drop(columns="temp"), LOGS[~inner_blank].drop(columns="mucus")])
    assert_frame_equal(MODEL.label(split.sample(frac=1, random_state=0)), MODEL.label(LOGS))


def test_dates_in_place_of_days():
    dates = pd.Timestamp("2024-02-10") + pd.to_timedelta(LOGS["day"], "D")
    mornings = (dates + pd.Timedelta(hours=7)).dt.tz_localize("Asia/Tokyo")
    for written in dates, dates.dt.date, dates.dt.strftime("%d/%m/%Y"), mornings:
        labels = MODEL.label(LOGS.drop(columns="day").assign(date=written))
        assert (labels["date"] == dates).all()
        assert labels["state"].equals(MODEL.label(LOGS)["state"])


def test_temperatures_are_centred_per_user_in_fahrenheit():
    temps = [97.0, 97.5, 100.0, 36.0, 36.5, 98.6, 0.25, 2.0, 2.5]
    logs = pd.DataFrame({"user": np.repeat([1, 2, 3], 3), "day": [1, 2, 3] * 3, "temp": temps})
    assert_allclose(MODEL.read(logs).columns["temp"], [-0.5, 0, 1.5, -0.9, 0, 0.9, 0.25, 2.0, 2.5], atol=1e-12)


def test_a_logged_day_without_bleeding_has_none():
    logs = pd.DataFrame({"user": 1, "day": [1, 2, 3], "bleeding": ["heavy", None, None], "LH": [None, None, "pos"]})
    assert_frame_equal(MODEL.score(logs), MODEL.score(logs.assign(bleeding=["heavy", None, "none"])))
    assert all(np.isnan(column[1]) for column in MODEL.read(logs).columns.values())


def test_a_misnamed_variable_is_pointed_out(caplog):
    MODEL.read(LOGS.rename(columns={"temp": "temperature"}))
    assert "no column for temp" in caplog.text


def test_a_saved_model_still_prepares_logs(tmp_path):
    save_model(MODEL, tmp_path / "model.json")
    assert load_model(tmp_path / "model.json") == MODEL


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"bleeding": ["light", "hevy", "none"]}, "column 'bleeding', user 'ann', day 2: 'hevy' is not a known level"),
        ({"temp": ["97.1", "97.2", "9y.5"]}, "column 'temp', user 'ann', day 3: '9y.5' is not a number"),
        ({"temp": [97.1, 67.2, 97.3]}, "day 2: 67.2 is not a body temperature"),
        ({"temp": [97.1, 0, 97.3]}, "day 2: 0 stands among readings that are not centred"),
        ({"LH": ["pos", "neg", "neg"], "day": [1, 1, 2]}, "column 'LH', user 'ann', day 1: two rows .* disagree"),
        ({"LH": "pos", "date": ["2024-01-01", "1900-01-01", "2024-01-03"]}, "date 1900-01-01: .*mistyped"),
        ({"LH": "pos", "date": ["2024-01-01", "9999-12-31", "2024-01-03"]}, "date 9999-12-31: .*mistyped"),
        ({"LH": "pos", "day": [1, 2.5, 3]}, "column 'day', user 'ann', data row 2: '2.5' is not a whole number"),
        ({"LH": "pos", "user": ["ann", None, "ann"]}, "column 'user', data row 2: the subject is missing"),
        ({"LH": "pos", "date": [240131, 240201, 240202]}, "column 'date' holds plain numbers"),
        ({"flow": "light"}, "no column for any of the model's variables"),
    ],
)
def test_bad_logs(columns, message):
    with pytest.raises(InputError, match=message):
        MODEL.label(pd.DataFrame({"user": "ann", "day": [1, 2, 3]} | columns))
