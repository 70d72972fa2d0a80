from dataclasses import replace

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from hsmm_jax import (
    Categorical,
    InputError,
    Missingness,
    MultivariateNormal,
    Normal,
    SubjectsFailedError,
    accuracy,
    discover,
    load_model,
    save_model,
)
from hsmm_jax import sojourns as laws
from hsmm_jax.inference.newton import Newton
from tests.hsmm.models import CHAIN_H, MIXED, labelled, seen, two_states

LOGS = MIXED.simulate(32, 120)
ROUGH = MIXED.with_parameters(
    {
        "emissions.fever.mean.ill": 1.2,
        "emissions.fever.sd.well": 1.5,
        "sojourns.well.scale": 3,
        "missingness.p.ill": 0.3,
    }
)
FITTERS = {"em": {}, "lbfgs": {"method": "gradient"}, "minibatches": {"batch_size": 8, "max_iterations": 150}}


@pytest.fixture(scope="module")
def best():
    return ROUGH.fit(LOGS)


def test_a_fit_describes_itself(best):
    assert best.converged
    assert (np.diff(best.trace) >= 0).all()
    assert best.trace[0] == pytest.approx(ROUGH.score(LOGS)["loglik"].sum())
    assert best.loglik == pytest.approx(best.model.score(LOGS)["loglik"].sum())
    # One each for the initial law and a transition, 4 for sojourns, 9 for emissions and 9 for missingness.
    assert best.aic == pytest.approx(2 * 24 - 2 * best.loglik)
    assert best.bic == pytest.approx(24 * np.log(LOGS[["test", "fever"]].notna().any(axis=1).sum()) - 2 * best.loglik)
    assert "emissions.fever.mean.ill" in best.summary()


@pytest.mark.parametrize(
    "options",
    [
        FITTERS["lbfgs"],
        FITTERS["minibatches"],
        {"optimiser": optax.adam(0.1), "max_iterations": 400},
        {"optimiser": optax.lbfgs(), "tolerance": 0.003},
    ],
)
def test_gradient_ascent_reaches_ems_optimum(best, options):
    assert ROUGH.fit(LOGS, **options).loglik == pytest.approx(best.loglik, abs=0.05)


def test_the_optimum_and_errors_match_a_search_over_scores():
    names = ["emissions.fever.mean.ill", "sojourns.well.scale", "missingness.q.test.well"]
    fit = ROUGH.fit(LOGS, free=names, prior=0, tolerance=1e-8)
    table = fit.parameters.loc[names]
    centre, steps = table["estimate"].to_numpy(), np.diag(table["se"] / 20)

    def loglik(shift):
        return ROUGH.with_parameters(dict(zip(names, centre + shift, strict=True))).score(LOGS)["loglik"].sum()

    assert_allclose([loglik(step) - loglik(-step) for step in steps], 0, atol=1e-4)
    hessian = [[(loglik(a + b) - loglik(a - b) - loglik(b - a) + loglik(-a - b)) / 4 for a in steps] for b in steps]
    assert_allclose(table["se"], np.sqrt(np.diag(np.linalg.inv(-np.array(hessian)))) * steps.diagonal(), rtol=0.01)


def test_with_every_state_known_the_estimates_are_the_plain_ones():
    labels = LOGS.rename(columns={"true_state": "state"})
    fitted = ROUGH.fit(LOGS, labels=labels, prior=0, tolerance=1e-9).model.parameters
    ill = LOGS[LOGS["true_state"] == "ill"]
    after = LOGS.groupby("user")["true_state"].shift(-1)[ill.index]
    expected = {
        "emissions.fever.mean.ill": ill["fever"].mean(),
        "emissions.fever.sd.ill": ill["fever"].std(ddof=0),
        "emissions.test.probs.ill.pos": (ill["test"].dropna() == "pos").mean(),
        "transitions.ill.well": (after == "well").sum() / after.isin(["well", "mending"]).sum(),
    }
    assert_allclose(fitted[list(expected)], list(expected.values()), rtol=1e-5)


def test_the_last_sojourn_is_censored_exactly():
    # A ends after 1 and after 3 days, and is cut off after 2: the product-limit estimate is 1/3, 0, 2/3.
    fit = CHAIN_H.fit(seen(a="AB", b="AAAB", c="AA"), prior=0, tolerance=1e-12)
    assert_allclose(fit.model.sojourns["A"].probs, [1 / 3, 0, 2 / 3], atol=1e-6)


