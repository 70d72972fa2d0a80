from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize, special, stats

from mrss_jax import MRSS, InputError, NumericalError, load_fit
from mrss_jax.examples import PAPER_PARAMETERS, paper_data, paper_model
from tests.mrss.dense import grid_likelihood

AR1 = {"y~Intercept": 1, "variance[y]": 0.5, "transition[s,s]": 0.8, "noise[s,s]": 1, "initial_variance[s]": 2}
RANDOM_INTERCEPT = {"y~s": 1, "transition[s,s]": 1, "noise[s,s]": 0}


def one_state(family="gaussian", formula="s", fixed=None):
    return MRSS(states=["s"], outcomes={"y": {"family": family, "formula": formula}}, fixed=fixed or {"y~s": 1})


def grid(subjects=40, times=16):
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product([range(subjects), range(times)], names=["subject", "time"]).to_frame(index=False)
    return table.assign(x=rng.uniform(0.5, 2, len(table)), arm=rng.choice(["a", "b", "c"], len(table)))


@pytest.fixture(scope="module")
def paper_fit():
    return paper_model().fit(paper_data(), likelihood="laplace")


@pytest.mark.parametrize(("family", "peer"), [("bernoulli", sm.families.Binomial), ("poisson", sm.families.Poisson)])
@pytest.mark.parametrize("formula", ["arm * log(x)", "0 + arm + I(x**2)"])
def test_without_states_it_is_a_glm(family, peer, formula):
    data = grid()
    data["y"] = np.random.default_rng(1).binomial(1 if family == "bernoulli" else 9, 0.3 * data["x"])
    fit = one_state(family, f"{formula} + s", RANDOM_INTERCEPT | {"initial_variance[s]": 0}).fit(
        data, likelihood="laplace"
    )
    truth = smf.glm("y ~ " + formula.replace("log", "np.log"), data, family=peer()).fit()
    ours = fit.parameters.query("not fixed")
    assert fit.converged
    assert (fit.loglik, fit.aic) == pytest.approx((truth.llf, truth.aic), abs=1e-4)
    assert_allclose((ours["estimate"].to_numpy() - truth.params) / truth.bse, 0, atol=0.005)
    assert_allclose(ours["se"], truth.bse, rtol=2e-3)
    assert_allclose(ours[["lower", "upper"]], truth.conf_int(), atol=0.005)


def test_a_constant_state_is_a_mixed_model():
    model = one_state(formula="x + s", fixed=RANDOM_INTERCEPT)
    data = model.simulate(grid(), {"y~Intercept": 1, "y~x": -2, "variance[y]": 0.5, "initial_variance[s]": 2})
    data = data.sample(frac=0.7, random_state=0)
    fit, truth = model.fit(data), smf.mixedlm("y ~ x", data, groups="subject").fit(reml=False, gtol=1e-9)
    assert fit.likelihood == "exact"
    assert fit.loglik == pytest.approx(truth.llf, abs=1e-5)
    ours = fit.parameters.query("not fixed")
    assert_allclose(ours["estimate"], [*truth.fe_params, truth.scale, truth.cov_re.iloc[0, 0]], rtol=2e-3)
    assert_allclose(ours["se"][:2], truth.bse_fe, rtol=2e-3)
    effects = fit.states(data).groupby("subject").first()
    assert_allclose(effects["s"], [truth.random_effects[subject].item() for subject in effects.index], atol=2e-3)
    assert_allclose(
        effects["s_sd"] ** 2, [truth.random_effects_cov[subject].iloc[0, 0] for subject in effects.index], rtol=2e-3
    )


def test_full_matrices_without_observation_noise_are_a_var():
    fixed = {"u~a": 1, "v~b": 1, "variance[u]": 0, "variance[v]": 0, "initial_variance[a]": 1, "initial_variance[b]": 1}
    outcomes = {name: {"family": "gaussian", "formula": f"0 + {state}"} for name, state in ("ua", "vb")}
    fixed |= {"initial_mean[a]": 0, "initial_mean[b]": 0}
    model = MRSS(states=["a", "b"], outcomes=outcomes, transition="full", noise="full", drift=True, fixed=fixed)
    names = [f"transition[{to},{source}]" for to in "ab" for source in "ab"]
    names += ["drift[a]", "drift[b]", "noise[a,a]", "noise[a,b]", "noise[b,b]"]
    data = model.simulate(grid(1, 400), dict(zip(names, [0.5, 0.3, -0.2, 0.7, 1, -1, 1, 0.4, 0.5], strict=True)))
    fit, truth = model.fit(data), sm.tsa.VAR(data[["u", "v"]].to_numpy()).fit(1)
    expected = [*truth.coefs.ravel(), *truth.intercept, *truth.sigma_u_mle[np.triu_indices(2)]]
    assert_allclose(fit.parameters.loc[names, "estimate"], expected, atol=1e-3)
    assert replace(model, fixed=fixed | {"noise[b,a]": 2}).fit(data).converged


