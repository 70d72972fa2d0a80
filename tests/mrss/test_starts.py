"""Stationary and diffuse starts."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import linalg, stats

from mrss_jax import MRSS, InputError, kernels
from tests.mrss import dense
from tests.mrss.test_fit import AR1, grid, one_state
from tests.mrss.test_kernels import MIXED, along, central_difference, one_subject, random_case, random_direction

TREND = MRSS(
    states=["level", "slope", "cycle"],
    outcomes={"y": {"family": "gaussian", "formula": "0 + level + cycle"}},
    initial={"level": "diffuse", "slope": "diffuse", "cycle": "stationary"},
    fixed={"y~level": 1, "y~cycle": 1}
    | {f"transition[{pair}]": 1 for pair in ("level,level", "level,slope", "slope,slope")},
)
FREE = ["variance[y]", "noise[level,level]", "noise[slope,slope]", "noise[cycle,cycle]", "transition[cycle,cycle]"]


def test_a_stationary_start_is_statsmodels_ar1_with_measurement_error():
    model = replace(one_state(formula="0 + s"), initial="stationary", drift=True)
    data = model.simulate(grid(1, 200), {"variance[y]": 0.5, "transition[s,s]": 0.8, "noise[s,s]": 1, "drift[s]": 1})
    fit = model.fit(data)
    peer = sm.tsa.SARIMAX(data["y"], order=(1, 0, 0), trend="c", measurement_error=True)
    ours = fit.parameters.loc[["drift[s]", "transition[s,s]", "variance[y]", "noise[s,s]"]]
    truth = peer.fit(ours["estimate"].to_numpy() * 0.9, disp=False, cov_type="approx", pgtol=1e-9, factr=10)
    assert fit.loglik == pytest.approx(truth.llf, abs=1e-5)
    assert_allclose(ours[["estimate", "se"]].T, [truth.params, truth.bse], rtol=3e-3)
    with pytest.raises(InputError, match="does not revert to a mean"):
        model.log_likelihood(data, fit.parameters["estimate"].to_dict() | {"transition[s,s]": 1})


def test_the_stationary_law_of_full_matrices(x64):
    parameters = random_case(0, MIXED)[0]
    settled = kernels.with_stationary_start(parameters, [True] * 3)
    move, drift, noise = parameters.transition[..., 0], parameters.drift[..., 0], parameters.noise[..., 0]
    assert_allclose(settled.initial_mean[..., 0], np.linalg.solve(np.eye(3) - move, drift))
    assert_allclose(settled.initial_variance[..., 0], linalg.solve_discrete_lyapunov(move, noise))


def test_the_case_of_an_ar1_seen_without_noise_across_a_gap():
    fixed = {"y~s": 1, "variance[y]": 0, "transition[s,s]": 0.5, "noise[s,s]": 0.75}
    fit = replace(one_state(formula="0 + s", fixed=fixed), initial="stationary").fit(
        pd.DataFrame({"subject": 1, "time": [1, 4], "y": 1.0})
    )
    assert fit.loglik == pytest.approx(-2.718892, abs=1e-6)


def test_the_exact_diffuse_filter_and_smoother_are_statsmodels():
    rng, values = np.random.default_rng(0), [0.5, 0.3, 0.02, 1.0, 0.6]
    series = 1000 + rng.normal(size=40).cumsum()
    series[[1, 2, 20]] = np.nan
    data = pd.DataFrame({"subject": 1, "time": range(40), "y": series})
    truth = sm.tsa.UnobservedComponents(series, "lltrend", autoregressive=1, use_exact_diffuse=True).smooth(values)
    fit = replace(TREND, fixed=TREND.fixed | dict(zip(FREE, values, strict=True))).fit(data)
    assert fit.loglik == pytest.approx(truth.llf, abs=1e-8)

    smoothed, filtered, names = fit.states(data), fit.states(data, filtered=True), list(TREND.states)
    spreads = [f"{name}_sd" for name in names]
    assert_allclose(smoothed[names].T, truth.smoothed_state, atol=1e-7)
    assert_allclose(smoothed[spreads] ** 2, truth.smoothed_state_cov.diagonal(), atol=1e-7)
    assert_allclose(filtered[names].T.iloc[:, 3:], truth.filtered_state[:, 3:], atol=1e-7)
    assert_allclose(filtered[spreads][3:] ** 2, truth.filtered_state_cov.diagonal()[3:], atol=1e-7)
    # One value says nothing of the slope, so nothing can be forecast from it.
    assert filtered["slope"].isna().tolist()[:5] == [True, True, True, False, False]
    assert fit.forecast(data, one_step=True)["mean"].isna().sum() == 4
    assert_allclose(fit.forecast(data, ahead=2)["mean"], truth.forecast(2))
    assert abs(fit.simulate(data)["y"][0] - 1000) < 6


def test_a_diffuse_fit_is_statsmodels_local_level():
    nile = sm.datasets.nile.load_pandas().data.assign(subject=1).rename(columns={"year": "time", "volume": "y"})
    fit = replace(one_state(formula="0 + s", fixed={"transition[s,s]": 1}), initial="diffuse").fit(nile)
    truth = sm.tsa.UnobservedComponents(nile["y"], "llevel", use_exact_diffuse=True).fit(
        method="nm", maxiter=999, disp=False
    )
    assert fit.loglik == pytest.approx(truth.llf, abs=1e-4)
    assert_allclose(fit.parameters.query("not fixed")["estimate"], truth.params, rtol=5e-3)


def diffuse_system(parameters, design):
    return kernels.with_diffuse_start(kernels.build_system(parameters, design), parameters, [True, False, True])


def test_diffuse_laplace_is_the_limit_of_a_wide_start(x64):
    parameters, design, outcomes, lengths = random_case(5, MIXED)
    design = replace(design, gates=design.gates + 1)
    system, width = diffuse_system(parameters, design), 1e7
    own, values = one_subject((system._replace(diffuse=None), outcomes.values), 0, lengths[0])
    noise = own.noise + width * np.diag([1, 0, 1]) * (np.arange(7) == 0)[:, None, None]
    loglik, mode, covariance = dense.laplace(own._replace(noise=noise), MIXED, values)
    posterior = jax.jit(kernels.laplace_posterior)(system, outcomes)
    assert posterior.log_likelihood[0] == pytest.approx(loglik + np.log(width), abs=1e-5)
    assert_allclose(posterior.mode[..., 0], mode, atol=1e-5)
    assert_allclose(posterior.covariance[..., 0], np.einsum("titj->tij", covariance.reshape(7, 3, 7, 3)), atol=1e-5)

    first = jax.tree.map(lambda part: part[..., :1], (design, outcomes))
    total = jax.jit(lambda at: kernels.laplace_likelihood(diffuse_system(at, first[0]), first[1]).sum())
    direction = random_direction(parameters, np.random.default_rng(0))
    assert_allclose(
        along(jax.jit(jax.grad(total))(parameters), direction),
        central_difference(total, parameters, direction),
        rtol=1e-6,
    )


def test_the_sampled_diffuse_likelihood_integrates_a_flat_prior():
    """With a flat prior on its log mean, a count y has the likelihood 1 / y. A subject with no values has 1."""
    model = replace(one_state("poisson", "0 + s"), initial="diffuse")
    data = pd.DataFrame({"subject": [1, 2], "time": 0, "y": [30, np.nan]})
    found = model.log_likelihood(data, {"transition[s,s]": 1, "noise[s,s]": 1}, draws=20_000)
    assert abs(found["loglik"][0] - np.log(stats.norm.pdf(0) / 30)) < 4 * found["error"][0] < 0.004
    assert found["loglik"][1] == pytest.approx(0)
    with pytest.raises(InputError, match=r"fix initial_mean\[s\]"):
        model.simulate(data, {name: AR1[name] for name in ("transition[s,s]", "noise[s,s]")})