def test_an_equilibrium_fit_matches_a_direct_search():
    def loss(logits):
        d = np.exp([0, *logits]) / np.exp([0, *logits]).sum()
        return -np.log((d[1:].sum() * d[2] * d[0] * d[1]) / (d @ [1, 2, 3]) ** 4)

    logs = seen(a="AAB", b="AAAB", c="ABAB", d="ABAAB")
    fit = replace(CHAIN_H, start="equilibrium").fit(logs, prior=0, tolerance=1e-10)
    logits = optimize.minimize(loss, [0, 0]).x
    assert_allclose(fit.model.sojourns["A"].probs, np.exp([0, *logits]) / np.exp([0, *logits]).sum(), atol=1e-3)


def test_priors_on_sojourns_and_other_parts():
    logs, start = seen(a="ABAABAAB", b="AAAB"), np.array([0.2, 0.3, 0.5])
    counts = np.array([1, 2, 1])
    assert_allclose(CHAIN_H.fit(logs, prior={"sojourns": 6}).model.sojourns["A"].probs, (counts + 6 * start) / 10)
    product = CHAIN_H.fit(logs, prior=0, sojourn_rule="product").model.sojourns["A"].probs
    assert_allclose(product, counts * start / (counts @ start))
    model = replace(CHAIN_H, initial={"A": 0.5, "B": 0.5})
    assert model.fit(logs, prior={"initial": 4}).model.initial["A"] == pytest.approx(4 / 6)
    held = ROUGH.fit(LOGS, prior={"emissions.fever.mean.ill": 1e7}).model.parameters
    assert held["emissions.fever.mean.ill"] == pytest.approx(1.2, abs=1e-3)


def test_the_papers_label_rule_weighs_the_m_step():
    labels = LOGS.rename(columns={"true_state": "state"}).iloc[::3]
    options = {"labels": labels, "trust": 0.6, "label_rule": "paper"}
    weights = ROUGH.state_probabilities(LOGS, **options)["ill"]
    weights[labels.index] = 0.4 * weights[labels.index] + 0.6 * (labels["state"] == "ill")
    fit = ROUGH.fit(LOGS, prior=0, max_iterations=1, **options)
    logged = LOGS["fever"].notna()
    assert fit.model.emissions["fever"].mean["ill"] == pytest.approx(
        np.average(LOGS["fever"][logged], weights=weights[logged])
    )


@pytest.mark.parametrize("options", FITTERS.values(), ids=FITTERS)
def test_fixed_entries_and_structural_zeros_stay_to_the_bit(options):
    fixed = ["emissions.fever.sd", "sojourns.well.shape", "missingness.*.ill", "transitions.ill.well"]
    fit = ROUGH.fit(LOGS, fixed=fixed, **options | {"max_iterations": 5})
    before, after = ROUGH.parameters, fit.model.parameters
    held = before.index.str.match(r"emissions.fever.sd|sojourns.well.shape|missingness.*\.ill|transitions")
    held |= before.index == "initial.mending"
    assert (before == after).tolist() == held.tolist()
    assert fit.n_parameters == 24 - 8


def test_one_fixed_share_leaves_the_rest_to_the_others():
    model = replace(CHAIN_H, emissions={"seen": Categorical(list("ABC"), {"A": [0.1, 0.3, 0.6], "B": [0, 1, 0]})})
    fit = model.fit(seen(a="A", b="A", c="A", d="C", e="B"), fixed="emissions.seen.probs.A.B", prior=0)
    assert_allclose(fit.model.emissions["seen"].probs["A"], [0.7 * 0.75, 0.3, 0.7 * 0.25])


@pytest.mark.parametrize("options", FITTERS.values(), ids=FITTERS)
def test_an_absorbing_state_stays_so(options):
    model = replace(CHAIN_H, transitions={"A": {"B": 1}}, sojourns={**CHAIN_H.sojourns, "B": laws.Absorbing()})
    fit = model.fit(seen(a="AA" + "B" * 1000), **options | {"max_iterations": 10})
    assert (fit.model.transitions, fit.model.initial) == (model.transitions, model.initial)
    assert fit.loglik > np.log(0.3)