def test_the_sampled_fit_finds_the_exact_optimum_that_laplace_misses():
    model = one_state("bernoulli", fixed=RANDOM_INTERCEPT)
    data = model.simulate(grid(128, 3), {"y~Intercept": -0.5, "initial_variance[s]": 3})
    ones, (nodes, weights) = data.groupby("subject")["y"].sum().to_numpy(), special.roots_hermitenorm(80)

    def deviance(point):
        chance = special.expit(point[0] + np.sqrt(point[1]) * nodes)[:, None]
        return -np.log(weights / weights.sum() @ (chance**ones * (1 - chance) ** (3 - ones))).sum()

    truth = optimize.minimize(deviance, [0, 2], method="Nelder-Mead")
    sampled, laplace = model.fit(data), model.fit(data, likelihood="laplace")
    errors = [
        abs(free["estimate"] - truth.x) / free["se"] for fit in (sampled, laplace) for free in [fit.parameters.dropna()]
    ]
    assert sampled.converged
    assert errors[0].max() < 0.1 < 0.5 < errors[1].max()
    assert abs(sampled.loglik + truth.fun) < 4 * sampled.monte_carlo_error < abs(laplace.loglik + truth.fun)
    assert sampled.monte_carlo_share < 0.05


def test_the_papers_parameters_are_recovered(paper_fit):
    found = paper_fit.parameters.loc[list(PAPER_PARAMETERS)]
    assert paper_fit.converged
    assert (abs(found["estimate"] - pd.Series(PAPER_PARAMETERS)) < 3.5 * found["se"]).all()
    assert paper_fit.n_parameters == 20
    assert paper_model() == MRSS.from_toml(Path(__file__).parents[2] / "experiments/mrss/model.toml")


def test_a_fixed_parameter_keeps_every_bit():
    model = paper_model()
    fit = replace(model, fixed={**model.fixed, "y2~treatment:a": 0.1 + 0.2, "noise[health, health]": 1 / 3}).fit(
        paper_data(), likelihood="laplace"
    )
    assert fit.parameters.loc[["y2~a:treatment", "noise[health,health]"], "estimate"].tolist() == [0.1 + 0.2, 1 / 3]
    assert fit.aic == 2 * 18 - 2 * fit.loglik


def test_with_everything_fixed_the_likelihood_is_evaluated():
    fixed = RANDOM_INTERCEPT | {"initial_variance[s]": 1, "variance[y]": 1}
    data = pd.DataFrame({"subject": "a", "time": [4, 4], "y": 1.0})
    fit = one_state(formula="0 + s", fixed=fixed).fit(data)
    assert (fit.converged, fit.n_parameters) == (True, 0)
    assert fit.loglik == pytest.approx(-np.log(2 * np.pi) - np.log(3) / 2 - 1 / 3)
    assert_allclose(fit.states(data)[["s", "s_sd"]], [[2 / 3, 3**-0.5]] * 2)


def test_absent_rows_are_empty_cells_and_draws_follow_the_subject():
    data, model = paper_data(), paper_model()
    gone = data.index[data["t"].isin([3, 4, 5, 20])]
    emptied = data.astype(float)
    emptied.loc[gone, ["y1", "y2", "y3", "a", "x1"]] = np.nan
    laplace = [
        model.log_likelihood(table, PAPER_PARAMETERS, likelihood="laplace") for table in (data.drop(gone), emptied)
    ]
    assert_allclose(laplace[0]["loglik"], laplace[1]["loglik"], atol=1e-8, rtol=0)

    short = data[(data["subject"] != 7) | (data["t"] <= 5)]
    together, alone = (model.log_likelihood(table, PAPER_PARAMETERS) for table in (short, short[short["subject"] == 7]))
    assert_allclose(together.iloc[6], alone.iloc[0], rtol=1e-8)


