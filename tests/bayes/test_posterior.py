"""The sampler against posteriors found by quadrature, and its results in ArviZ."""

from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from hsmm_jax import Normal, sojourns
from latent_core.bayes import sampling
from latent_core.bayes.export import import_arviz
from latent_core.weights import pareto_k, resampled, tail_size
from mrss_jax import MRSS, InputError, load_fit
from tests.hsmm.models import two_states
from tests.mrss.test_fit import grid
from tests.mrss.test_structure import THREE, THREE_VALUES, gaussian


def assert_matches(posterior, axes, log_density):
    """Means and sds within four Monte Carlo errors of those on the grid."""
    shares = special.softmax(log_density)
    for (name, row), values in zip(posterior.parameters.iterrows(), np.meshgrid(*axes, indexing="ij"), strict=True):
        mean = (shares * values).sum()
        variance, fourth = ((shares * (values - mean) ** power).sum() for power in (2, 4))
        assert abs(row["estimate"] - mean) < 4 * np.sqrt(variance / row["ess"]), name
        assert abs(row["se"] ** 2 - variance) < 4 * np.sqrt(2 * (fourth - variance**2) / row["ess"]), name
    assert posterior.converged, posterior.problems


@pytest.fixture(scope="module")
def clusters():
    model = MRSS(random_effects=["s"], outcomes={"y": {"family": "bernoulli", "formula": "s"}})
    data = model.simulate(grid(128, 3), {"y~Intercept": -0.5, "y~s": 1, "initial_variance[s]": 3})
    axes, (nodes, weights) = (np.linspace(-2, 1, 61), np.linspace(0.05, 14, 280)), special.roots_hermitenorm(80)
    chance = special.expit(axes[0][:, None, None] + np.sqrt(axes[1])[:, None] * nodes)
    logliks = np.log([chance**ones * (1 - chance) ** (3 - ones) @ weights / weights.sum() for ones in range(4)])
    log_density = np.tensordot(np.bincount(data.groupby("subject")["y"].sum()), logliks, 1)
    log_density += stats.norm(0, 2).logpdf(axes[0])[:, None] + stats.lognorm(1).logpdf(axes[1])
    priors = {"y~Intercept": "Normal(0, 2)", "initial_variance[s]": dist.LogNormal(0, 1)}
    return model.fit(data, likelihood="laplace"), data, priors, axes, log_density


@pytest.mark.parametrize("spread", [np.inf, 0], ids=["from the Laplace likelihood", "from fixed draws"])
def test_the_mrss_posterior_is_the_exact_one(clusters, spread, monkeypatch):
    """Here the Laplace estimate is over half a standard error off."""
    fit, data, priors, axes, log_density = clusters
    monkeypatch.setattr(sampling, "_WIDEST_LOG_WEIGHTS", spread)
    posterior = fit.sample(data, priors=priors, chains=2, warmup=100)
    assert_matches(posterior, axes, log_density)
    assert "Pareto k" in posterior.summary()


def test_the_normal_approximation_is_centred_on_the_exact_posterior(clusters):
    fit, data, priors, axes, log_density = clusters
    # Its coordinate for a variance is the log.
    peak = np.unravel_index((log_density + np.log(axes[1])).argmax(), log_density.shape)
    found = fit.sample(data, priors=priors, method="normal").draws
    assert (abs(found.median() - [axes[0][peak[0]], axes[1][peak[1]]]) < 0.2 * found.std()).all()


def test_the_hsmm_posterior_matches_quadrature():
    """With geometric sojourns it is a Markov chain, whose forward algorithm is a few lines."""
    model = two_states(sojourns={"A": sojourns.Geometric(0.3, max=64), "B": sojourns.Geometric(0.4, max=64)})
    logs = model.simulate(4, 16)
    axes = np.linspace(0.005, 0.995, 199), np.linspace(-1, 5, 121)
    leave, mean = (own[..., None] for own in np.meshgrid(*axes, indexing="ij"))
    log_density, a, b = stats.beta(6, 10).logpdf(leave[..., 0]) + stats.norm(2, 1).logpdf(mean[..., 0]), 0.5, 0.5
    for values in logs["x"].to_numpy().reshape(4, 16).T:
        a, b = a * stats.norm.pdf(values), b * stats.norm.pdf(values, mean)
        log_density += np.log(a + b).sum(-1)
        a, b = (a * (1 - leave) + 0.4 * b) / (a + b), (a * leave + 0.6 * b) / (a + b)
    priors = {"sojourns.A.p": "Beta(6, 10)", "emissions.x.mean.B": "Normal(2, 1)"}
    posterior = model.sample(logs, free=list(priors), priors=priors, chains=2, draws=1000)
    assert_matches(posterior, axes, log_density)

    # The last day's state, from the same grid: the forward probabilities before their last move.
    last = (a - 0.4) / (0.6 - leave + 1e-9)
    expected = (special.softmax(log_density)[..., None] * last).sum((0, 1))
    assert_allclose(posterior.state_probabilities(logs).query("day == 16")["A"], expected, atol=0.03)
    ahead = (special.softmax(log_density)[..., None] * a).sum((0, 1))
    assert_allclose(posterior.forecast(logs, 1)["A"], ahead, atol=0.03)


