from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from hsmm_jax import kernels
from hsmm_jax.kernels import Chain
from hsmm_jax.kernels.routes import sparse_pairs
from hsmm_jax.kernels.semirings import LOGARITHMIC, SCALED
from hsmm_jax.kernels.smoothing import smooth
from latent_core.errors import InputError
from tests.hsmm.enumeration import enumerate_paths, log, random_laws, textbook_forward

pytestmark = pytest.mark.usefixtures("x64")
seeds = st.integers(0, 2**32 - 1)


@partial(jax.jit, static_argnames=("ring", "count"))
def smooth_in(ring, chain, table, lengths, count):
    return smooth(ring, chain.normalised(), table, lengths, count=count)


def random_case(seed, longest, days, subjects=3, spread=2.0, holes=0.0):
    rng = np.random.default_rng(seed)
    laws = random_laws(rng, longest, holes)
    table = spread * rng.normal(size=(days, len(longest), subjects))
    table[rng.random(table.shape) < holes / 4] = -np.inf
    lengths = np.array([days, *rng.integers(1, days + 1, subjects - 1)])
    padded = np.where(np.arange(days)[:, None, None] < lengths, table, np.nan)
    return laws, padded, lengths


@pytest.mark.parametrize(("longest", "days"), [((3, 1, 9), 7), ((2, 18), 12)])
@settings(max_examples=15)
@given(seed=seeds, spread=st.sampled_from([2.0, 500.0]), holes=st.sampled_from([0.0, 0.3]))
def test_everything_matches_the_enumeration_of_paths(longest, days, seed, spread, holes):
    laws, table, lengths = random_case(seed, longest, days, spread=spread, holes=holes)
    chain = Chain.padded(*laws)
    loglik = kernels.log_likelihood(chain, table, lengths)
    probabilities = np.asarray(kernels.state_probabilities(chain, table, lengths))
    counts = kernels.expected_counts(chain, table, lengths)
    likeliest = kernels.viterbi(chain, table, lengths)
    most_correct = kernels.most_correct_path(chain, table, probabilities, lengths)

    for subject, length in enumerate(lengths):
        truth = enumerate_paths(*laws, table[:length, :, subject])
        assert_allclose(loglik[subject], truth.log_likelihood, atol=1e-10, rtol=0)
        if not truth.scores:
            assert np.isnan(probabilities[:length, :, subject]).all()
            assert likeliest.score[subject] == -np.inf
            assert (likeliest.states[:, subject] == -1).all()
            continue
        assert_allclose(probabilities[:length, :, subject], truth.probabilities, atol=1e-10)
        assert not probabilities[length:, :, subject].any()
        for name, values in counts._asdict().items():
            assert_allclose(values[..., subject], getattr(truth, name), atol=1e-10)

        best = max(truth.scores.values())
        assert_allclose(likeliest.score[subject], best, atol=1e-10, rtol=0)
        assert truth.scores[tuple(likeliest.states[:length, subject].tolist())] == best
        assert (likeliest.states[length:, subject] == -1).all()
        correct = {path: truth.probabilities[range(length), path].sum() for path in truth.scores}
        chosen = tuple(most_correct.states[:length, subject].tolist())
        assert_allclose([correct[chosen], most_correct.score[subject]], max(correct.values()), atol=1e-9)


LONG = (1, 8, 9, 10, 40)


@settings(max_examples=5)
@given(seed=seeds)
def test_long_series_match_the_textbook_recursion(seed):
    laws, table, lengths = random_case(seed, LONG, 101, spread=1.0)
    chain = Chain.padded(*laws)
    scaled = smooth_in(SCALED, chain, table, lengths, count=True)
    exact = smooth_in(LOGARITHMIC, chain, table, lengths, count=True)
    path = kernels.viterbi(chain, table, lengths)
    assert scaled.certified.all()
    for fast, slow in zip(jax.tree.leaves(scaled), jax.tree.leaves(exact), strict=True):
        assert_allclose(fast, slow, atol=1e-10)
    for subject, length in enumerate(lengths):
        own = table[:length, :, subject]
        loglik, best = textbook_forward(*laws, own)
        on_path = np.where(np.arange(len(LONG)) == path.states[:length, subject, None], own, -np.inf)
        assert_allclose(scaled.log_likelihood[subject], loglik, atol=1e-10)
        assert_allclose([path.score[subject], textbook_forward(*laws, on_path)[0]], best, atol=1e-10)