def test_gaps_of_any_length_have_the_ar1_correlation():
    times = np.cumsum([0, 1, 1, 10**3, 1, 10**9, 0, 1, 1, 1])
    data = pd.DataFrame({"subject": 1, "time": times, "y": np.random.default_rng(0).normal(size=10)})
    values = AR1 | {"transition[s,s]": 0.999, "noise[s,s]": 2 * (1 - 0.999**2)}
    law = stats.multivariate_normal(np.ones(10), 2 * 0.999 ** abs(times - times[:, None]) + 0.5 * np.eye(10))
    assert one_state().log_likelihood(data, values, likelihood="laplace")["loglik"][0] == pytest.approx(
        law.logpdf(data["y"]), abs=1e-9
    )


def test_an_outcome_gates_another_in_simulation():
    outcomes = {"y": {"family": "gaussian", "formula": "0 + took:s"}, "took": {"family": "bernoulli", "formula": "s"}}
    model = MRSS(states=["s"], outcomes=outcomes, fixed={"y~took:s": 2, "variance[y]": 0})
    dynamics = {"transition[s,s]": 0.8, "noise[s,s]": 0.36, "initial_variance[s]": 1}
    data = model.simulate(grid(400, 16).query("time % 2 == 0"), dynamics | {"took~Intercept": 0, "took~s": 1})
    assert_allclose(data["y"], 2 * data["took"] * data["true_s"])
    lagged = data.groupby("subject")["true_s"].shift()
    assert_allclose([data["true_s"].var(), data["true_s"].corr(lagged), data["took"].mean()], [1, 0.64, 0.5], atol=0.08)


@pytest.mark.parametrize("scale", [1e-7, 1e7])
def test_units_do_not_matter(scale):
    data = one_state().simulate(grid(), AR1)
    plain, scaled = one_state().fit(data), one_state().fit(data.assign(y=data["y"] * scale))
    assert scaled.loglik == pytest.approx(plain.loglik - len(data) * np.log(scale), abs=1e-5)
    units = scale ** np.array([[1, 0, 2, 0, 2, 2]]).T
    assert_allclose(scaled.parameters[["estimate", "se"]] / units, plain.parameters[["estimate", "se"]], rtol=1e-3)


def test_a_variance_on_its_boundary():
    data = grid()
    noise = pd.Series(np.random.default_rng(0).normal(size=len(data)))
    fit = one_state(fixed=RANDOM_INTERCEPT).fit(data.assign(y=noise - noise.groupby(data["subject"]).transform("mean")))
    assert fit.converged
    assert "initial_variance[s] at the boundary" in fit.message
    assert fit.parameters.query("not fixed")["se"].isna().tolist() == [False, False, True]


def test_what_is_not_a_peak_is_not_converged():
    data = one_state().simulate(grid(), AR1)
    separated = one_state("bernoulli", "x + s", RANDOM_INTERCEPT)
    for fit, message in [
        (replace(one_state(), drift=True).fit(data), "do not determine y~Intercept, drift[s], initial_mean[s]"),
        (one_state().fit(data, max_iterations=1), "iteration limit"),
        (separated.fit(grid().assign(y=0), likelihood="laplace"), "separation"),
        (separated.fit(grid().assign(y=grid()["x"] > 1), likelihood="laplace"), "separation"),
    ]:
        assert not fit.converged
        assert message in fit.message
        assert "NOT CONVERGED" in fit.summary()
        assert fit.parameters["se"].isna().all()


def test_the_false_laplace_peak_of_rare_events_is_not_converged():
    truth = {"y~Intercept": -3, "transition[s,s]": 0.8, "noise[s,s]": 1, "initial_variance[s]": 2}
    model = one_state("bernoulli")
    data = model.simulate(grid(40, 20), truth)
    laplace, sampled = model.fit(data, likelihood="laplace"), model.fit(data)
    assert not laplace.converged
    assert "breaks down for 'y'" in laplace.message
    values = data["y"].to_numpy().reshape(40, 20)
    exact = optimize.minimize(
        lambda at: -grid_likelihood(values, *at[:2], *at[2:] ** 2).sum(), [-3, 0.8, 1, 1], method="Nelder-Mead"
    )
    free = sampled.parameters.loc[list(truth)[:3]]  # The initial variance has its peak at 0.
    assert abs(sampled.loglik + exact.fun) < 4 * sampled.monte_carlo_error
    assert (abs(free["estimate"] - exact.x[:3] ** [1, 1, 2]) < 0.2 * free["se"]).all()