def test_states_that_could_swap_names_keep_them():
    model = two_states(
        emissions={"x": Normal({"A": -0.3, "B": 0.3}, 1)}, sojourns=dict.fromkeys("AB", sojourns.Geometric(0.3, max=64))
    )
    posterior = model.sample(model.simulate(4, 16), free="emissions.x.mean", chains=2)
    assert (posterior.draws["emissions.x.mean.A"] < posterior.draws["emissions.x.mean.B"]).mean() > 0.95
    arviz, result = import_arviz(), posterior.to_arviz()
    assert result.posterior["emissions.x.mean"].sel(state="B").mean() == pytest.approx(posterior.draws.mean().iloc[1])
    assert result.posterior_predictive["x"].dims == ("chain", "draw", "subject", "time")
    assert len(arviz.loo(result, pointwise=True).pareto_k) == 4


@pytest.fixture(scope="module")
def weak():
    """The state is so faint that its sign would flip, and its scale is set by its noise."""
    data = THREE.simulate(grid(16, 8), THREE_VALUES | {"u~s": 0.3, "v~s": 0.3, "w~s": 0.2})
    fit = replace(THREE, fixed={"noise[s,s]": 1, "transition[s,s]": 0.7, "initial_variance[s]": 2}).fit(data)
    return data, fit, fit.sample(data, chains=2)


def test_a_states_sign_stays_put(weak):
    _, fit, posterior = weak
    loadings = posterior.draws.filter(like="~s")
    assert (loadings @ fit.parameters["estimate"][loadings.columns] > 0).mean() > 0.95
    assert posterior.parameters["r_hat"].max() < 1.01


def test_arviz_reads_it_and_so_does_netcdf(weak, tmp_path):
    (data, fit, posterior), arviz = weak, import_arviz()
    posterior.to_netcdf(tmp_path / "posterior.nc")
    for result in posterior.to_arviz(), arviz.from_netcdf(tmp_path / "posterior.nc"):
        assert result.posterior["variance"].dims == ("chain", "draw", "outcome")
        assert float(arviz.summary(result, round_to=6).loc["loading.s[v]", "mean"]) == pytest.approx(
            posterior.draws["v~s"].mean(), abs=1e-5
        )
        assert_allclose(result.observed_data["u"].sel(subject="3"), data.query("subject == 3")["u"])
        assert result.posterior_predictive["w"].std() == pytest.approx(data["w"].std(), rel=0.15)
        assert not result.sample_stats["diverging"].any()
        own = fit.model.log_likelihood(data, posterior.draws.loc[1, 7], likelihood="laplace")["loglik"]
        assert_allclose(result.log_likelihood["loglik"][1, 7], own)
    assert arviz.plot_trace(result, var_names=["variance"]) is not None
    assert arviz.plot_rank(result, var_names=["variance"]) is not None


