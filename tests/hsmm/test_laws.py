"""Every family against SciPy, and its parameters recovered from simulated logs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions
from scipy import special, stats

import hsmm_jax as hj
from hsmm_jax import HSMM, InputError, Missingness, load_model, save_model
from hsmm_jax import sojourns as laws
from tests.hsmm.models import CHAIN_H, two_states

SPAN = {"min": 3, "max": 30}


@pytest.mark.parametrize(
    ("law", "density"),
    [
        (laws.Gamma(2.4, 4.2, **SPAN), stats.gamma(2.4, scale=4.2).pdf),
        (laws.Weibull(1.7, 9, **SPAN), stats.weibull_min(1.7, scale=9).pdf),
        (laws.LogNormal(2, 0.6, **SPAN), stats.lognorm(0.6, scale=np.exp(2)).pdf),
        (laws.Normal(12, 5, **SPAN), stats.norm(12, 5).pdf),
        (laws.SkewNormal(20, 6, -2.5, **SPAN), stats.skewnorm(-2.5, 20, 6).pdf),
        (laws.Poisson(7, **SPAN), stats.poisson(7, loc=3).pmf),
        (laws.NegativeBinomial(6, 2, **SPAN), stats.nbinom(2, 0.25, loc=3).pmf),
        (laws.Geometric(0.2, **SPAN), stats.geom(0.2, loc=2).pmf),
        (laws.Logarithmic(0.9, **SPAN), stats.logser(0.9).pmf),
        (laws.Uniform(**SPAN), np.ones_like),
    ],
)
def test_sojourn_laws_match_scipy(law, density):
    weights = density(np.arange(3.0, 31))
    assert_allclose(np.exp(law.log_pmf()), [0, 0, *weights / weights.sum()])
    model = replace(CHAIN_H, sojourns={"A": law, "B": laws.Fixed(1)})
    assert_allclose(np.exp(model.chain.sojourns[0]), [0, 0, *weights / weights.sum()])


def test_a_kernel_smoothed_law_keeps_impossible_lengths_impossible():
    probs, possible = np.array([0, 0.5, 0.1, 0, 0.4]), np.array([0, 1, 1, 0, 1])
    bumps = stats.norm.pdf(np.arange(5), np.arange(5)[:, None], 1.5) * possible
    expected = probs @ (bumps / bumps.sum(1, keepdims=True))
    assert_allclose(np.exp(laws.KernelSmoothed(probs.tolist(), 1.5).log_pmf()), expected)


def test_lost_mass_is_reported_and_negligible_by_default():
    model = replace(CHAIN_H, sojourns={"A": laws.Poisson(30, max=10), "B": laws.Poisson(30)})
    table = model.describe_sojourns()
    assert table.loc["A", "lost_mass"] == pytest.approx(stats.poisson.sf(9, 30))
    assert stats.poisson.sf(table.loc["B", "max"] - 1, 30) < 1e-12 < stats.poisson.sf(table.loc["B", "max"] - 2, 30)
    assert_allclose(table.loc["B", ["mean", "sd"]].tolist(), [31, np.sqrt(30)])


def by_state(a, b):
    return {"A": a, "B": b}


COVARIANCE = np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]]) * np.outer([1, 2, 0.5], [1, 2, 0.5])
EMISSIONS = {
    "level": hj.Categorical(["u", "v", "w"], by_state([0.7, 0.2, 0.1], [0.1, 0.3, 0.6])),
    "bernoulli": hj.Bernoulli(by_state(0.2, 0.7)),
    "binomial": hj.Binomial(by_state(0.3, 0.6), trials=7),
    "poisson": hj.Poisson(by_state(1.5, 4)),
    "negative": hj.NegativeBinomial(by_state(2, 9), size=by_state(1.5, 4)),
    "normal": hj.Normal(by_state(100, 110), by_state(5, 8)),
    "student": hj.StudentT(by_state(0, 1), by_state(1, 2), by_state(3, 6)),
    "beta": hj.Beta(by_state(0.3, 0.6), by_state(4, 10)),
    "gamma": hj.Distribution(distributions.Gamma, {"concentration": by_state(2, 5), "rate": by_state(1, 0.5)}),
    "vector": hj.MultivariateNormal(
        ["a", "b", "c"], by_state([0, 1, 2], [1, 1, 0]), [1, 2, 0.5], by_state([0.5, -0.3, 0.2], [0, 0, -0.6])
    ),
}
EVERY_EMISSION = two_states(emissions=EMISSIONS, missingness=Missingness(by_state(0.1, 0.3), {"a": 0.2, "beta": 0.3}))


def test_emission_laws_match_scipy():
    day = dict(zip(EMISSIONS, ["w", 1, 3, 2, 5, 93.0, -2.5, 0.4, 1.2], strict=False)) | {"a": 0.3, "b": -1.0, "c": 2.2}
    common = [
        np.log(0.1 * 0.2),
        stats.binom.logpmf(3, 7, 0.3) + stats.poisson.logpmf(2, 1.5) + stats.nbinom.logpmf(5, 1.5, 1.5 / 3.5),
        stats.norm.logpdf(93, 100, 5) + stats.t.logpdf(-2.5, 3) + stats.beta.logpdf(0.4, 1.2, 2.8),
        stats.gamma.logpdf(1.2, 2),
    ]
    whole = stats.multivariate_normal.logpdf([0.3, -1, 2.2], [0, 1, 2], COVARIANCE)
    part = stats.multivariate_normal.logpdf([-1, 2.2], [1, 2], COVARIANCE[1:, 1:])
    logs = pd.DataFrame([day | {"user": 1}, day | {"user": 2, "a": np.nan}]).assign(day=1)
    model = replace(EVERY_EMISSION, initial={"A": 1}, missingness=None)
    assert_allclose(model.score(logs)["loglik"], sum(common) + np.array([whole, part]))
    assert_allclose(model.score(logs.assign(a=0.3))["loglik"], sum(common) + whole)

    filled = model.impute(logs).iloc[1]
    weights = np.linalg.solve(COVARIANCE[1:, 1:], COVARIANCE[1:, 0])
    assert_allclose(filled[["a", "a_sd"]].tolist(), [weights @ [-2, 0.2], np.sqrt(1 - weights @ COVARIANCE[1:, 0])])


def test_plug_ins_with_a_matrix_or_a_support_of_their_own():
    vector = hj.Distribution("MultivariateNormal", {"loc": [0, 1, 2], "covariance_matrix": COVARIANCE}, ["a", "b", "c"])
    model = two_states(emissions={"vector": vector, "x": hj.Distribution("Pareto", {"scale": 1, "alpha": 3})})
    logs = model.simulate(8, 50)
    expected = stats.multivariate_normal.logpdf(logs[["a", "b", "c"]], [0, 1, 2], COVARIANCE) + stats.pareto.logpdf(
        logs["x"], 3
    )
    assert model.score(logs)["loglik"].sum() == pytest.approx(expected.sum())
    fit = model.fit(logs, free="emissions.x")
    assert (fit.converged, fit.n_parameters) == (True, 2)


def test_pandas_and_numpy_arguments_make_the_same_model():
    table = pd.DataFrame([[0, 1], [1, 0]], ["A", "B"], ["A", "B"])
    seen = hj.Categorical(np.array(["A", "B"]), 1 - table)
    model = replace(CHAIN_H, initial=pd.Series({"A": 1}), transitions=table, emissions={"seen": seen})
    assert model.parameters.equals(CHAIN_H.parameters)
    assert hj.Normal(pd.Series({"A": 0.5}), np.float32(1)) == hj.Normal({"A": 0.5}, 1)


def assert_recovered(fit, truth):
    assert fit.converged, fit.message
    assert (np.diff(fit.trace) >= 0).all()
    table = fit.parameters
    distances = (table["estimate"] - truth.parameters[table.index]) / table["se"]
    assert (abs(distances) < 4).all(), distances[~(abs(distances) < 4)]
    assert 0.5 < (distances**2).mean() < 2  # The errors are not too large either.


def test_every_emission_is_recovered_by_both_methods(tmp_path):
    logs, true = EVERY_EMISSION.simulate(32, 250), EVERY_EMISSION.parameters
    wrong = true.filter(regex=r"^(emissions.(?!level)|sojourns|missingness)") * 0.85
    start = EVERY_EMISSION.with_parameters(wrong)
    fit = start.fit(logs)
    assert_recovered(fit, EVERY_EMISSION)
    ascent = start.fit(logs, method="gradient")
    assert ascent.converged
    assert ascent.loglik == pytest.approx(fit.loglik, abs=0.01)
    gaps = (ascent.model.parameters - fit.model.parameters)[fit.parameters.index] / fit.parameters["se"]
    assert (abs(gaps) < 0.1).all()

    save_model(fit.model, tmp_path / "model.json")
    assert load_model(tmp_path / "model.json").score(logs)["loglik"].sum() == pytest.approx(fit.loglik, abs=1e-6)


def test_every_sojourn_law_is_recovered():
    truth = [
        *(laws.Gamma(4, 1.5), laws.Weibull(2, 6), laws.LogNormal(1.5, 0.4, max=30), laws.Normal(6, 2)),
        *(laws.SkewNormal(3, 4, 2, max=30), laws.Poisson(4, min=2), laws.NegativeBinomial(4, 3, max=30)),
        *(laws.Geometric(0.3, max=30), laws.Logarithmic(0.8, max=30), laws.Nonparametric([0.2, 0, 0.5, 0.3])),
        *(laws.KernelSmoothed([0.3, 0.2, 0.5], 0.5), laws.Fixed(2), laws.Uniform(max=3)),
    ]
    states = [law.family for law in truth]
    model = HSMM(
        initial={states[0]: 1},
        transitions={state: {states[index - 1]: 0.7, states[index - 2]: 0.3} for index, state in enumerate(states)},
        sojourns=dict(zip(states, truth, strict=True)),
        emissions={"x": hj.Normal({state: index for index, state in enumerate(states)}, 0.5)},
    )
    start = model.with_parameters(model.parameters.filter(regex=r"^sojourns(?!.*probs)") * 0.8)
    assert_recovered(start.fit(model.simulate(32, 1000), fixed="emissions"), model)


def test_covariates_act_on_the_link_scale_and_are_recovered():
    model = two_states(
        emissions={
            "x": hj.Normal(by_state(-100, -98), 1, effects={"year": 0.05}),
            "count": hj.Poisson(by_state(1, 4), effects={"dose": by_state(0.5, -0.3)}),
            "level": hj.Categorical(["u", "v"], by_state([0.8, 0.2], [0.3, 0.7]), effects={"dose": [0, 1]}),
        },
        missingness=Missingness(by_state(0.2, 0.4), {"x": 0.3}, {"dose": 0.7}, {"x": {"dose": -0.5}}),
    )
    day = pd.DataFrame([{"user": 1, "day": 1, "year": 2020, "dose": 0.4, "x": 1.5, "count": 2, "level": "v"}])
    chances = special.expit(special.logit([0.2, 0.2, 0.3]) + 0.4 * np.array([1, 0.7, -0.5]))
    expected = stats.norm.pdf(1.5, 1) * stats.poisson.pmf(2, np.exp(0.2)) * chances[0] * (1 - chances[1:]).prod()
    assert_allclose(replace(model, initial={"A": 1}).score(day)["loglik"], np.log(expected))

    rng = np.random.default_rng(0)
    covariates = pd.DataFrame({"year": rng.integers(2000, 2030, 8000), "dose": rng.normal(size=8000)})
    logs = model.simulate(32, 250, covariates=covariates)
    flat = model.parameters.filter(like="effects") * 0
    assert_recovered(model.with_parameters({**flat, "emissions.x.mean.A": 0, "emissions.x.mean.B": 3}).fit(logs), model)
    with pytest.raises(InputError, match=r"column 'dose', user '1', day 3: the covariate is missing.* a row for every"):
        model.score(logs.drop(index=2))


def test_a_covariate_that_never_changes_holds_on_days_without_a_row():
    model = two_states(missingness=Missingness(0.5, effects={"age": by_state(0.02, -0.02)}))
    logs = model.simulate(3, 20, covariates=pd.DataFrame({"age": [20, 30, 40]}))
    assert_allclose(model.score(logs[logs["x"].notna() | logs["day"].isin([1, 20])]), model.score(logs))


@pytest.mark.parametrize(
    ("column", "value"),
    [("poisson", -1), ("poisson", 0.5), ("binomial", 8), ("bernoulli", 2), ("beta", 1), ("gamma", -1)],
)
def test_a_value_outside_its_family_is_named(column, value):
    with pytest.raises(InputError, match=f"column '{column}', user 'ann', day 4: {value} is not"):
        EVERY_EMISSION.score(pd.DataFrame({"user": ["ann"], "day": 4, column: value}))
