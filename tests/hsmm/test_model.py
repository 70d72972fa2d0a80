from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

from hsmm_jax import Categorical, InputError, Missingness, Normal, SubjectsFailedError, load_model, save_model
from hsmm_jax import sojourns as laws
from tests.hsmm.enumeration import enumerate_paths, log
from tests.hsmm.models import CHAIN_H, MIXED, seen


def test_unequal_lengths_in_any_order():
    logs = seen(a="AA", b="AB", c="A" + "." * 300, d="A")
    assert_allclose(np.exp(CHAIN_H.score(logs.sample(frac=1, random_state=0))["loglik"]), [0.8, 0.2, 1, 1])


def test_blank_days_follow_the_chain():
    chances = CHAIN_H.state_probabilities(seen(a="AA.", b="..", c="..B")).set_index(["user", "day"])["B"]
    assert_allclose(chances[[("a", 3), ("b", 2), ("c", 2)]], [0.375, 0.2, 0.25])


def test_a_blank_day_is_evidence():
    model = replace(CHAIN_H, initial={"A": 0.5, "B": 0.5}, missingness=Missingness(p={"A": 0.8, "B": 0.2}))
    assert_allclose(np.exp(model.score(seen(a="."))["loglik"]), 0.5)
    assert_allclose(model.state_probabilities(seen(a="."))["A"], 0.8)


@pytest.mark.parametrize("missingness", [MIXED.missingness, None])
@pytest.mark.parametrize("variables", [["test", "fever"], ["fever"]])
def test_mixed_variables_match_enumeration(missingness, variables):
    test, fever = ["pos", None, None, "neg", None, "pos", None], [1.9, 2.2, np.nan, np.nan, np.nan, 0.1, -0.4]
    logs = pd.DataFrame({"user": 1, "day": range(11, 18), "test": test, "fever": fever}).drop(index=2)
    p, q = np.array([0.6, 0.1, 0.3]), {"test": np.array([0.9, 0.3, 0.5]), "fever": 0.2}
    table = []
    for result, degrees in zip(test, fever, strict=True):
        densities = {
            "test": {"pos": np.array([0.1, 0.8, 0.4]), "neg": np.array([0.9, 0.2, 0.6])}.get(result),
            "fever": None if np.isnan(degrees) else stats.norm.pdf(degrees, [0, 2, 0.5], 0.8),
        }
        logged = [name for name in variables if densities[name] is not None]
        chance = np.prod([np.ones(3), *(densities[name] for name in logged)], 0)
        if missingness:
            for name in variables:
                chance = chance * (1 - q[name] if name in logged else q[name])
            chance = (1 - p) * chance + p * (not logged)
        table.append(chance)
    pmfs = [stats.gamma.pdf(range(1, 7), 2, scale=1.5), stats.norm.pdf([1, 2, 3], 2, 1), np.array([0, 1])]
    moves = [[0, 1, 0], [0.4, 0, 0.6], [1, 0, 0]]
    truth = enumerate_paths(log([0.7, 0.3, 0]), log(moves), [log(pmf / pmf.sum()) for pmf in pmfs], log(table))

    model, logs = replace(MIXED, missingness=missingness), logs[["user", "day", *variables]]
    scores, counts = model.score(logs, best_path=True), model.expected_counts(logs)
    assert_allclose(scores.iloc[0, 1:].tolist(), [truth.log_likelihood, max(truth.scores.values())])
    assert_allclose(counts.initial, truth.initial, atol=1e-12)
    assert_allclose(counts.transitions, truth.transitions, atol=1e-12)
    assert_allclose(counts.sojourns.T, truth.sojourns, atol=1e-12)
    merit = {"viterbi": truth.scores.get, "most-correct": lambda path: truth.probabilities[range(7), path].sum()}
    for kind, key in merit.items():
        labels, best = model.label(logs, path=kind, all_probabilities=True), max(truth.scores, key=key)
        assert labels["day"].tolist() == list(range(11, 18))
        assert labels["state"].tolist() == [model.states[state] for state in best]
        assert_allclose(labels["probability"], truth.probabilities[range(7), best])
        assert_allclose(labels.filter(like="p_"), truth.probabilities, atol=1e-12)


def test_many_levels():
    probs = np.random.default_rng(0).dirichlet(np.ones(30), 2)
    model = replace(CHAIN_H, emissions={"seen": Categorical(list(range(30)), {"A": probs[0], "B": probs[1]})})
    logs = pd.DataFrame({"user": range(30), "day": 1, "seen": np.arange(30.0)})
    assert_allclose(np.exp(model.score(logs)["loglik"]), probs[0])


