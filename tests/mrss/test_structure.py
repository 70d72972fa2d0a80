"""Correlated errors, random effects, groups, pinned scales, and the measurement process."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import linalg, special, stats

from mrss_jax import MRSS, InputError, compare, load_fit
from tests.mrss.test_fit import AR1, grid, one_state
from tests.mrss.test_prediction import STANDARD


def gaussian(**formulas):
    return {name: {"family": "gaussian", "formula": formula} for name, formula in formulas.items()}


def test_the_case_of_a_missing_outcome_with_correlated_noise():
    model = MRSS(states=["s"], outcomes=gaussian(z="s", y="0 + s"), errors="full")
    values = STANDARD | {"z~Intercept": 5, "z~s": 1, "variance[y]": 1, "variance[z]": 1, "covariance[y,z]": 0.6}
    data = pd.DataFrame({"subject": [1], "time": 0, "y": 1.0, "z": np.nan})
    assert model.log_likelihood(data, values, likelihood="laplace")["loglik"][0] == pytest.approx(-1.515512, abs=1e-6)


def test_correlated_errors_match_the_joint_normal_law_and_are_recovered():
    model = MRSS(states=["s"], outcomes=gaussian(u="s", v="s", w="s"), errors="full", initial="stationary")
    loadings, errors = np.array([1, -0.5, 2]), np.array([[1, 0.5, -0.4], [0.5, 2, 0.3], [-0.4, 0.3, 0.5]])
    truth = {
        f"{name}~{term}": value
        for name, own in zip("uvw", loadings, strict=True)
        for term, value in (("Intercept", 1), ("s", own))
    }
    truth |= {f"variance[{name}]": own for name, own in zip("uvw", errors.diagonal(), strict=True)}
    truth |= {
        "covariance[u,v]": 0.5,
        "covariance[u,w]": -0.4,
        "covariance[v,w]": 0.3,
        "transition[s,s]": 0.8,
        "noise[s,s]": 0.36,
    }
    data = model.simulate(grid(128).assign(time=lambda own: own["time"] // 2), truth)  # two rows at each time
    data[[*"uvw"]] = data[[*"uvw"]].mask(np.random.default_rng(0).random((len(data), 3)) < 0.25)

    values, times = data[[*"uvw"]][:16].to_numpy().ravel(), np.arange(16) // 2
    joint = np.kron(0.8 ** abs(times - times[:, None]), np.outer(loadings, loadings)) + linalg.block_diag(
        *[errors] * 16
    )
    seen = ~np.isnan(values)
    expected = stats.multivariate_normal(np.ones(seen.sum()), joint[np.ix_(seen, seen)]).logpdf(values[seen])
    assert model.log_likelihood(data, truth, likelihood="laplace")["loglik"][0] == pytest.approx(expected, abs=1e-9)
    free = model.fit(data).parameters.query("not fixed")
    assert (abs(free["estimate"] - pd.Series(truth)[free.index]) < 3.5 * free["se"]).all()
    with pytest.raises(InputError, match=r"covariance\[v,w\] are too large"):
        model.simulate(data, truth | {"covariance[u,v]": 2})


def test_correlated_random_effects_are_statsmodels_mixed_model():
    model = MRSS(random_effects=["u", "b"], outcomes=gaussian(y="x + u + x:b"))
    spread = {"initial_variance[u]": 2, "initial_variance[b]": 1, "initial_covariance[u,b]": -0.7}
    data = model.simulate(grid(), spread | {"y~Intercept": 1, "y~x": -2, "y~u": 1, "y~x:b": 1, "variance[y]": 0.5})
    fit, truth = (
        model.fit(data),
        smf.mixedlm("y ~ x", data, groups="subject", re_formula="x").fit(reml=False, gtol=1e-9),
    )
    assert fit.loglik == pytest.approx(truth.llf, abs=1e-5)
    assert_allclose(
        fit.parameters.loc[list(spread), "estimate"], truth.cov_re.to_numpy()[[0, 1, 0], [0, 1, 1]], rtol=3e-3
    )
    assert_allclose(fit.parameters["se"][:2], truth.bse_fe, rtol=2e-3)

    # Where each subject's own slope is exactly their intercept, the peak is at a correlation of 1.
    noise = smf.ols("y ~ C(subject) * x", data).fit().resid
    singular = model.fit(data.assign(y=noise + data["true_u"] * (1 + data["x"])))
    assert singular.converged, singular.message
    assert singular.parameters.query("not fixed")["se"].isna().tolist() == [False] * 3 + [True] * 3


def test_a_model_without_states_is_a_regression():
    data = grid().assign(y=np.random.default_rng(0).poisson(2, 640))
    fit = MRSS(outcomes={"y": {"family": "poisson", "formula": "x"}}).fit(data, likelihood="laplace")
    truth = smf.glm("y ~ x", data, family=sm.families.Poisson()).fit()
    assert (fit.loglik, fit.bic) == pytest.approx((truth.llf, truth.bic_llf), abs=1e-4)


def test_groups_that_share_nothing_are_separate_fits(tmp_path):
    model = replace(one_state(), group="arm", separate=["coefficients", "variance", "dynamics"])
    design = grid(80).assign(arm=lambda own: np.where(own["subject"] % 2, "ill", "well"))
    data = model.simulate(design, AR1 | {"transition[s,s]@ill": 0.2, "y~Intercept @ ill": 4})
    fit, apart = model.fit(data), {name: one_state().fit(own) for name, own in data.groupby("arm")}
    assert fit.loglik == pytest.approx(sum(own.loglik for own in apart.values()), abs=1e-4)
    for name, own in apart.items():
        free = own.parameters.dropna()[["estimate", "se"]]  # A variance on its boundary has no scale to be judged on.
        assert_allclose(fit.parameters.loc[free.index + f"@{name}", free.columns], free, rtol=0.01)
    fit.save(tmp_path / "fit.json")
    ill = data.query("arm == 'ill'")
    assert_allclose(
        load_fit(tmp_path / "fit.json").forecast(ill, 2)["mean"], apart["ill"].forecast(ill, 2)["mean"], atol=2e-3
    )

    row = compare([one_state().fit(data), replace(model, separate=["y~Intercept", "transition"]).fit(data), fit]).iloc[
        1:
    ]
    assert (row["df"].tolist(), row["test"].tolist()) == ([2, 3], ["chi-square"] * 2)
    assert row["p_value"][1] < 1e-9 < 0.01 < row["p_value"][2]
    with pytest.raises(InputError, match="column 'arm', subject '0', time 1: a subject must stay in one group"):
        model.fit(data.assign(arm=np.resize(["well", "ill"], len(data))))


THREE = MRSS(states=["s"], outcomes=gaussian(u="s", v="s", w="s"))
THREE_VALUES = {f"{name}~Intercept": 0 for name in "uvw"} | {f"variance[{name}]": 1 for name in "uvw"}
THREE_VALUES |= {"u~s": -1, "v~s": 2, "w~s": 1, "transition[s,s]": 0.7, "noise[s,s]": 1, "initial_variance[s]": 2}


def test_an_open_scale_and_sign_are_pinned_and_reported():
    data = THREE.simulate(grid(), THREE_VALUES)
    by_loading, by_noise = (
        THREE.fit(data),
        replace(THREE, fixed={"noise[s,s]": 1}).fit(data, start={"u~s": -1, "v~s": 2, "w~s": 1}),
    )
    assert (by_loading.converged, by_loading.pinned, by_loading.n_parameters) == (True, ["u~s"], 11)
    assert "u~s is held at 1, to set the scale and sign of s" in by_loading.summary()
    assert "u~s is taken as positive" in by_noise.summary()
    assert by_noise.loglik == pytest.approx(by_loading.loglik, abs=1e-4)
    assert_allclose(by_noise.parameters.loc[["u~s", "v~s"], "estimate"], [1, -2], atol=0.25)


def test_an_outcome_that_hardly_loads_is_not_the_anchor():
    fit = THREE.fit(THREE.simulate(grid(), THREE_VALUES | {"u~s": 0}))
    assert (fit.converged, fit.pinned) == (True, ["v~s"])


@pytest.mark.parametrize(
    ("noise", "pinned"), [("diagonal", ["u~s", "v~s_2", "u~s_2"]), ("full", ["u~s", "v~s_2", "u~s_2", "v~s"])]
)
def test_the_rotation_of_like_states_is_pinned(noise, pinned):
    model = replace(THREE, initial="stationary").with_states(s=2)
    second = {"u~s_2": 1, "v~s_2": 1, "w~s_2": -2, "transition[s_2,s_2]": 0.4, "noise[s_2,s_2]": 1}
    data = model.simulate(
        grid(128), {name: own for name, own in THREE_VALUES.items() if "initial" not in name} | second
    )
    fit = replace(model, transition="full", noise=noise).fit(data)
    assert (fit.converged, fit.pinned, fit.n_parameters) == (True, pinned, 15)
    assert 0 < fit.loglik - model.fit(data).loglik < 6  # The true, diagonal model lies within it.


MEASURED = MRSS(
    states=["s"], outcomes=gaussian(y="s") | {"seen": {"family": "bernoulli", "formula": "x + s", "measures": "y"}}
)


def test_the_measurement_process_is_read_from_gaps_and_empty_cells():
    values = AR1 | {"y~s": 1, "seen~Intercept": 0.5, "seen~x": 1, "seen~s": -1}
    sparse = pd.DataFrame(
        {"subject": [1, 1, 1, 1, 2], "time": [0, 3, 3, 4, 9], "x": [2, 2, 2, 2, 5], "y": [1, None, 2, None, 3]}
    )
    whole = pd.DataFrame(
        {"subject": [1] * 5 + [2], "time": [0, 1, 2, 3, 4, 9], "x": [2] * 5 + [5], "seen": [1, 0, 0, 1, 0, 1]}
    )
    whole["y"] = [1, None, None, 2, None, 3]
    assert_frame_equal(*(MEASURED.log_likelihood(own, values, likelihood="laplace") for own in (sparse, whole)))
    fit = replace(MEASURED, fixed=values).fit(sparse, likelihood="laplace")
    assert_frame_equal(fit.forecast(sparse, 2), fit.forecast(whole, 2))  # A future row is not a missed one.
    with pytest.raises(InputError, match="column 'x', subject '1', time 1: the value is missing"):
        MEASURED.fit(sparse.assign(x=range(5)))
    with pytest.raises(InputError, match="past the limit"):
        MEASURED.fit(sparse.assign(time=sparse["time"] * 10**8))

    data = MEASURED.simulate(grid(400).assign(x=0), values)
    assert data["y"].notna().equals(data["seen"] == 1)
    assert abs((data["seen"] - special.expit(0.5 - data["true_s"])).mean()) < 0.02


def test_replicates_keep_each_measured_outcomes_share_of_values():
    outcomes = gaussian(y="z + s", w="s") | {"seen": {"family": "bernoulli", "formula": "1", "measures": ["y", "w"]}}
    fixed = AR1 | {
        "y~s": 1,
        "y~z": 1,
        "w~Intercept": 0,
        "w~s": 1,
        "variance[w]": 1,
        "seen~Intercept": special.logit(0.7),
    }
    data = grid().assign(y=1.0, w=np.resize([1, np.nan], 640), z=grid()["x"]).sample(frac=0.7, random_state=0)
    new = MRSS(states=["s"], outcomes=outcomes, fixed=fixed).fit(data, likelihood="laplace").simulate(data)
    assert new["y"].notna().equals(new["seen"] == 1)
    assert new["w"].count() / new["y"].count() == pytest.approx(0.5, abs=0.06)


def test_groups_that_share_no_scale_are_each_pinned():
    model = replace(THREE, group="arm", separate=["loadings", "dynamics"])
    data = model.simulate(grid().assign(arm=lambda own: own["subject"] % 2), THREE_VALUES)
    fit = model.fit(data)
    assert (fit.converged, fit.pinned) == (True, ["u~s@0", "u~s@1"])
    assert replace(model, separate=["loadings"]).fit(data).pinned == ["u~s@0"]
    assert model.with_states(s=0).group is None
    assert replace(model, separate=["noise[s,s]", "u~s"]).with_states(s=2).separate[2:] == ["noise[s_2,s_2]", "u~s_2"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"initial": {"z": "diffuse"}}, "unknown state in initial: 'z'"),
        ({"initial": "known"}, "unknown initial 'known'"),
        ({"group": "arm"}, "give both"),
        ({"group": "subject", "separate": ["noize"]}, "separate lists 'noize'"),
        ({"step": "fortnight"}, "step must be"),
        (
            {"outcomes": gaussian(y="s") | {"z": {"family": "poisson", "formula": "s", "measures": "y"}}},
            "must be bernoulli",
        ),
    ],
)
def test_invalid_settings(settings, message):
    with pytest.raises(InputError, match=message):
        replace(one_state(), **settings).fit(grid().assign(y=1.0))
