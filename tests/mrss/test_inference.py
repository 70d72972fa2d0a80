"""Robust errors, intervals, tests and the choice of states."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats

from mrss_jax import MRSS, InputError, compare
from tests.mrss.test_fit import AR1, grid, one_state
from tests.mrss.test_structure import THREE, THREE_VALUES, gaussian

REGRESSION = MRSS(outcomes=gaussian(y="x"))


def test_robust_errors_are_statsmodels_clustered_ones():
    data = one_state("poisson", "x + s").simulate(
        grid(), {name: own for name, own in AR1.items() if "[y]" not in name} | {"y~x": 0.5}
    )
    fit = MRSS(outcomes={"y": {"family": "poisson", "formula": "x"}}).fit(data, likelihood="laplace")
    clusters = {"groups": data["subject"], "use_correction": False}
    truth = smf.glm("y ~ x", data, family=sm.families.Poisson()).fit(cov_type="cluster", cov_kwds=clusters)
    robust = fit.intervals(data, "robust")
    assert_allclose(fit.parameters["robust_se"], truth.bse * np.sqrt(40 / 39), rtol=2e-3)
    assert_allclose(robust["upper"] - robust["estimate"], stats.t.ppf(0.975, 39) * fit.parameters["robust_se"])
    assert (robust["se"] > 3 * fit.intervals(data, "wald")["se"]).all()


@pytest.fixture(scope="module")
def small():
    data = REGRESSION.simulate(grid(4, 4), {"y~Intercept": 1, "y~x": 2, "variance[y]": 3})
    return data, REGRESSION.fit(data), smf.ols("y ~ x", data).fit()


def test_a_regressions_profile_intervals_and_test_have_closed_forms(small):
    (data, fit, peer), cut = small, stats.chi2.ppf(0.9, 1)
    found, reach = fit.intervals(data, level=0.9)[["lower", "upper"]], peer.bse * np.sqrt(14 * np.expm1(cut / 16))
    ratios = [optimize.brentq(lambda own: 16 * (own - 1 - np.log(own)) - cut, *ends) for ends in ((1, 9), (0.1, 1))]
    assert_allclose(
        found, [*np.c_[peer.params - reach, peer.params + reach], peer.ssr / 16 / np.array(ratios)], atol=0.01
    )
    test = fit.test(data, {"y~x": 0})
    assert_allclose(
        test[["statistic", "p_value", "df"]].tolist(), peer.compare_lr_test(smf.ols("y ~ 1", data).fit()), rtol=1e-3
    )
    assert fit.intervals(data[::-1], "wald").equals(fit.intervals(data, "wald"))
    for other in data[1:], data.assign(x=10 * data["x"]):
        with pytest.raises(InputError, match="the data that the model was fitted to"):
            fit.intervals(other)


def test_a_regressions_bootstrap_has_its_known_sampling_law(small):
    data, fit, peer = small
    found = fit.intervals(data, "bootstrap", replicates=400, level=0.8)
    assert_allclose(found["se"], [*peer.bse * np.sqrt(14 / 16), peer.ssr / 256 * np.sqrt(28)], rtol=0.13)
    assert_allclose(
        found.loc["variance[y]", ["lower", "upper"]], peer.ssr / 256 * stats.chi2.ppf([0.1, 0.9], 14), rtol=0.15
    )
    assert (found["converged"] == 400).all()


def test_a_variance_is_tested_by_the_bootstrap_and_its_profile_reaches_zero():
    """In a balanced design the likelihood ratio is a function of the F statistic, whose law is known."""
    model = MRSS(random_effects=["u"], outcomes=gaussian(y="u"))
    data = grid(8, 8).assign(y=np.random.default_rng(5).normal(size=64))
    exact = stats.f_oneway(*data["y"].to_numpy().reshape(8, 8)).pvalue
    fit, null = model.fit(data), model.with_states(u=0).fit(data)
    test = fit.test(data, {"initial_variance[u]": 0}, replicates=300)
    assert test["test"] == "bootstrap of 300"
    assert (
        abs(test["p_value"] - exact)
        < 3 * np.sqrt(exact * (1 - exact) / 300)
        < stats.chi2.sf(test["statistic"], 1) - exact
    )
    assert compare([null, fit]).iloc[1][["statistic", "test"]].tolist() == [
        pytest.approx(test["statistic"], abs=1e-3),
        "none: it needs a bootstrap, from the data",
    ]
    assert fit.intervals(data, parameters="initial_variance[u]")["lower"].item() == 0


def test_the_number_of_states_is_chosen_in_one_call():
    data = THREE.simulate(grid(), THREE_VALUES)
    table = THREE.compare_states(data, {"s": [0, 1, 2]}).set_index("model")
    assert table["n_parameters"].tolist() == [6, 11, 16]
    assert table["bic"].idxmin() == "s=1"
    assert table["against"].tolist()[1:] == ["s=0", "s=1"]


def test_more_and_fewer_states_keep_the_rest_of_the_model():
    model = MRSS(
        states=["h", "b"],
        outcomes=gaussian(y="0 + log(`my x`) + `took it`:b + h"),
        drift=True,
        fixed={"y~h": 1, "noise[b,b]": 1},
    )
    assert (
        model.with_states(h=2, b=0).settings()
        == replace(
            model,
            states=["h", "h_2"],
            outcomes=gaussian(y="0 + log(`my x`) + h + h_2"),
            fixed={"y~h": 1, "drift[h_2]": 0, "initial_mean[h_2]": 0},
        ).settings()
    )
    assert model.with_states(b=2).outcomes["y"]["formula"] == "0 + log(`my x`) + `took it`:b + `took it`:b_2 + h"


def test_only_like_fits_are_compared_and_only_nested_ones_tested(small):
    data, fit, _ = small
    with pytest.raises(InputError, match="not fitted to the same values"):
        compare([fit, REGRESSION.fit(data.assign(y=np.log(data["y"] + 9)))])
    other = replace(REGRESSION, outcomes=gaussian(y="I(x^2) + log(x)")).fit(data)
    assert compare([fit, other])["against"].isna().all()
    shifted = replace(REGRESSION, outcomes=gaussian(y="x + log(x) + time"), fixed={"y~time": 1}).fit(data)
    assert compare([fit, shifted])["against"].isna().all()
    with pytest.raises(InputError, match="a list of fits"):
        compare(fit, other)


def test_a_bootstrap_has_the_columns_that_only_the_larger_model_uses(small):
    data, fit, peer = small
    found = compare(
        [replace(REGRESSION, outcomes=gaussian(y="1")).fit(data), fit], data, bootstrap=True, replicates=100
    )
    assert found["p_value"][1] == pytest.approx(peer.f_pvalue, abs=0.01 + 3 * np.sqrt(peer.f_pvalue / 100))


def test_a_stationary_start_lies_within_an_estimated_one_but_not_a_known_one():
    data = one_state().simulate(grid(), AR1)
    null, known = replace(one_state(), initial="stationary").fit(data), {"y~s": 1, "initial_variance[s]": 0}
    assert compare([null, one_state().fit(data)])["test"][1] == "chi-square"
    assert compare([null, one_state(formula="time + s", fixed=known).fit(data)])["against"].isna().all()