def test_equal_values_and_a_state_that_is_never_visited():
    model = two_states(initial={"A": 1}, sojourns={"A": laws.Uniform(min=60, max=70), "B": laws.Gamma(3, 2, max=30)})
    fit = model.fit(pd.DataFrame({"user": 1, "day": range(50), "x": 0.7}))
    fitted = fit.model.parameters
    assert np.isfinite(fit.loglik)
    assert fitted["emissions.x.mean.A"] == pytest.approx(0.7)
    assert 0 < fitted["emissions.x.sd.A"] < 0.01
    assert "only the prior keeps emissions.x.sd.A from collapsing" in fit.message
    assert_allclose(fitted.filter(like=".B"), model.parameters.filter(like=".B"), atol=1e-9)
    assert fit.parameters.filter(like=".B", axis=0)["se"].isna().all()


def test_each_way_of_not_converging_has_its_own_reason(monkeypatch):
    fits = [
        ROUGH.fit(LOGS, max_iterations=2),
        ROUGH.fit(LOGS, optimiser=optax.sgd(1e6)),
        ROUGH.fit(LOGS, optimiser=optax.sgd(-0.1), max_iterations=5),
        ROUGH.fit(LOGS, optimiser=optax.sgd(1e-12)),
    ]
    assert [fit.status for fit in fits] == ["iteration limit", "not finite", "objective fell", "stalled"]
    assert len({fit.message for fit in fits}) == 4
    assert not any(fit.converged for fit in fits)
    assert all(fit.loglik >= fit.trace[0] - 1e-6 for fit in fits)

    monkeypatch.setattr(Newton, "step", lambda self, gradient, *others: (-np.sign(gradient), np.ones_like(gradient)))
    assert ROUGH.fit(LOGS, free="emissions.fever").status == "objective fell"


def test_a_law_without_max_grows_as_far_as_it_needs():
    truth = two_states(sojourns={"A": laws.Poisson(60), "B": laws.Poisson(4)})
    start = replace(truth, sojourns={"A": laws.Poisson(8), "B": laws.Poisson(4)})
    fit = start.fit(truth.simulate(8, 500), fixed="emissions")
    assert fit.model.sojourns["A"].rate == pytest.approx(60, abs=3)
    assert fit.model.sojourns["A"].max is None
    assert (np.diff(fit.trace) >= 0).all()


def test_laws_that_grow_apart_keep_their_own_parameters():
    truth = two_states(
        sojourns={"A": laws.Normal(70, 9), "B": laws.Normal(5, 1)}, emissions={"x": Normal({"A": 0, "B": 9}, 1)}
    )
    logs = truth.simulate(8, 500)
    fit = replace(truth, sojourns={"A": laws.Normal(20, 4), "B": laws.Normal(4, 2)}).fit(logs, fixed="emissions")
    assert fit.loglik == pytest.approx(fit.model.score(logs)["loglik"].sum())
    assert fit.model.sojourns["A"].mean == pytest.approx(70, abs=4)


def test_the_scale_of_the_start_does_not_bias_the_estimates():
    logs = two_states().simulate(32, 120)
    known = logs.rename(columns={"true_state": "state"})
    fit = two_states().fit(logs.assign(x=logs["x"] * 1000), labels=known)
    fitted = fit.model.emissions["x"]
    plain = 1000 * known.groupby("state", observed=True)["x"].agg(["mean", "std"])
    assert_allclose([list(fitted.mean.values()), list(fitted.sd.values())], plain.T, atol=3)  # A standard error is 22.
    assert_allclose(
        fit.parameters["se"].filter(like="mean"), plain["std"] / np.sqrt(known["state"].value_counts()), rtol=0.01
    )


def test_impossible_subjects_are_named_and_the_rest_fitted():
    with pytest.raises(SubjectsFailedError, match="user 'b'") as caught:
        CHAIN_H.fit(seen(a="AB", b="AAAA", c="AAB"), prior=0)
    assert_allclose(caught.value.partial.model.sojourns["A"].probs, [0.5, 0.5, 0], atol=1e-9)


