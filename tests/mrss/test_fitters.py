"""Every optimiser, several starts, and sampling where the weights would degenerate."""

from dataclasses import replace

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tsa.statespace.mlemodel import MLEModel

from mrss_jax import MRSS, InputError
from mrss_jax.examples import paper_data, paper_model
from mrss_jax.inference import correction
from tests.mrss.dense import grid_likelihood
from tests.mrss.test_fit import AR1, grid, one_state


@pytest.mark.parametrize(
    "options",
    [
        {"optimiser": "blocks"},
        {"optimiser": "em"},
        {"optimiser": "adam", "batch_size": 8},
        {"optimiser": optax.sgd(0.05, momentum=0.8)},
    ],
)
def test_every_optimiser_finds_the_same_peak_and_keeps_fixed_bits(options):
    model, data = replace(paper_model(), fixed=paper_model().fixed | {"y2~health": 0.1 + 0.1 + 1e-16}), paper_data()
    fit, usual = model.fit(data, likelihood="laplace", **options), model.fit(data, likelihood="laplace")
    assert fit.converged, fit.message
    assert fit.loglik == pytest.approx(usual.loglik, abs=5e-3)
    assert_allclose(fit.parameters["se"], usual.parameters["se"], rtol=0.02)
    assert fit.parameters["estimate"]["y2~health"] == 0.1 + 0.1 + 1e-16
    assert "iteration limit" in model.fit(data, likelihood="laplace", max_iterations=2, **options).message


def test_too_small_a_learning_rate_is_not_converged():
    assert not paper_model().fit(paper_data(), likelihood="laplace", optimiser=optax.sgd(1e-12)).converged
    with pytest.raises(InputError, match="batch_size goes with"):
        paper_model().fit(paper_data(), batch_size=8)


def test_one_em_step_is_shumway_and_stoffers():
    model = one_state(fixed={name: value for name, value in (AR1 | {"y~s": 1}).items() if "transition" not in name})
    data = model.simulate(grid(1, 200), {"transition[s,s]": 0.8})
    peer = MLEModel(data["y"] - 1, 1, initialization="known", initial_state=[0], initial_state_cov=[[2]])
    peer["design"], peer["obs_cov"], peer["transition"], peer["selection"], peer["state_cov"] = [
        [[own]] for own in (1, 0.5, 0.3, 1, 1)
    ]
    truth = peer.ssm.smooth()
    mean, variance, lagged = truth.smoothed_state[0], truth.smoothed_state_cov[0, 0], truth.smoothed_state_autocov[0, 0]
    expected = (mean[1:] @ mean[:-1] + lagged[:-1].sum()) / (mean[:-1] @ mean[:-1] + variance[:-1].sum())
    fit = model.fit(data, optimiser="em", start={"transition[s,s]": 0.3}, max_iterations=1)
    assert fit.parameters["estimate"]["transition[s,s]"] == pytest.approx(expected, abs=1e-8)


def test_several_starts_leave_a_local_peak(capsys):
    """Seen mostly at even times, a state's persistence has a peak of either sign."""
    design = grid(40, 32).query("time % 2 == 0 or time == 1")
    data = one_state().simulate(design, AR1 | {"transition[s,s]": -0.6, "variance[y]": 0.1})
    one, several = one_state().fit(data), one_state().fit(data, starts=12, progress=True)
    assert one.parameters["estimate"]["transition[s,s]"] > 0 > several.parameters["estimate"]["transition[s,s]"]
    assert several.start_logliks[0] == pytest.approx(one.loglik)
    assert several.loglik == max(several.start_logliks) > one.loglik + 1
    assert "of 12 starts reached this peak" in several.summary()
    assert "fitting" in capsys.readouterr().err


@pytest.mark.parametrize(("persistence", "sd"), [(0.6, 3), (0.97, 4)])
def test_long_binary_series_have_the_exact_likelihood(persistence, sd):
    model = replace(one_state("bernoulli"), initial="stationary")
    truth = {"y~Intercept": -1, "transition[s,s]": persistence, "noise[s,s]": sd**2 * (1 - persistence**2)}
    data = model.simulate(grid(4, 2000), truth)
    exact = grid_likelihood(data["y"].to_numpy().reshape(4, -1), -1, persistence, truth["noise[s,s]"], sd**2)
    sampled, laplace = (
        model.log_likelihood(data, truth, draws=4096),
        model.log_likelihood(data, truth, likelihood="laplace"),
    )
    assert (abs(sampled["loglik"] - exact) < 4 * sampled["error"]).all()
    assert sampled["error"].max() < 0.3 < 3 < abs(laplace["loglik"] - exact).min()


def test_52_binary_values_with_two_ones():
    data = pd.DataFrame({"subject": 1, "time": range(52), "y": np.isin(range(52), [10, 30])})
    model = replace(
        one_state("bernoulli"), initial="stationary", fixed={"y~s": 1, "transition[s,s]": 0.9, "noise[s,s]": 0.19}
    )
    fit = model.fit(data)
    exact = grid_likelihood(data[["y"]].to_numpy().T, fit.parameters["estimate"]["y~Intercept"], 0.9, 0.19, 1)
    assert fit.converged
    assert abs(fit.loglik - exact) < 4 * fit.monte_carlo_error
    assert fit.loglik < 0


def test_a_monte_carlo_error_that_matters_is_not_converged(monkeypatch):
    model = MRSS(random_effects=["s"], outcomes={"y": {"family": "bernoulli", "formula": "s"}})
    data = model.simulate(grid(128, 3), {"y~Intercept": -0.5, "y~s": 1, "initial_variance[s]": 3})
    monkeypatch.setattr(correction, "TOLERABLE", 0.001)
    fit = model.fit(data, draws=1)
    assert (fit.converged, fit.draws) == (False, 64)
    assert "raise draws" in fit.message
    assert fit.parameters["se"].isna().all()


def test_a_long_run_of_zeros_under_a_random_effect_is_weighed_whole():
    model = MRSS(random_effects=["s"], outcomes={"y": {"family": "bernoulli", "formula": "s"}})
    values, points = {"y~Intercept": -4, "y~s": 1, "initial_variance[s]": 9}, np.linspace(-30, 10, 2001)
    exact = special.logsumexp(2000 * special.log_expit(4 - points) + stats.norm(0, 3).logpdf(points)) + np.log(0.02)
    found = model.log_likelihood(grid(4, 2000).assign(y=0), values, draws=4096)
    assert (abs(found["loglik"] - exact) < 4 * found["error"]).all()
