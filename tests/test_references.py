"""Results from mhsmm, TMB and dense algebra, on real and simulated data that the repository does not hold."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from hsmm_jax import HSMM, Normal, accuracy, read_table, reproductive, sojourns
from mrss_jax import MRSS
from mrss_jax.examples import PAPER_PARAMETERS, paper_model


def test_cohort(shared, reference):
    users, model = reference("cohort")["users"], reproductive.model()
    scores = model.score(shared / "data/cohort.csv.gz", best_path=True).set_index("user")
    assert_allclose(scores, pd.DataFrame(users).T[scores.columns].astype(float), atol=1e-6, rtol=0)
    chances = model.state_probabilities(shared / "data/cohort.csv.gz").set_index(["user", "day"])
    days = {
        (user, int(day)): row
        for user in users
        for day, row in users[user].get("state_probabilities_by_day", {}).items()
    }
    assert len(days) > 5
    assert_allclose(chances.loc[list(days), reference("cohort")["states"]], list(days.values()), atol=1e-9)


def cow_model(calved, oestrus, between, activity):
    return HSMM(
        initial={"calved": 1},
        transitions={"calved": {"oestrus": 1}, "oestrus": {"between": 1}, "between": {"oestrus": 1}},
        sojourns={
            "calved": sojourns.Gamma(*calved, max=2000),
            "oestrus": sojourns.Gamma(*oestrus, max=72),
            "between": sojourns.Gamma(*between, max=2000),
        },
        emissions={"activity": activity},
    )


def test_cows(shared, reference):
    activity = Normal({"calved": 0, "oestrus": 2.5, "between": 0}, {"calved": 1, "oestrus": 1.5, "between": 1})
    model = cow_model((6, 90), (4, 3), (20, 25), activity)
    logs, truth = pd.read_csv(shared / "data/cow_activity.csv"), pd.DataFrame(reference("cow_activity")).T
    hours = model.state_probabilities(logs, subject="cow", time="hour").groupby("cow")["oestrus"].sum()
    assert_allclose(
        model.score(logs, subject="cow", time="hour")["loglik"], truth["loglik"].tolist(), atol=1e-6, rtol=0
    )
    assert_allclose(hours, truth["expected_oestrus_hours"].tolist(), atol=1e-6, rtol=0)


def test_cows_from_a_rough_start(shared, reference):
    rough = cow_model((3, 250), (2, 10), (4, 100), Normal({"calved": 0, "oestrus": 1.5, "between": 0}, 1.5))
    logs, columns = shared / "data/cow_activity.csv", {"subject": "cow", "time": "hour"}
    fit, cows = rough.fit(logs, **columns), reference("cow_activity")
    assert fit.converged
    assert fit.loglik > sum(cow["loglik"] for cow in cows.values())
    heat = fit.model.label(logs, **columns).query("state == 'oestrus'")
    found = [
        (abs(heat["hour"][heat["cow"] == name] - hour) <= 48).any()
        for name, cow in cows.items()
        for hour in np.atleast_1d(cow["insemination_hours"])
    ]
    assert (len(found), sum(found) >= 9) == (12, True)


@pytest.mark.parametrize(("name", "least"), [("cohort", 0.94), ("habits", 0.895)])
def test_coupled_labels(shared, name, least):
    scores = accuracy(reproductive.label(shared / f"data/{name}.csv.gz"), shared / f"data/{name}.csv.gz")
    assert scores.accuracy >= least
    assert abs(scores.stated - scores.accuracy) <= 0.015


def test_hierarchical_labels(shared):
    logs = shared / "data/cohort.csv.gz"
    assert accuracy(reproductive.label(logs, method="hierarchical"), logs).accuracy >= 0.84


def test_a_fit_to_half_of_the_cohort_explains_the_other_half_better(shared):
    logs, model = read_table(shared / "data/cohort.csv.gz"), reproductive.model()
    is_first = logs["user"].isin(logs["user"].unique()[:50])
    before, after = (own.score(logs[~is_first])["loglik"] for own in (model, reproductive.fit(logs[is_first]).model))
    assert np.isfinite(after).all()
    assert after.sum() > before.sum()


@pytest.mark.parametrize("name", ["paper_40x30", "parkinson_diary", "liver_visits"])
def test_laplace_fits(shared, reference, name):
    fit = MRSS.from_toml(shared / f"models/{name}.toml").fit(shared / f"data/{name}.csv", likelihood="laplace")
    truth = reference(name)["laplace_fit"]
    theirs = pd.DataFrame(truth["parameters"]).T
    ours = fit.parameters.loc[theirs.index]
    assert (fit.converged, fit.n_parameters) == (True, truth["n_parameters"])
    assert fit.loglik == pytest.approx(truth["loglik"], abs=0.01)
    assert (abs(ours["estimate"] - theirs["estimate"]) < 0.05 * theirs["se"]).all()
    assert_allclose(ours["se"], theirs["se"], rtol=0.02)


def test_likelihoods_at_the_true_parameters(shared, reference):
    data, truth = shared / "data/paper_40x30.csv", pd.DataFrame(reference("paper_40x30")["at_true_parameters"]).T
    laplace, sampled = (
        paper_model().log_likelihood(data, PAPER_PARAMETERS, likelihood=kind).set_index("subject").loc[truth.index]
        for kind in ("laplace", "sampled")
    )
    assert_allclose(laplace["loglik"], truth["laplace_loglik"].tolist(), atol=1e-6, rtol=0)
    gaps, errors = sampled["loglik"] - truth["loglik"], np.hypot(sampled["error"], truth["loglik_se"].astype(float))
    assert (abs(gaps) < 4 * errors).all()
    assert abs(gaps.sum()) < 4 * np.linalg.norm(errors)


def test_five_families(shared, reference):
    given, truth = reference("five_families")["parameters"], pd.DataFrame(reference("five_families")["subjects"]).T
    states, families = (
        ["a", "b", "c"],
        {
            "score": {"family": "gaussian"},
            "hits": {"family": "binomial", "trials": "trials"},
            "events": {"family": "poisson", "exposure": "exposure"},
            "falls": {"family": "negative_binomial"},
            "latency": {"family": "gamma"},
        },
    )
    outcomes = {name: {"formula": "x + a + b + c", **own} for name, own in families.items()}
    model = MRSS(time="t", states=states, outcomes=outcomes, transition="full", noise="full", drift=True)
    values = {"variance[score]": 0.4, "dispersion[falls]": 1 / 3.5, "dispersion[latency]": 1 / 4}
    for name, loadings, slopes in zip(families, given["loadings"], given["intercept_and_slope_on_x"], strict=True):
        values |= {
            f"{name}~{term}": value for term, value in zip([*states, "Intercept", "x"], loadings + slopes, strict=True)
        }
    for i, one in enumerate(states):
        values |= {f"{part}[{one}]": given[part][i] for part in ("drift", "initial_mean")}
        values[f"initial_variance[{one}]"] = given["initial_variance"][i][i]
        values |= {f"transition[{one},{other}]": given["transition"][i][j] for j, other in enumerate(states)}
        values |= {f"noise[{one},{other}]": given["noise"][i][j] for j, other in enumerate(states) if i <= j}
    data = shared / "data/five_families.csv"
    assert_allclose(
        model.log_likelihood(data, values, likelihood="laplace")["loglik"],
        truth["laplace_loglik"].tolist(),
        atol=1e-6,
        rtol=0,
    )
    sampled = model.log_likelihood(data, values)
    errors = np.hypot(sampled["error"], truth["loglik_se"].to_numpy(float))
    assert (abs(sampled["loglik"] - truth["loglik"].to_numpy(float)) < 4 * errors).all()