@pytest.mark.parametrize("spread", [1.0, 500.0], ids=["scaled", "logarithmic"])
def test_listed_routes_and_a_chain_for_each_subject(spread):
    rng, states = np.random.default_rng(0), 26
    possible = np.roll(np.eye(states, dtype=bool), 1, 1)
    possible[1:9, 0] = possible[12, 14:20] = True  # a hub in each direction
    cases = [random_laws(rng, (2, 3) * 12 + (1, 12)) for _ in range(2)]
    cases = [(first, np.where(possible, moves, -np.inf), pmfs) for first, moves, pmfs in cases]
    cases = [(first, jax.nn.log_softmax(moves), pmfs) for first, moves, pmfs in cases]
    chain = Chain.padded(*jax.tree.map(lambda *laws: np.stack(laws, -1), *cases), sparse_pairs(possible))
    table = spread * rng.normal(size=(30, states, 2))
    truth = np.array([textbook_forward(*laws, table[..., subject]) for subject, laws in enumerate(cases)])
    assert_allclose(kernels.viterbi(chain, table).score, truth[:, 1])
    assert_allclose(kernels.log_likelihood(chain, table), truth[:, 0])
    counts, first = kernels.expected_counts(chain, table), cases[0]
    nudged = [first[1] + step * (np.arange(states) == 0) for step in (1e-5, -1e-5)]
    up, down = (textbook_forward(first[0], moves, first[2], table[..., 0])[0] for moves in nudged)
    assert_allclose(counts.transitions[:, 0, 0].sum(), (up - down) / 2e-5, atol=1e-5)


def test_filtering_and_sampling():
    laws, table, lengths = random_case(4, (3, 1, 9), 7)
    chain, own = Chain.padded(*laws), table[..., 0]
    expected = [enumerate_paths(*laws, own[: day + 1]).probabilities[-1] for day in range(7)]
    assert_allclose(kernels.filtered_probabilities(chain, table, lengths)[..., 0], expected, atol=1e-12)
    paths = kernels.sample_paths(jax.random.key(0), 4000, chain, table, lengths)[..., 0]
    assert_allclose(jax.nn.one_hot(paths, 3).mean(1), enumerate_paths(*laws, own).probabilities, atol=0.03)


def two_separate_paths(advantages):
    """Two states that outlast the series; `advantages` is the second's log emission on each day."""
    days = len(advantages)
    chain = Chain.padded(log([0.5, 0.5]), log([[0, 1], [1, 0]]), [log(np.arange(days) == days - 1)] * 2)
    return chain, np.stack([np.zeros(days), advantages], 1)[..., None]


def test_a_path_that_trails_by_over_800_and_then_is_the_only_one():
    chain, table = two_separate_paths(np.repeat([-60.0, 0, 0, 0], 16))
    table[-1, 0] = -np.inf
    assert_allclose(kernels.log_likelihood(chain, table), np.log(0.5) - 960, rtol=1e-13)


def test_a_winning_path_that_underflows_in_both_directions():
    chain, table = two_separate_paths(np.repeat([-60.0, 70, 70, -60], 16))
    assert_allclose(kernels.log_likelihood(chain, table), np.log(0.5) + 320, rtol=1e-13)
    assert_allclose(kernels.state_probabilities(chain, table)[:, 1], 1)


def test_a_far_outlier_has_a_finite_gradient():
    chain = Chain.padded(log([0.5, 0.5]), log([[0, 1], [1, 0]]), [log([1])] * 2)

    def loglik(means):
        return kernels.log_likelihood(chain, jax.scipy.stats.norm.logpdf(100.0, means)[None, :, None])[0]

    value, gradient = jax.value_and_grad(loglik)(jnp.array([0.0, 1.0]))
    assert value == pytest.approx(-4902.112086, abs=1e-6)
    assert_allclose(gradient, [0, 99], atol=1e-9)


