"""Filtering, sampling, forecasts, labels and the tables made from them."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

from hsmm_jax import InputError, Normal, SubjectsFailedError, accuracy, sojourn_table
from hsmm_jax import sojourns as laws
from tests.hsmm.enumeration import enumerate_paths, log
from tests.hsmm.models import CHAIN_H, MIXED, labelled, seen

FEVER = [1.9, 0.4, np.nan, 2.0, 0.1]
LOGS = pd.DataFrame({"user": "ann", "day": range(1, 6), "fever": FEVER})
MODEL = replace(MIXED, missingness=None)
TABLE = np.nan_to_num(stats.norm.logpdf(np.array(FEVER)[:, None], [0, 2, 0.5], 0.8))


def truth_of(table):
    pmfs = [stats.gamma.pdf(range(1, 7), 2, scale=1.5), stats.norm.pdf([1, 2, 3], 2, 1), np.array([0, 1])]
    moves = [[0, 1, 0], [0.4, 0, 0.6], [1, 0, 0]]
    return enumerate_paths(log([0.7, 0.3, 0]), log(moves), [log(pmf / pmf.sum()) for pmf in pmfs], table)


def posterior(truth):
    return {path: np.exp(score - truth.log_likelihood) for path, score in truth.scores.items()}


def test_filtering_and_surprise_use_only_the_days_so_far():
    prefixes = [truth_of(TABLE[:days]) for days in range(1, 6)]
    filtered = MODEL.state_probabilities(LOGS, filtered=True)
    assert_allclose(filtered[list(MODEL.states)], [truth.probabilities[-1] for truth in prefixes])
    expected = -np.diff([0, *(truth.log_likelihood for truth in prefixes)])
    assert_allclose(MODEL.surprise(LOGS)["surprise"], expected, atol=1e-12)


def test_filtering_and_sampling_survive_underflow():
    model = replace(
        CHAIN_H,
        initial={"A": 0.5, "B": 0.5},
        sojourns={"A": laws.Fixed(9), "B": laws.Fixed(9)},
        emissions={"x": Normal({"A": 0, "B": 1}, 0.01)},
    )
    logs = pd.DataFrame({"user": 1, "day": range(7), "x": [0, 0, 1, 1, 1, 1, 1]})
    assert_allclose(model.state_probabilities(logs, filtered=True)["B"], [0, 0, 0, 0.5, 1, 1, 1], atol=1e-9)
    assert set(model.sample_paths(logs, 5)["state"]) == {"B"}


def test_surprise_finds_an_outlier_that_is_ordinary_in_another_state():
    model = replace(
        CHAIN_H,
        sojourns=dict.fromkeys("AB", laws.Uniform(min=20, max=30)),
        emissions={"x": Normal({"A": 0, "B": 5}, 1)},
    )
    logs = model.simulate(1, 200)
    logs.loc[9, "x"] = 5
    assert model.surprise(logs)["surprise"].idxmax() == 9


def test_sampled_paths_follow_the_posterior():
    drawn = MODEL.sample_paths(LOGS, 4000)
    counts = Counter(map(tuple, drawn["state"].cat.codes.to_numpy().reshape(4000, 5).tolist()))
    chances = posterior(truth_of(TABLE))
    assert set(counts) <= set(chances)
    assert min(stats.binomtest(counts[path], 4000, chance).pvalue for path, chance in chances.items()) > 1e-4
    with_others = MODEL.sample_paths(pd.concat([LOGS, LOGS.assign(user="al")]), 40)
    assert with_others.query("user == 'ann'")["state"].tolist() == drawn["state"][:200].tolist()


def test_forecasts():
    assert_allclose(CHAIN_H.forecast(seen(a="AA"), 1)[["day", "ahead", "B"]], [[3, 1, 0.375]])
    assert_allclose(CHAIN_H.forecast(None, 2)[["day", "B"]], [[1, 0], [2, 0.2]])
    truth = truth_of(np.vstack([TABLE, np.zeros((3, 3))]))
    assert_allclose(MODEL.forecast(LOGS, 3)[list(MODEL.states)], truth.probabilities[5:])
    # The future is not a run of blank days, which would be evidence.
    assert_allclose(MIXED.forecast(None, 1)[list(MIXED.states)], [[0.7, 0.3, 0]])


@pytest.mark.parametrize(("target", "avoided"), [(1, None), (0, 2)])
def test_time_to_a_state(target, avoided):
    expected = np.zeros((4, 3))
    for path, chance in posterior(truth_of(np.vstack([TABLE, np.zeros((4, 3))]))).items():
        entries = [
            (day, b) for day, (a, b) in enumerate(itertools.pairwise(path[4:])) if a != b and b in (target, avoided)
        ]
        if entries:
            expected[entries[0]] += chance
    found = MODEL.time_to(LOGS, MODEL.states[target], 4, avoiding=[MODEL.states[avoided]] if avoided else ())
    assert_allclose(found["probability"], expected[:, target], atol=1e-12)
    assert_allclose(found["cumulative"], expected[:, target].cumsum())
    if avoided:
        assert_allclose(found["diverted"], expected[:, avoided].cumsum())


def test_time_to_a_state_for_a_new_subject():
    assert_allclose(CHAIN_H.time_to(None, "B", 4)["probability"], [0, 0.2, 0.3, 0.5], atol=1e-12)
    assert_allclose(CHAIN_H.time_to(None, "A", 4)["probability"], [1, 0, 0, 0], atol=1e-12)
    steady = replace(CHAIN_H, start="equilibrium")  # Its first A began earlier, and is over after a day once in 2.3.
    assert_allclose(steady.time_to(None, "A", 3)["probability"], [0, 0, 0.5 / 2.3], atol=1e-12)


def test_imputation():
    filled = MODEL.impute(LOGS.assign(test=None))
    chances, means = truth_of(TABLE).probabilities, np.array([0, 2, 0.5])
    mean, positive = chances[2] @ means, chances @ [0.1, 0.8, 0.4]
    assert_allclose(filled["fever"], np.nan_to_num(FEVER, nan=mean))
    assert_allclose(filled["fever_sd"], [0, 0, np.sqrt(0.64 + chances[2] @ (means - mean) ** 2), 0, 0])
    assert filled["test"].tolist() == np.where(positive > 0.5, "pos", "neg").tolist()
    assert_allclose(filled["test_probability"], np.maximum(positive, 1 - positive))


def test_an_equilibrium_start():
    model = replace(CHAIN_H, start="equilibrium")
    assert_allclose(np.exp(model.score(seen(a="AB", b="AAB", c="AAA"))["loglik"]), np.array([1, 0.8, 0.5]) / 2.3)
    assert model.label(seen(a="A.BBA"))["state"].tolist() == list("AABBA")
    steady = replace(model, initial={"A": 2.3 / 3.8, "B": 1.5 / 3.8})
    assert_allclose(steady.forecast(None, 6)["A"], 2.3 / 3.8)
    assert_allclose((steady.simulate(4000, 2)["true_state"] == "A").mean(), 2.3 / 3.8, atol=0.02)


def test_an_absorbing_state():
    model = replace(CHAIN_H, transitions={"A": {"B": 1}}, sojourns={**CHAIN_H.sojourns, "B": laws.Absorbing()})
    assert_allclose(np.exp(model.score(seen(a="AA" + "B" * 1000))["loglik"]), 0.3)
    assert set(model.simulate(5, 50).query("day > 3")["true_state"]) == {"B"}
    with pytest.raises(InputError, match="state 'B': it is absorbing"):
        replace(model, transitions=CHAIN_H.transitions)


def test_labels_are_evidence():
    assert_allclose(CHAIN_H.state_probabilities(seen(a="..."), labels=labelled(a="..B"))["B"], [0, 0.25, 1])
    with pytest.raises(SubjectsFailedError, match=r"user 'b'.*with its labels.*from day 4 on") as caught:
        CHAIN_H.label(seen(a="....", b="....."), labels=labelled(a="AB", b="AAAA"))
    assert set(caught.value.partial["user"]) == {"a"}


@pytest.mark.parametrize("rule", ["evidence", "paper"])
def test_trust(rule):
    table, chances, is_label = TABLE.copy(), np.exp(TABLE[1]), np.array([0, 0, 1])
    table[1] = np.log(
        chances * (0.3 / 3 + 0.7 * is_label) if rule == "evidence" else 0.3 * chances / chances.sum() + 0.7 * is_label
    )
    labels = pd.DataFrame({"user": ["ANN"], "day": 2, "state": "Mending"})
    found = MODEL.state_probabilities(LOGS, labels=labels, trust=0.7, label_rule=rule)
    assert_allclose(found[list(MODEL.states)], truth_of(table).probabilities, atol=1e-12)


def test_labels_that_cannot_be_used(caplog):
    CHAIN_H.label(seen(a=".."), labels=labelled(a="ABB", b="A"))
    assert "2 of the labels fall outside" in caplog.text
    for labels, message in [
        (labelled(b="A"), "none of them falls within"),
        (labelled(a="AC"), "labels: column 'state', user 'a', day 2: 'C' is not a known level"),
        (pd.concat([labelled(a="AA"), labelled(a="AB")]), "day 2: two rows for this time disagree"),
    ]:
        with pytest.raises(InputError, match=message):
            CHAIN_H.label(seen(a=".."), labels=labels)


def test_sojourn_table():
    table = sojourn_table(labelled(a="AABA", b="BB").assign(probability=[1, 0.5, 1, 1, 0.2, 0.4]))
    expected = [
        ["a", "A", 1, 2, 2, True, False, 0.75],
        ["a", "B", 3, 3, 1, False, False, 1],
        ["a", "A", 4, 4, 1, False, True, 1],
        ["b", "B", 1, 2, 2, True, True, 0.3],
    ]
    assert_frame_equal(table, pd.DataFrame(expected, columns=table.columns), check_dtype=False)
    by_draw = sojourn_table(CHAIN_H.sample_paths(seen(a="AAB"), 2))
    assert by_draw[["draw", "length"]].to_numpy().tolist() == [[1, 2], [1, 1], [2, 2], [2, 1]]


def test_accuracy():
    labels = labelled(a="AABB", b="A").assign(probability=[0.9, 0.5, 0.6, 1.0, 0.7])
    scores = accuracy(labels, labelled(a="ABBB", c="A"))
    assert_allclose([scores.accuracy, scores.weighted, scores.stated], [0.75, 2.5 / 3, 0.75])
    assert_allclose(scores.by_state[["days", "accuracy", "weighted"]], [[1, 1, 1], [3, 2 / 3, 1.6 / 2.1]])
    assert scores.confusion.to_numpy().tolist() == [[1, 0], [1, 2]]