def test_underflow_is_repaired():
    model = replace(
        CHAIN_H,
        initial={"A": 0.5, "B": 0.5},
        sojourns={"A": laws.Fixed(9), "B": laws.Fixed(9)},
        emissions={"x": Normal({"A": 0, "B": 1}, 0.01)},
    )
    values = np.array([0, 0, 1, 1, 1, 1, 1, 0, 0])
    logs = pd.DataFrame({"user": 1, "day": range(9), "x": values})
    assert_allclose(model.score(logs)["loglik"], np.log(0.5) + stats.norm.logpdf(values, 1, 0.01).sum(), rtol=1e-13)
    assert set(model.label(logs)["state"]) == {"B"}


def test_an_impossible_log_is_named_and_the_others_are_kept():
    logs = seen(a="AB", b="ABAAAAB", c="B")
    with pytest.raises(SubjectsFailedError, match=r"user 'b'.*from day 6 on \(1 more") as caught:
        CHAIN_H.label(logs)
    assert caught.value.partial["state"].tolist() == ["A", "B"]
    assert "from day 1 on" in caught.value.failures["reason"][1]
    with pytest.raises(SubjectsFailedError) as caught:
        CHAIN_H.expected_counts(logs)
    assert_allclose(caught.value.partial.transitions, [[0, 1], [0, 0]])


def test_simulation_follows_the_model():
    logs = MIXED.simulate(200, 300, seed=1)
    assert_frame_equal(logs, MIXED.simulate(200, 300, seed=1))
    ill = logs[logs["true_state"] == "ill"]
    found = [
        ill["test"].notna().mean(),
        (ill["test"].dropna() == "pos").mean(),
        ill["fever"].mean(),
        ill["fever"].std(),
    ]
    assert_allclose(found, [0.9 * 0.7, 0.8, 2, 0.8], atol=0.025)
    runs = (
        logs["true_state"].groupby((logs["true_state"] != logs["true_state"].shift()).cumsum()).agg(["first", "size"])
    )
    shares = runs[runs["first"] == "ill"]["size"].value_counts(normalize=True)[[1, 2, 3]]
    assert_allclose(shares, stats.norm.pdf([1, 2, 3], 2) / stats.norm.pdf([1, 2, 3], 2).sum(), atol=0.025)
    labels = MIXED.label(logs)
    assert (labels["state"] == logs["true_state"]).mean() == pytest.approx(labels["probability"].mean(), abs=0.01)


def test_saving(tmp_path):
    save_model(MIXED, tmp_path / "model.json")
    assert load_model(tmp_path / "model.json") == MIXED
    text = (tmp_path / "model.json").read_text()
    for old, new, message in [
        ('"version": 1', '"version": 99', "format version 99"),
        ('"gamma"', '"os.system"', "unknown family"),
        ('"shape"', '"shap"', "unknown setting"),
        ("{", "[", "not a saved"),
    ]:
        (tmp_path / "bad.json").write_text(text.replace(old, new))
        with pytest.raises(InputError, match=message):
            load_model(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": {"A": {"A": 0.5, "B": 0.5}, "B": {"A": 1}}}, "state 'A': it has a transition to itself"),
        ({"transitions": {"A": {"B": 1}, "B": {"A": 0.9}}}, "state 'B': .* sum to 0.9"),
        ({"transitions": {"A": {"C": 1}, "B": {"A": 1}}}, "unknown state .*'C'"),
        ({"transitions": {"A": {"B": 1}}}, "nothing is given for state 'B'"),
        ({"initial": {"A": 2, "B": -1}}, "negative"),
        ({"sojourns": {"A": laws.Gamma(-1, 1, max=5), "B": laws.Fixed(1)}}, "state 'A': shape must be positive"),
        ({"sojourns": {"A": laws.Fixed(1), "B": laws.Uniform(min=5, max=2)}}, "state 'B': max must be"),
        ({"emissions": {"x": Normal(0, {"A": 1, "B": 0})}}, "variable 'x': sd in state 'B' must be positive"),
        ({"emissions": {"x": Categorical(["u", "v"], {"A": [1, 0], "B": [1]})}}, "state 'B' must have one entry"),
        ({"missingness": Missingness(p=1.5)}, "p in state 'A' must lie between 0 and 1"),
        ({"missingness": Missingness(q={"sen": 0.5})}, "unknown variable .*'sen'"),
    ],
)
def test_invalid_models(change, message):
    with pytest.raises(InputError, match=message):
        replace(CHAIN_H, **change)
