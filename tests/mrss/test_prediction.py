"""States, forecasts and treatment effects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tsa.statespace.mlemodel import MLEModel

from mrss_jax import MRSS, InputError
from mrss_jax.examples import paper_data, paper_model
from tests.mrss.test_fit import AR1, RANDOM_INTERCEPT, grid, one_state

STANDARD = {"y~s": 1, "transition[s,s]": 0, "noise[s,s]": 1, "initial_variance[s]": 1}


def test_gaussian_states_and_forecasts_match_statsmodels():
    values = np.r_[np.random.default_rng(0).normal(size=9), [np.nan] * 3]
    data = pd.DataFrame({"subject": 1, "time": range(12), "y": values})
    fit = one_state(fixed=AR1 | {"y~s": 1}).fit(data)
    peer = MLEModel(values - 1, 1, initialization="known", initial_state=[0], initial_state_cov=[[2]])
    peer["design"], peer["obs_cov"], peer["transition"], peer["selection"], peer["state_cov"] = [
        [[own]] for own in (1, 0.5, 0.8, 1, 1)
    ]
    truth = peer.ssm.smooth()
    assert_allclose(fit.states(data)["s"], truth.smoothed_state[0])
    assert_allclose(
        fit.states(data, filtered=True)[["s", "s_sd"]].T,
        [truth.filtered_state[0], np.sqrt(truth.filtered_state_cov[0, 0])],
    )
    mean, variance = 1 + truth.predicted_state[0, :-1], truth.predicted_state_cov[0, 0, :-1] + 0.5
    expected = np.transpose([mean, *stats.norm.interval(0.9, mean, np.sqrt(variance))])
    assert_allclose(fit.forecast(data, one_step=True, level=0.9)[["mean", "lower", "upper"]], expected)
    assert_allclose(fit.forecast(data, level=0.9)[["mean", "lower", "upper"]][9:], expected[9:])


def test_predicting_a_count_for_a_new_subject():
    fit = one_state("poisson", "0 + s", STANDARD).fit(
        pd.DataFrame({"subject": [1], "time": 0, "y": 3}), likelihood="laplace"
    )
    new = pd.DataFrame({"subject": [2], "time": 0, "y": np.nan})
    assert fit.forecast(new)["mean"][0] == pytest.approx(1.648721, abs=1e-6)
    # P(0) is 0.381756, so it is the 35% point and not the 41% point.
    assert [fit.forecast(new, level=level)["lower"][0] for level in (0.3, 0.18)] == [0, 1]


def test_an_ordinal_forecast_is_in_its_levels_numbers():
    outcome = {"family": "ordinal", "formula": "x + s", "levels": [1, 2, 5]}
    fixed = STANDARD | {"y~Intercept": 0.5, "y~x": 1, "width[y,2]": 2}
    data = pd.DataFrame({"subject": [1, 2], "time": 0, "y": [5, np.nan], "x": [0, np.nan]})
    found = (
        MRSS(states=["s"], outcomes={"y": outcome}, fixed=fixed)
        .fit(data, likelihood="laplace")
        .forecast(data, one_step=True)
    )
    mean = stats.norm(0.5).expect(lambda signal: 1 + special.expit(signal) + 3 * special.expit(signal - 2))
    assert_allclose(found[["observed", "mean", "lower", "upper"]], [[5, mean, 1, 5], [np.nan] * 4])


def test_later_values_do_not_leak_into_one_step_forecasts():
    data = paper_data()
    fit = paper_model().fit(data, likelihood="laplace")
    whole, cut = (
        fit.forecast(own, one_step=True).query("t <= 20")
        for own in (data, data.assign(y2=data["y2"].where(data["t"] < 20, 0)))
    )
    assert_allclose(whole["signal"], cut["signal"], atol=1e-7)
    assert 0.93 < whole.query("outcome == 'y2'").eval("lower <= observed <= upper").mean() < 0.99

    personal = fit.effects(data, scale="signal", draws=400).query("outcome == 'y3' and t > 1")
    truth = -data["true_treatment"][data["t"] > 1].to_numpy()
    assert 0.92 < ((personal["lower"] < truth) & (truth < personal["upper"])).mean() < 0.98


def test_without_states_effects_are_a_regressions_marginal_effects():
    rng, data = np.random.default_rng(0), grid()
    data["a"] = rng.binomial(1, 0.5, len(data))
    data["y"] = rng.binomial(1, special.expit(data["a"] - data["x"]))
    fit = one_state("bernoulli", "a + x + s", RANDOM_INTERCEPT | {"initial_variance[s]": 0}).fit(
        data, likelihood="laplace"
    )
    truth = smf.logit("y ~ a + x", data).fit(disp=False).get_margeff(dummy=True)
    overall, by_arm = fit.effects(data, "a", by=[]).iloc[0], fit.effects(data, "a", by="arm")
    assert overall["effect"] == pytest.approx(truth.margeff[0], rel=0.02)
    assert overall["sd"] == pytest.approx(truth.margeff_se[0], rel=0.1)
    assert np.average(by_arm["effect"], weights=by_arm["rows"]) == pytest.approx(overall["effect"])
    with pytest.raises(InputError, match="name the treatment"):
        fit.effects(data)
    with pytest.raises(InputError, match=r"column 'x', subject '0', time 0: .* is not a known level"):
        fit.effects(data, "x")
