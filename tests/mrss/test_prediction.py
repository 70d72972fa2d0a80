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


def test_a_new_subjects_count_has_the_lognormal_mixtures_moments_and_draws():
    seen, new = pd.DataFrame({"subject": [1], "time": 0, "y": 3}), pd.DataFrame({"subject": [2], "time": 0})
    fit = one_state("poisson", "0 + s", STANDARD).fit(seen, likelihood="laplace")
    assert_allclose(
        fit.forecast(seen, new)[["mean", "sd", "signal_upper"]], [[1.648721, 6.319496**0.5, 1.959964]], atol=1e-6
    )
    counts = fit.forecast_draws(seen, pd.DataFrame({"subject": [2] * 4, "time": range(4)}), draws=2000)["y"]
    assert abs((counts == 0).mean() - 0.381756) < 4 * 0.5 / np.sqrt(8000)

    def moment(power):
        return stats.norm.expect(lambda state: state**power * stats.poisson.pmf(3, np.exp(state)), lb=-9, ub=9)

    mean = moment(1) / moment(0)  # The mode is 0.1 higher.
    assert_allclose(fit.states(seen)[["s", "s_sd"]], [[mean, np.sqrt(moment(2) / moment(0) - mean**2)]], atol=1e-3)


def test_draws_ahead_are_whole_paths():
    data = pd.DataFrame({"subject": 1, "time": range(9), "y": np.random.default_rng(0).normal(size=9)})
    fit = one_state(fixed=AR1 | {"y~s": 1}).fit(data)
    last, forecast = fit.states(data).iloc[-1], fit.forecast(data, ahead=3)
    steps = np.arange(1, 4)
    variance = 0.64**steps * last["s_sd"] ** 2 + (1 - 0.64**steps) / 0.36
    assert forecast["time"].tolist() == [9, 10, 11]
    assert_allclose(forecast[["mean", "sd"]].T, [1 + 0.8**steps * last["s"], np.sqrt(variance + 0.5)])
    draws = fit.forecast_draws(data, 3, draws=4000).pivot(index="draw", columns="time", values="y")
    covariance = 0.8 ** abs(steps - steps[:, None]) * np.minimum(variance, variance[:, None]) + 0.5 * np.eye(3)
    assert_allclose(draws.mean(), forecast["mean"], atol=0.11)
    assert_allclose(draws.cov(), covariance, atol=0.25)


def test_a_gate_that_is_an_outcome_is_averaged_over_or_conditioned_on():
    outcomes = {
        "took": {"family": "bernoulli", "formula": "0 + s"},
        "y": {"family": "gaussian", "formula": "0 + took + s"},
    }
    fit = MRSS(states=["s"], outcomes=outcomes, fixed=STANDARD | {"took~s": 2, "y~took": 3, "variance[y]": 1}).fit(
        data := pd.DataFrame({"subject": [1], "time": 0, "took": 1, "y": 5.0}), likelihood="laplace"
    )
    tilt = 2 * stats.norm.expect(lambda state: state * special.expit(2 * state))  # the state's mean, given took = 1
    assert_allclose(fit.forecast(data, one_step=True)["mean"], [0.5, 3 + tilt], atol=1e-3)
    ahead = fit.forecast(data, ahead=1).iloc[1]
    assert_allclose(ahead[["mean", "sd"]].tolist(), [1.5, np.sqrt(2.25 + 2 + 3 * tilt)], atol=0.15)


def test_future_effects_fade_as_the_state_does_and_need_their_covariates():
    outcomes = {"y": {"family": "gaussian", "formula": "x + a + a:s"}}
    fit = MRSS(states=["s"], outcomes=outcomes, fixed=AR1 | {"y~a:s": 1, "y~a": 2, "y~x": 0}).fit(
        data := pd.DataFrame({"subject": 1, "time": range(4), "a": [0, 1, 0, 1], "x": 7, "y": [1, 5, 1, 6.0]})
    )
    effects = fit.effects(data, ahead=3, draws=2000)
    assert effects["time"].tolist() == [4, 5, 6]
    assert_allclose(effects["effect"], 2 + fit.states(data)["s"].iloc[-1] * 0.8 ** np.arange(1, 4), atol=0.15)
    with pytest.raises(InputError, match="column 'a', subject '1', time 4: its future value is not known"):
        fit.forecast(data, ahead=3)
    with pytest.raises(InputError, match="column 'a'"):  # It is constant here only by chance.
        fit.forecast(data.assign(a=0), ahead=3)