def test_an_alternating_state_beside_a_constant_one_is_found():
    outcomes = {"y": {"family": "gaussian", "formula": "u + s"}}
    model = MRSS(
        states=["u", "s"], outcomes=outcomes, fixed={"y~s": 1, "y~u": 1, "transition[u,u]": 1, "noise[u,u]": 0}
    )
    truth = AR1 | {"transition[s,s]": -0.5, "variance[y]": 1, "initial_variance[u]": 2}
    data = model.simulate(grid(), truth)
    assert model.fit(data).loglik == pytest.approx(model.fit(data, start=truth).loglik, abs=1e-4)


def test_a_state_far_from_zero():
    model, data = replace(one_state(formula="0 + s"), drift=True), one_state().simulate(grid(), AR1)
    near, far = (model.fit(data.assign(y=data["y"] + origin)) for origin in (0, 1e4))
    assert far.converged
    assert_allclose(
        far.parameters.loc["transition[s,s]", :"upper"].tolist(),
        near.parameters.loc["transition[s,s]", :"upper"].tolist(),
        rtol=1e-3,
    )


def test_a_numerical_failure_is_an_error():
    data = one_state().simulate(grid(), AR1)
    with pytest.raises(NumericalError, match="subject '0' cannot be computed"):
        one_state().log_likelihood(data, AR1 | {"variance[y]": 0, "noise[s,s]": 0})
    with pytest.raises(NumericalError, match="explode"):
        one_state().simulate(grid().assign(time=grid()["time"] * 1000), AR1 | {"transition[s,s]": 2})


def test_saving(paper_fit, tmp_path):
    paper_fit.save(tmp_path / "fit.json")
    loaded = load_fit(tmp_path / "fit.json")
    assert (loaded.model, loaded.facts()) == (paper_fit.model, paper_fit.facts())
    assert_frame_equal(loaded.parameters, paper_fit.parameters, check_exact=True)
    assert_frame_equal(loaded.covariance, paper_fit.covariance, check_exact=True)
    assert_frame_equal(loaded.robust_covariance, paper_fit.robust_covariance, check_exact=True)


def test_categories():
    data = grid().assign(y=np.random.default_rng(0).normal(size=640))
    fit = one_state(formula="arm + C(x) + s", fixed=RANDOM_INTERCEPT).fit(
        data := data.assign(x=np.resize([1, -2, 0.5, 10], 640))
    )
    assert fit.levels == {"arm": ["a", "b", "c"], "C(x)": ["-2", "0.5", "1", "10"]}
    arm_b = fit.model.simulate(data.assign(arm="b"), fit.parameters["estimate"], levels=fit.levels)
    assert len(fit.model.log_likelihood(arm_b, fit.parameters["estimate"], levels=fit.levels)) == 40
    with pytest.raises(InputError, match="column 'arm', subject '0', time 0: 'd' is not a known level"):
        fit.states(data.assign(arm="d"))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("y2", -1, "-1 is not a count"),
        ("y2", 2.5, "2.5 is not a count"),
        ("y1", 2, "2 is not 0 or 1"),
        ("y3", "high", "'high' is not a number"),
        ("x1", "1.2x", "'1.2x' is not a number"),
        ("x1", None, "the value is missing"),
        ("a", None, "the value is missing"),
    ],
)
def test_bad_values(column, value, message):
    data = paper_data().astype(object)
    data.loc[34, column] = value
    with pytest.raises(InputError, match=f"column '{column}', subject '2', t 5: {message}"):
        paper_model().fit(data)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "weibull"}, "outcome 'y': unknown family 'weibull'"),
        ({"formula": "x"}, "state 's' is in no outcome's formula"),
        ({"formula": "y ~ s"}, "right-hand side only"),
        ({"formula": "s + + ("}, "cannot read the formula"),
        ({"formula": "log(s)"}, "not linear in the states"),
        ({"formula": "s + y"}, "its own formula"),
        ({"formula": "s + print(1)"}, "not allowed in a formula"),
        ({"formula": "s + z"}, "no column 'z'"),
        ({"formula": "s + log(time)"}, r"column 'time', subject '0', time 0: log\(time\) is not finite"),
        ({"formula": "s + time + C(time)"}, "collinear"),
        ({"fixed": {"y~z": 1}}, "no parameter 'y~z'"),
        ({"fixed": {"variance[y]": -1}}, "cannot be -1"),
        ({"fixed": {"y~s": "one"}}, "must be a finite number"),
    ],
)
def test_invalid_models(settings, message):
    with pytest.raises(InputError, match=message):
        one_state(**settings).fit(grid().assign(y=1.0))