@pytest.mark.parametrize("spread", [1.0, 500.0], ids=["scaled", "logarithmic"])
def test_derivatives_match_finite_differences(spread):
    laws, table, lengths = random_case(1, (3, 1, 12), 20, spread=spread, holes=0.1)
    point, rng = (Chain.padded(*laws), table), np.random.default_rng(0)
    assert smooth_in(SCALED, *point, lengths, count=False).certified.all() == (spread == 1)
    direction = jax.tree.map(lambda values: rng.normal(size=values.shape), point)

    def central_difference(function):
        up, down = (function(jax.tree.map(lambda p, d, h=h: p + h * d, point, direction)) for h in (1e-5, -1e-5))
        return (up - down) / 2e-5

    value, slope = derivatives_along(point, direction, lengths)
    assert np.isfinite(value).all()
    assert_allclose(slope, central_difference(lambda at: derivatives_along(at, direction, lengths)[0]), atol=2e-6)


@jax.jit
def derivatives_along(point, direction, lengths):
    """Three functions and their slopes, in reverse mode; the last slope is a second derivative."""

    def slope(function):
        return lambda at: sum(map(jnp.vdot, jax.tree.leaves(jax.grad(function)(at)), jax.tree.leaves(direction)))

    def loglik(at):
        return kernels.log_likelihood(*at, lengths) @ jnp.array([1.0, 0.5, 2.0])

    def occupancy(at):
        return kernels.state_probabilities(*at, lengths)[:, 0].sum()

    first, second = jax.jvp(slope(loglik), (point,), (direction,))
    return jnp.stack([loglik(point), occupancy(point), first]), jnp.stack([first, slope(occupancy)(point), second])


def test_vmap_over_chains_tables_and_lengths():
    cases = [random_case(seed, (3, 1, 9), 7, spread=spread) for seed, spread in [(0, 1.0), (1, 500.0)]]
    inputs = [(Chain.padded(*laws), table, lengths) for laws, table, lengths in cases]
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *inputs)
    logliks = jax.jit(jax.vmap(kernels.log_likelihood))(*stacked)
    scores = jax.jit(jax.vmap(kernels.viterbi))(*stacked).score
    for index, (laws, table, lengths) in enumerate(cases):
        truths = [enumerate_paths(*laws, table[:length, :, subject]) for subject, length in enumerate(lengths)]
        assert_allclose(logliks[index], [truth.log_likelihood for truth in truths])
        assert_allclose(scores[index], [max(truth.scores.values()) for truth in truths])


def test_the_best_score_has_the_best_path_as_its_gradient():
    laws, table, lengths = random_case(2, (3, 1, 9), 7)
    chain = Chain.padded(*laws)
    gradient = jax.grad(lambda table: kernels.viterbi(chain, table, lengths).score.sum())(table)
    assert_allclose(gradient, jax.nn.one_hot(kernels.viterbi(chain, table, lengths).states, 3, axis=1))


def test_an_impossible_subject_leaves_the_others_gradients_alone():
    laws, table, lengths = random_case(3, (3, 1, 9), 7)
    spoilt, lengths = table.copy(), jnp.array(lengths)
    spoilt[0, :, 1] = -np.inf
    gradient = jax.jit(jax.grad(lambda chain, table: kernels.log_likelihood(chain, table, lengths)[0]))
    assert_allclose(
        *(gradient(Chain.padded(*laws), logs).sojourns for logs in (spoilt, table)), atol=1e-10, equal_nan=False
    )


def test_nan_in_the_input_is_nan_in_the_result():
    laws, table, lengths = random_case(3, (3, 1, 9), 7)
    table[0, 1, 0] = np.nan
    chain = Chain.padded(*laws)
    for result in kernels.log_likelihood(chain, table, lengths), kernels.viterbi(chain, table, lengths).score:
        assert np.isnan(result).tolist() == [True, False, False]


def test_refusals():
    laws, table, lengths = random_case(3, (3, 1, 9), 7)
    chain = Chain.padded(*laws)
    with pytest.raises(InputError, match="day, 3 states, subject"):
        kernels.log_likelihood(chain, table[:, :2], lengths)
    with pytest.raises(InputError, match="between 0 and the 7 days"):
        kernels.viterbi(chain, table, lengths + 1)
    with jax.enable_x64(False), pytest.raises(InputError, match="float64"):
        kernels.log_likelihood(chain, table, lengths)
