"""Every family against quadrature and statsmodels, and recovered from simulated data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

from mrss_jax import MRSS, InputError, load_fit
from mrss_jax.likelihood import Likelihood
from mrss_jax.study import Study

OUTCOMES = {
    "hits": {"family": "binomial", "trials": "trials"},
    "events": {"family": "poisson", "exposure": "hours"},
    "falls": {"family": "negative_binomial", "exposure": "hours"},
    "latency": {"family": "gamma"},
    "rating": {"family": "ordinal", "levels": ["none", "mild", "bad", "worst"]},
}
SETTINGS = {"states": ["s"], "outcomes": {name: {"formula": "x + s", **own} for name, own in OUTCOMES.items()}}
MODEL = MRSS(**SETTINGS, fixed={"latency~s": 1})
TRUTH = {
    **{f"{name}~{term}": value for name in OUTCOMES for term, value in (("Intercept", 0.7), ("x", -0.4), ("s", 1.0))},
    **{"dispersion[falls]": 0.5, "dispersion[latency]": 0.25, "width[rating,mild]": 0.8, "width[rating,bad]": 3.0},
    **{"transition[s,s]": 0.7, "noise[s,s]": 0.3, "initial_variance[s]": 1.0},
}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    design = pd.MultiIndex.from_product([range(64), range(16)], names=["subject", "time"]).to_frame(index=False)
    design = design.assign(x=rng.normal(size=1024), trials=rng.integers(0, 9, 1024), hours=rng.uniform(0.5, 3, 1024))
    data = MODEL.simulate(design, TRUTH)
    return data.assign(**{name: data[name].mask(rng.random(1024) < 0.1) for name in OUTCOMES})


def test_one_time_point_against_quadrature():
    data = pd.DataFrame(
        {"subject": range(4), "time": 0, "x": 0, "trials": 5, "hours": 2.0, "rating": OUTCOMES["rating"]["levels"]}
    )
    data = data.assign(
        hits=[0, 2, 5, np.nan], events=[3, 0, np.nan, 9], falls=[0, 1, 7, np.nan], latency=[np.nan, 2, 0.5, 9]
    )

    def log_density(state, row):
        mean, ends = np.exp(0.7 + state), np.array([-np.inf, 0, 0.8, 3.8, np.inf])
        terms = [
            stats.binom.logpmf(row.hits, 5, mean / (1 + mean)),
            stats.poisson.logpmf(row.events, 2 * mean),
            stats.nbinom.logpmf(row.falls, 2, 2 / (2 + 2 * mean)),
            stats.gamma.logpdf(row.latency, 4, scale=mean / 4),
            np.log(np.diff(special.expit(ends - 0.7 - state))[row.subject]),
        ]
        return np.nansum(terms) + stats.norm.logpdf(state)

    exact, laplace, grid = [], [], np.linspace(-5, 5, 201)
    for row in data.itertuples():
        exact.append(np.log(integrate.trapezoid(np.exp([log_density(state, row) for state in grid]), grid)))
        mode = 0.0
        for _ in range(20):
            left, peak, right = (log_density(mode + step, row) for step in (-1e-3, 0, 1e-3))
            curvature = (2 * peak - left - right) / 1e-6
            mode += (right - left) / 2e-3 / curvature
        laplace.append(peak + np.log(2 * np.pi / curvature) / 2)
    assert_allclose(MODEL.log_likelihood(data, TRUTH, likelihood="laplace")["loglik"], laplace, atol=1e-6)
    sampled = MODEL.log_likelihood(data, TRUTH, draws=4000)
    assert (abs(sampled["loglik"] - exact) < 4 * sampled["error"]).all()


def test_scores_match_finite_differences(data):
    study = Study(MODEL, data)
    likelihood, values = Likelihood(study), study.parameters.values(TRUTH)
    scores = [likelihood(values).scores.sum(1) for _ in range(2)][-1]
    differences = [
        (likelihood(values + step).loglik - likelihood(values - step).loglik).sum() / 2e-5
        for step in 1e-5 * np.eye(len(values))
    ]
    assert_allclose(scores, differences, atol=1e-3)


def test_the_parameters_are_recovered(data, tmp_path):
    fit = MODEL.fit(data, likelihood="laplace")
    assert fit.converged, fit.message
    free = fit.parameters.query("not fixed")
    assert (abs(free["estimate"] - pd.Series(TRUTH)[free.index]) < 3.5 * free["se"]).all()
    fit.save(tmp_path / "fit.json")
    states = load_fit(tmp_path / "fit.json").states(data)
    assert np.corrcoef(states["s"], data["true_s"])[0, 1] > 0.9


def test_without_a_state_they_are_statsmodels_regressions(data):
    silent = {f"{name}~s": 0 for name in OUTCOMES} | {"transition[s,s]": 0, "noise[s,s]": 0, "initial_variance[s]": 0}
    data = data.dropna().query("trials > 0")
    fit, design = MRSS(**SETTINGS, fixed=silent).fit(data, likelihood="laplace"), sm.add_constant(data["x"])
    ours = fit.parameters["estimate"]
    theirs = {
        "hits": sm.GLM(np.c_[data["hits"], data["trials"] - data["hits"]], design, sm.families.Binomial()).fit(),
        "events": sm.GLM(data["events"], design, sm.families.Poisson(), exposure=data["hours"]).fit(),
        "falls": sm.NegativeBinomial(data["falls"], design, exposure=data["hours"]).fit(method="newton", disp=False),
        "latency": sm.GLM(data["latency"], design, sm.families.Gamma(sm.families.links.Log())).fit(),
    }
    for name, own in theirs.items():
        assert_allclose(ours[[f"{name}~Intercept", f"{name}~x"]], own.params.iloc[:2], atol=3e-4)
    assert ours["dispersion[falls]"] == pytest.approx(theirs["falls"].params["alpha"], abs=3e-4)
    slope, lowest, *widths = (
        OrderedModel(data["rating"], data[["x"]], distr="logit").fit(method="newton", disp=False).params
    )
    assert_allclose(ours.filter(like="rating").drop("rating~s"), [-lowest, slope, *np.exp(widths)], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hits": 9}, "column 'hits', subject '0', time 0: 9 is not a whole number from 0 to the number of trials"),
        ({"hits": 1, "trials": np.nan}, "column 'trials', subject '0', time 0: 'hits' needs its trials"),
        ({"events": 1, "hours": 0}, "column 'hours', .* as a positive number"),
        ({"latency": 0}, "column 'latency', .* 0 is not positive"),
        ({"rating": "awful"}, "column 'rating', .* 'awful' is not a known level"),
    ],
)
def test_bad_values_are_named(data, change, message):
    with pytest.raises(InputError, match=message):
        MODEL.log_likelihood(data.assign(**change), TRUTH)


def test_residuals_are_standard_normal_only_under_the_true_model(data):
    def by_outcome(values):
        return (
            MRSS(**SETTINGS, fixed=values)
            .fit(data, likelihood="laplace")
            .residuals(data)
            .groupby("outcome")["residual"]
        )

    right = by_outcome(TRUTH)
    assert right.size().to_dict() == data[list(OUTCOMES)].count().to_dict()
    assert right.apply(lambda own: stats.kstest(own, "norm").pvalue).min() > 0.002
    assert right.apply(pd.Series.autocorr).abs().max() < 0.1
    assert by_outcome(TRUTH | {"dispersion[falls]": 0.01}).std()["falls"] > 1.1
    assert by_outcome(TRUTH | {"transition[s,s]": 0}).apply(pd.Series.autocorr)["latency"] > 0.3