def test_the_parameters_uncertainty_reaches_forecasts_effects_and_saved_fits(tmp_path):
    """With flat priors, a regression's effect and its forecast have Student's laws."""
    model = MRSS(outcomes=gaussian(y="a"))
    data = model.simulate(grid(3, 4).assign(a=[0, 1] * 6), {"y~Intercept": 1, "y~a": 2, "variance[y]": 1})
    flat = {"y~Intercept": "Normal(0, 1e3)", "y~a": "Normal(0, 1e3)", "variance[y]": "LogNormal(0, 30)"}
    model.fit(data).sample(data, priors=flat, draws=1000).fit.save(tmp_path / "fit.json")
    fit, means = load_fit(tmp_path / "fit.json"), data.groupby("a")["y"].mean()
    sd = np.sqrt(((data["y"] - means[data["a"]].to_numpy()) ** 2).sum() / 10)
    effect = fit.effects(data, "a", by=[], draws=2000, level=0.8).iloc[0]
    assert_allclose(
        effect[["lower", "upper"]].tolist(), stats.t(10, means[1] - means[0], sd / 3**0.5).interval(0.8), atol=0.12 * sd
    )
    new = fit.forecast(data, pd.DataFrame({"subject": [9], "time": 0, "a": 1})).iloc[0]
    assert new["signal_sd"] == pytest.approx(sd * np.sqrt(10 / 8 / 6), rel=0.1)
    assert new["sd"] == pytest.approx(sd * np.sqrt(10 / 8 * 7 / 6), rel=0.1)
    assert fit.forecast(data, one_step=True)["signal_sd"][1] == pytest.approx(new["signal_sd"], rel=0.25)


def test_correlations_have_their_priors_and_are_recovered():
    model, errors = MRSS(outcomes=gaussian(u="1", v="1", w="1"), errors="full"), [[4, 1, -1], [1, 1, 0], [-1, 0, 1]]
    data = grid().assign(
        **dict(zip("uvw", np.random.default_rng(0).multivariate_normal([0] * 3, errors, 640).T, strict=True))
    )
    found = model.fit(data).sample(data, chains=2).parameters.filter(like="covariance", axis=0)
    assert (abs(found["estimate"] - data[[*"uvw"]].cov().to_numpy()[np.triu_indices(3, 1)]) < 0.3 * found["se"]).all()
    pair = replace(model, outcomes=gaussian(u="1", v="1")).fit(data)
    drawn = pair.sample(data, priors={"correlation[u,v]": "Uniform(0, 0.1)"}, method="normal").draws
    assert (drawn["covariance[u,v]"] / np.sqrt(drawn["variance[u]"] * drawn["variance[v]"])).between(0, 0.1).all()
    with pytest.raises(InputError, match=r"has it on its correlation\[a,b\]"):
        pair.sample(data, priors={"covariance[u,v]": "Uniform(0, 0.1)"})


def test_states_average_over_the_draws(weak):
    data, fit, posterior = weak
    few = replace(fit, samples=posterior.draws.iloc[[0, 99]])
    each = [
        replace(fit.model, fixed=fit.model.fixed | dict(own)).fit(data).states(data)
        for _, own in few.samples.iterrows()
    ]
    means, variances = np.array([own["s"] for own in each]), np.array([own["s_sd"] ** 2 for own in each])
    assert_allclose(few.states(data)[["s", "s_sd"]].T, [means.mean(0), np.sqrt(variances.mean(0) + means.var(0))])


def test_default_priors_follow_the_units_and_short_runs_are_not_converged(weak):
    data, fit, _ = weak
    scaled = data.assign(u=1e6 * data["u"])
    plain, other = (fit.model.fit(own).sample(own, method="normal").parameters for own in (data, scaled))
    assert_allclose(
        (other / plain).loc[["u~Intercept", "u~s", "variance[u]", "v~s"], "se"], [1e6, 1e6, 1e12, 1], rtol=0.15
    )
    assert "NOT CONVERGED" in fit.sample(data, chains=2, draws=25).summary()


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"variance[u]": "Normal(0, 1)"}, "only values that it can take"),
        ({"u~s": "Normal(0, -1)"}, "valid numbers"),
        ({"u~s": "__import__('os')"}, "unknown prior"),
        ({"u~s": dist.Poisson(1.0)}, "must be a continuous"),
        ({"noise[s,s]": "HalfNormal(1)"}, "is not estimated"),
        ({"u~z": "Normal(0, 1)"}, "no parameter 'u~z'"),
    ],
)
def test_bad_priors(weak, priors, message):
    with pytest.raises(InputError, match=message):
        weak[1].sample(weak[0], priors=priors)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(shape):
    weights = np.sort(np.log(stats.genpareto(shape).rvs((20_000, 50), random_state=0)), 0)
    assert pareto_k(weights[-tail_size(20_000) :]).mean() == pytest.approx(shape, abs=0.04)


def test_resampling_keeps_order_and_proportion():
    assert resampled(np.log([[2, 1e-30, 1, 1]]), np.random.default_rng(0)).tolist() == [[0, 0, 2, 3]]
