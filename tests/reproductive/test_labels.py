import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from hsmm_jax import InputError, SubjectsFailedError, accuracy, reproductive, sojourn_table
from hsmm_jax.reproductive import hierarchical
from hsmm_jax.reproductive.cohorts import HABITS
from hsmm_jax.reproductive.coupled import silence
from hsmm_jax.reproductive.coupled.decoder import CoupledDecoder
from hsmm_jax.reproductive.coupled.history import History
from hsmm_jax.reproductive.coupled.rows import LAST_QUIET_DAY
from hsmm_jax.reproductive.states import PREGNANT
from tests.hsmm.models import MIXED
from tests.reproductive.logs import DAYS, cohort, regular

MODEL, METHODS = reproductive.model(), ["coupled", "hierarchical", "plain"]


@pytest.fixture(scope="module")
def simulated():
    return reproductive.simulate_cohort(160, DAYS, habits=HABITS, seed=7)


def test_coupled_labels_are_the_most_accurate_and_are_calibrated(simulated):
    coupled, by_stretch, plain = (accuracy(reproductive.label(simulated, method=own), simulated) for own in METHODS)
    assert coupled.accuracy > max(by_stretch.accuracy, plain.accuracy) + 0.05
    assert coupled.stated == pytest.approx(coupled.accuracy, abs=0.025)


@pytest.mark.parametrize("kind", ["most-correct", "viterbi", "sampled"])
def test_coupled_paths_are_possible_under_the_model(simulated, kind):
    logs = simulated[simulated["user"] <= 16]
    paths = reproductive.sample_paths(logs, 1) if kind == "sampled" else reproductive.label(logs, path=kind)
    assert np.isfinite(replace(MODEL, missingness=None).score(logs, labels=paths)["loglik"]).all()


def test_a_users_labels_depend_on_nobody_else(simulated):
    few, many = (reproductive.label(simulated[simulated["user"] <= count]) for count in (8, 20))
    assert_frame_equal(few, many[: len(few)], atol=1e-9)


def test_a_days_outcomes_add_up_to_one(x64):
    """Every level of bleeding with every result of a test, or none, after a silence of nine days."""
    outcomes = [(None, None), *itertools.product(MODEL.emissions["bleeding"].levels, ["pos", "neg", None])]
    decoder = CoupledDecoder(MODEL, MODEL.read(cohort().assign(LH=None)))
    (lanes,) = decoder.map(lambda lanes: lanes)
    lanes.parameters.timing[1:] = 0  # No other sign is logged.
    total = 0
    for bleeding, test in outcomes:
        logs = cohort().assign(LH=None)
        logs.loc[logs["day"].between(41, 49), "bleeding"] = None
        logs.loc[logs["day"] == 50, ["bleeding", "LH"]] = bleeding, test
        values = lanes.batch.pack(CoupledDecoder(MODEL, MODEL.read(logs)).history, np.nan)
        assert values[49, History._fields.index("silent_before"), 0] == 9
        total += np.exp(decoder.lanes_for(lanes.batch, values, lanes.parameters).table[49, :, 0])
    assert_allclose(total[decoder.rows.behaviours != LAST_QUIET_DAY], 1, atol=1e-3)


def test_the_chance_of_a_silence_is_that_of_staying_or_leaving():
    rate, leaving, days = 0.6, 0.01, np.arange(200.0)
    blank = np.r_[1, np.cumprod(1 - rate * silence.presence(days, rate, leaving))]
    assert_allclose(blank[:-1], 0.99 * 0.4**days + 0.01 / (1 + days / 60))
    ends = -np.diff(blank)
    assert_allclose(silence.restart(80.0, 3.0, 1, rate, leaving) * ends[83] / blank[80], ends[3])


@pytest.mark.parametrize("style", ["every day", "periods only", "temperature"])
def test_silence_alone_is_no_pregnancy(style):
    users = []
    for user, (start, offset) in enumerate(itertools.product([90, 95], [0, 7, 14, 21])):
        before, after = regular(user, style=style), regular(user, style=style, offset=offset)
        users.append(pd.concat([before[:start], after[start + 120 :]]))
    labels = reproductive.label(pd.concat(users), all_probabilities=True)
    assert labels[[f"p_{state}" for state in PREGNANT]].sum(axis=1).max() < 0.5


def test_a_positive_test_before_a_silence_is_a_pregnancy():
    logs = regular("ann").assign(preg=None)
    logs.loc[logs["day"].between(117, 120), ["bleeding", "preg"]] = "none", "pos"
    logs.loc[logs["day"] > 120, "bleeding"] = None
    labels = reproductive.label(cohort(logs)).query("user == 'ann'").set_index("day")["state"]
    assert labels[[150, 250]].tolist() == ["PB1", "PB2"]


def test_users_are_described_and_poor_fits_flagged(caplog):
    rng = np.random.default_rng(0)
    logs = cohort(
        regular("a fits", 33, style="temperature"),
        regular("b periods", 26, style="periods only"),
        regular("c short", 14),
        regular("d noise").assign(bleeding=rng.choice(["none", "heavy"], DAYS, p=[0.7, 0.3])),
        regular("e never").assign(bleeding=np.where(np.arange(DAYS) % 2, "none", "spotting")),
    )
    users = reproductive.users(logs)
    assert users["poor_fit"].tolist() == [False, False, True, True, True, False, False, False]
    assert_allclose(users["cycle_length"][:2], [33, 26], atol=0.7)
    assert_allclose(users["logging_rate"][:2], [1, 0], atol=0.02)
    assert_allclose(users["temp_noise"][0], 0.1, atol=0.03)
    reproductive.label(logs)
    assert "fits 3 of 8 users badly" in caplog.text