def test_personal_models(tmp_path):
    pooled = two_states()
    traits = [{"emissions.x.mean.B": mean, "sojourns.A.scale": scale} for mean in (1.5, 2, 3) for scale in (1, 2, 3)]
    logs = pd.concat(
        pooled.with_parameters(own).simulate(1, 120, seed=user).assign(user=user) for user, own in enumerate(traits)
    )
    options = {"free": list(traits[0]), "prior": 3, "tolerance": 1e-8}
    fit = pooled.personalise(logs, **options)
    assert fit.converged
    for user in (0, 8):
        alone = pooled.fit(logs[logs["user"] == user], **options)
        assert_allclose(fit.model.for_subject(user).parameters, alone.model.parameters, rtol=1e-4)
        assert fit.personal["loglik"][user] == pytest.approx(alone.loglik, abs=1e-3)
    by_gradient = pooled.personalise(logs, method="gradient", **options)
    assert_allclose(by_gradient.personal[options["free"]], fit.personal[options["free"]], rtol=1e-3)

    save_model(fit.model, tmp_path / "model.json")
    stranger = logs[logs["user"] == 0].assign(user=99)
    scores = load_model(tmp_path / "model.json").score(pd.concat([logs, stranger]))["loglik"]
    assert_allclose(scores, [*fit.personal["loglik"], pooled.score(stranger)["loglik"][0]])
    assert accuracy(fit.model.label(logs), logs).accuracy > accuracy(pooled.label(logs), logs).accuracy


def test_a_model_from_the_number_of_states_alone():
    truth = two_states(
        emissions={
            "x": Normal({"A": 50, "B": 60}, 6),
            "mood": Categorical(["up", "down"], {"A": [0.8, 0.2], "B": [0.3, 0.7]}),
        },
        missingness=Missingness({"A": 0.1, "B": 0.4}, {"x": 0.2}),
    )
    logs = truth.simulate(16, 120)
    fit = discover(logs, 2, starts=3)
    assert fit.converged
    assert fit.loglik > truth.score(logs)["loglik"].sum()
    assert_allclose(sorted(fit.model.emissions["x"].mean.values()), [50, 60], atol=1)


def test_the_joint_table_is_a_law_and_learns_dependence(tmp_path):
    pair = MultivariateNormal(["x", "y"], [0, 0], [1, 1], {"A": [0.9], "B": [-0.9]})
    truth = two_states(initial={"A": 1}, emissions={"pair": pair}, missingness=Missingness(0.1, {"x": 0.1}))
    logs, held_out = truth.simulate(32, 120), truth.simulate(32, 120, seed=1)
    independent = replace(truth, emissions={"x": Normal(0, 1), "y": Normal(0, 1)})
    start = independent.with_joint_table(logs, bins={"x": 4, "y": [0]})
    assert len(start.joint.cells) == 4 * 2 + 2 + 1
    assert_allclose(start.score(held_out), independent.score(held_out))

    save_model(start.fit(logs).model, tmp_path / "model.json")
    fitted = load_model(tmp_path / "model.json")
    assert accuracy(independent.label(held_out), held_out).accuracy < 0.65
    assert accuracy(fitted.label(held_out), held_out).accuracy > 0.85

    cell = fitted.joint.cells.index([3, 1])
    within = stats.norm.pdf(2) / stats.norm.sf(fitted.joint.edges["x"][-1]) * stats.norm.pdf(1) / 0.5
    day = pd.DataFrame({"user": [1], "day": 1, "x": 2.0, "y": 1.0})
    assert_allclose(np.exp(fitted.score(day)["loglik"]), fitted.joint.probs["A"][cell] * within)
    drawn = fitted.simulate(20_000, 1)
    in_cell = (drawn["x"] > fitted.joint.edges["x"][-1]) & (drawn["y"] > 0)
    assert in_cell.mean() == pytest.approx(fitted.joint.probs["A"][cell], abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": "emissions.fevre"}, "no parameter's name is, or begins with, 'emissions.fevre'"),
        ({"prior": -1}, "must not be negative"),
        ({"method": "newton"}, "unknown method"),
        ({"optimiser": "adam"}, "one of optax's"),
        ({"method": "gradient", "sojourn_rule": "product"}, "the rules have no gradient"),
        ({"labels": labelled(a="A"), "trust": 2}, "trust must lie between"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        MIXED.fit(LOGS, **options)