def test_logs_that_real_users_keep():
    expecting = regular("a expecting", 28, style="temperature").assign(preg=None)
    later = expecting["day"] > 56
    expecting.loc[later, "bleeding"], expecting.loc[58, "preg"] = "none", "pos"
    expecting.loc[later, "temp"] = 98.1 + np.random.default_rng(0).normal(0, 0.1, later.sum()).round(2)
    logs = cohort(
        expecting,
        regular("b first days", 28, menses=1),
        regular("c long", 60),
        regular("d long periods", 56, style="periods only"),
        regular("e temperature", style="temperature").assign(bleeding=None),
    )
    events = reproductive.events(logs, min_probability=0.5).groupby(["user", "event"], observed=False).size().unstack()
    assert events["pregnancy"][:5].tolist() == [1, 0, 0, 0, 0]
    assert events["period"][:5].tolist() == [2, 11, 5, 6, 11]
    forecasts = reproductive.forecast(logs)
    assert forecasts["p_pregnant"][0] > 0.99
    assert_allclose(forecasts["next_period"][1:5], [309, 303, 337, 320], atol=3)
    assert not reproductive.users(logs)["poor_fit"].any()


def test_raw_temperatures_label_as_well_as_centred_ones(simulated):
    logs = simulated[(simulated["habit"] == "attentive") & (simulated["assiduity"] > 0.5)]
    centred, celsius = (reproductive.label(own) for own in (logs, logs.assign(temp=(logs["temp"] + 65.5) / 1.8)))
    assert accuracy(celsius, logs).accuracy > accuracy(centred, logs).accuracy - 0.005


@pytest.mark.parametrize("method", METHODS)
def test_labels_and_excluded_spans(method):
    logs, span = cohort(regular("ann", style="temperature")), pd.DataFrame({"user": ["ann"], "start": 100, "end": 190})
    known = pd.DataFrame({"user": "other 0", "day": [48, 49], "state": "Ano"})
    spoilt = logs.copy()
    spoilt.loc[(logs["user"] == "ann") & logs["day"].between(100, 190), ["bleeding", "temp"]] = "heavy", 99.9
    labels, others = (reproductive.label(own, method=method, labels=known, exclude=span) for own in (logs, spoilt))
    assert_frame_equal(labels, others)
    ann = labels[labels["user"] == "ann"]
    assert ann["day"][ann["state"] == "excluded"].tolist() == list(range(100, 191))
    assert ann["probability"].isna().equals(ann["state"] == "excluded")
    assert (ann["state"][logs["bleeding"][:DAYS] == "medium"].isin(["M", "excluded"])).all()
    assert labels.merge(known[["user", "day"]])["state"].tolist() == ["Ano", "Ano"]

    with pytest.raises(SubjectsFailedError, match=r"user 'ann'.*from day 11 on") as caught:
        reproductive.label(logs, method=method, labels=pd.DataFrame({"user": "ann", "day": [10, 11], "state": "O"}))
    assert caught.value.partial["user"].nunique() == 7


def test_spans_in_dates_and_without_an_end():
    logs = regular("ann", days=9).assign(date=pd.date_range("2024-02-10", periods=9))
    spans = pd.DataFrame({"user": "ann", "start": ["01/02/2024", "17/02/2024"], "end": ["11/02/2024", None]})
    assert MODEL.read(logs, exclude=spans).excluded.tolist() == [True] * 2 + [False] * 5 + [True] * 2
    with pytest.raises(InputError, match=r"exclude: column 'end', user 'ann'.* ends before it starts"):
        MODEL.read(logs, exclude=spans.assign(end="15/01/2024"))


def test_the_hierarchical_method_changes_its_model_at_a_period():
    tracked = regular("ann", 30, style="temperature", days=900, warm=16)
    tracked["temp"] = (tracked["temp"] - 97.55).where(tracked["day"] > 450)
    runs = sojourn_table(reproductive.label(tracked, method="hierarchical"))
    assert runs[runs["state"] == "M"]["first"].tolist() == list(range(1, 900, 30))
    luteal = runs[runs["state"] == "Lut"].set_index("first")["length"]
    assert set(luteal[luteal.index < 420]) == {11}  # fixed, for want of any sign of ovulation
    assert set(luteal[luteal.index > 450]) <= {14, 15, 16}  # the warm days, but for up to two of postO
    assert set(runs.query("state == 'hE' and last < 420")["length"]) == {3}
    assert set(hierarchical.reduced_model(MODEL, "b").transitions["hE"]) == {"preO"}
    assert set(hierarchical.reduced_model(MODEL, "no_temp").transitions["hE"]) == {"preO", "lE"}


def test_a_fit_keeps_the_states_meaning(simulated):
    logs = simulated[simulated["habit"] == "attentive"]
    fit = reproductive.fit(logs)
    assert fit.converged
    assert fit.model.score(logs)["loglik"].sum() > MODEL.score(logs)["loglik"].sum()
    before, after = (accuracy(reproductive.label(logs, model=own), logs).accuracy for own in (MODEL, fit.model))
    assert after > before - 0.01
    assert fit.model.describe_sojourns().loc["Lut", "mean"] == pytest.approx(11, abs=0.7)
    assert fit.parameters["se"].isna().all()


def test_other_models_are_refused():
    with pytest.raises(InputError, match="needs the reproductive model or a fit of it, but its states differ"):
        reproductive.label(cohort(), model=MIXED)


def test_probabilities_by_level_label_as_lists_do():
    law, logs = MODEL.emissions["bleeding"], cohort()
    by_level = {state: dict(zip(law.levels, row, strict=True)) for state, row in law.probs.items()}
    model = replace(MODEL, emissions=MODEL.emissions | {"bleeding": replace(law, probs=by_level)})
    assert_frame_equal(reproductive.label(logs, model=model), reproductive.label(logs))
