from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from latent_core.errors import InputError
from mrss_jax import kernels
from mrss_jax.kernels import Design, Outcomes, Parameters, System, build_system
from mrss_jax.kernels.kalman import kalman_filter
from mrss_jax.kernels.system import PADDING
from tests.mrss import dense

pytestmark = pytest.mark.usefixtures("x64")
seeds = st.integers(0, 2**32 - 1)
MIXED, GAUSSIAN = ("poisson", "gaussian", "bernoulli", "bernoulli"), ("gaussian",) * 3
posterior_of, system_of = jax.jit(kernels.laplace_posterior), jax.jit(build_system)


def random_case(seed, families, rank=3, rows=7, states=3, subjects=3):
    """Full matrices, gates, gaps, repeated times, empty cells and unequal lengths."""
    rng, count = np.random.default_rng(seed), len(families)

    def covariance():
        root = rng.normal(size=(states, rank)) / 2
        return root @ root.T

    parameters = Parameters(
        rng.normal(size=(count, states, 2)) / 2,
        rng.normal(size=(count, 2)) / 2,
        rng.uniform(0.3, 2, count),
        0.5 * np.eye(states) + rng.uniform(-0.2, 0.2, (states, states)),
        rng.normal(size=states) / 3,
        covariance(),
        rng.normal(size=states),
        covariance(),
    )
    lengths = np.array([rows, *rng.integers(1, rows + 1, subjects - 1)])
    present = np.arange(rows)[:, None] < lengths
    steps = np.where(present, rng.choice([0, 1, 1, 2, 7], (rows, subjects)), PADDING)
    design = Design(steps, rng.integers(0, 2, (rows, 2, subjects)) * 1.0, rng.normal(size=(rows, 2, subjects)), 3)
    draw = {
        "gaussian": rng.standard_normal,
        "bernoulli": lambda n: rng.random(n) < 0.5,
        "poisson": lambda n: rng.poisson(4, n),
    }
    values = np.stack([draw[name]((rows, subjects)) for name in families], 1) * 1.0
    values[(rng.random(values.shape) < 0.2) | ~present[:, None]] = np.nan
    return (jax.tree.map(lambda part: part[..., None], parameters), design, Outcomes.of(families, values), lengths)


def one_subject(tree, subject, length):
    return jax.tree.map(lambda part: np.asarray(part)[:length, ..., subject], tree)


def model_s(families, values, loading=1.0):
    """One time point, and one N(0, 1) state on which every outcome loads."""
    cells, one = (1, len(families), 1), np.ones((1, 1, 1, 1))
    system = System(0 * one, 0 * one[0], one, np.full(cells, loading)[..., None], np.zeros(cells), np.ones(cells))
    return system, Outcomes.of(families, np.reshape(values, cells))


@pytest.mark.parametrize("families", [MIXED, GAUSSIAN])
@settings(max_examples=10)
@given(seed=seeds, rank=st.sampled_from([0, 1, 3]))
def test_laplace_matches_dense_algebra(families, seed, rank):
    parameters, design, outcomes, lengths = random_case(seed, families, rank)
    system = system_of(parameters, design)
    posterior, likelihood = posterior_of(system, outcomes), kernels.laplace_likelihood(system, outcomes)
    for subject, length in enumerate(lengths):
        own, values = one_subject((system, outcomes.values), subject, length)
        loglik, mode, covariance = dense.laplace(own, families, values)
        assert_allclose([posterior.log_likelihood[subject], likelihood[subject]], loglik, atol=1e-9, rtol=0)
        assert_allclose(posterior.mode[:length, :, subject], mode, atol=1e-9)
        blocks = np.einsum("titj->tij", covariance.reshape(length, 3, length, 3))
        assert_allclose(posterior.covariance[:length, ..., subject], blocks, atol=1e-9)


def test_filter_smoother_and_gaps_match_statsmodels():
    parameters, design, outcomes, _ = random_case(4, GAUSSIAN)
    steps = np.tile(np.array([[0], [1], [7], [2], [1], [5], [6]]), 3)
    system = system_of(parameters, replace(design, steps=steps))
    shared, own = jax.tree.map(lambda part: part[..., 0], (parameters, system))
    times = steps[:, 0].cumsum()
    values, loadings = np.full((times[-1] + 1, 3), np.nan), np.zeros((3, 3, times[-1] + 1))
    values[times], loadings[..., times] = (outcomes.values[..., 0] - own.offsets, np.moveaxis(own.loadings, 0, -1))

    peer = KalmanSmoother(3, 3)
    peer.bind(values)
    peer.design, peer.obs_cov, peer.selection = loadings, np.diag(shared.variances), np.eye(3)
    peer.transition, peer.state_intercept, peer.state_cov = shared.transition, shared.drift, shared.noise
    peer.initialize_known(shared.initial_mean, shared.initial_variance)
    truth = peer.smooth()

    posterior = posterior_of(system, outcomes)
    filtered = kalman_filter(system, outcomes.expand(system, outcomes.guess(system)).readings)
    assert_allclose(posterior.log_likelihood[0], truth.llf, rtol=1e-11)
    for ours, theirs in [
        (filtered.mean, truth.filtered_state),
        (filtered.covariance, truth.filtered_state_cov),
        (posterior.mode, truth.smoothed_state),
        (posterior.covariance, truth.smoothed_state_cov),
    ]:
        assert_allclose(ours[..., 0], np.moveaxis(theirs[..., times], -1, 0), atol=1e-10)


def test_no_observation_noise_across_a_gap():
    one = np.ones((1, 1, 1))
    parameters = Parameters(one[None], 0 * one, 0 * one[0], 0.5 * one, 0 * one[0], 0.75 * one, 0 * one[0], one)
    design = Design.of(np.array([[0], [3]]), np.ones((2, 1, 1)), np.ones((2, 1, 1)))
    outcomes = Outcomes.of(["gaussian"], np.ones((2, 1, 1)))
    assert_allclose(kernels.laplace_likelihood(build_system(parameters, design), outcomes), -2.718892, atol=1e-6)
    assert np.isnan(kernels.laplace_likelihood(build_system(parameters, replace(design, step_bits=1)), outcomes))


@pytest.mark.parametrize(("count", "mode", "loglik"), [(3, 0.792060, -2.520014), (1000, 6.900831, -31.658470)])
@pytest.mark.parametrize("start", [0.0, -30.0, 30.0])
def test_the_mode_is_found_from_far_away(count, mode, loglik, start):
    posterior = posterior_of(*model_s(["poisson"], [count]), np.full((1, 1, 1), start))
    assert_allclose([posterior.mode.item(), posterior.log_likelihood.item()], [mode, loglik], atol=1e-6)


def test_step_control_stops_newton_from_cycling_on_binary_values():
    posterior = posterior_of(*model_s(["bernoulli"] * 2, [0, 1], loading=30.0), np.full((1, 2, 1), 10.0))
    assert_allclose(posterior.mode, 0, atol=1e-12)


def test_a_failed_search_is_nan():
    assert np.isnan(posterior_of(*model_s(["poisson"], [3]), np.full((1, 1, 1), 600.0)).log_likelihood).all()


def random_direction(parameters, rng):
    direction = jax.tree.map(lambda part: rng.normal(size=part.shape), parameters)
    symmetric = {
        name: (part := getattr(direction, name)) + part.swapaxes(0, 1) for name in ("noise", "initial_variance")
    }
    return direction._replace(**symmetric)


def central_difference(function, point, direction, step=1e-6):
    up, down = (function(jax.tree.map(lambda p, d, h=h: p + h * d, point, direction)) for h in (step, -step))
    return (up - down) / (2 * step)


def along(gradient, direction):
    return sum(map(jnp.vdot, jax.tree.leaves(gradient), jax.tree.leaves(direction)))


@pytest.mark.parametrize("families", [MIXED, GAUSSIAN])
def test_laplace_gradient_and_hessian_match_finite_differences(families):
    parameters, design, outcomes, _ = random_case(5, families)
    if families == GAUSSIAN:  # One outcome has no noise, which needs a state that moves and is always seen.
        parameters = parameters._replace(variances=parameters.variances * [[1], [0], [1]])
        design = replace(design, steps=np.where(design.steps == 0, 1, design.steps), gates=design.gates + 1)
    rng = np.random.default_rng(0)

    @jax.jit
    def total(parameters):
        return kernels.laplace_likelihood(build_system(parameters, design), outcomes) @ jnp.array([1.0, 0.5, 2.0])

    gradient, direction = jax.jit(jax.grad(total)), random_direction(parameters, rng)
    for name in Parameters._fields[:-1]:  # There are no ordinal widths here.
        only = jax.tree.map(np.zeros_like, direction)._replace(**{name: getattr(direction, name)})
        assert_allclose(along(gradient(parameters), only), central_difference(total, parameters, only), rtol=1e-6)
    second = along(jax.jvp(gradient, (parameters,), (direction,))[1], direction)
    assert_allclose(
        second, central_difference(lambda at: along(gradient(at), direction), parameters, direction), rtol=1e-6
    )


def test_sampled_gradient_matches_finite_differences():
    parameters, design, outcomes, _ = random_case(6, MIXED)

    proposal = jax.jit(kernels.match_moments)(system_of(parameters, design), outcomes)

    @jax.jit
    def total(parameters):
        system = build_system(parameters, design)
        return kernels.sampled_likelihood(jax.random.key(0), system, outcomes, 20, proposal).log_likelihood.sum()

    direction = random_direction(parameters, np.random.default_rng(0))
    assert_allclose(
        along(jax.grad(total)(parameters), direction), central_difference(total, parameters, direction), rtol=1e-6
    )


def test_vmap_over_parameter_sets():
    cases = [random_case(seed, MIXED)[:3] for seed in (1, 2)]

    def loglik(parameters, design, outcomes):
        return kernels.laplace_likelihood(build_system(parameters, design), outcomes)

    together = jax.jit(jax.vmap(loglik))(*jax.tree.map(lambda *parts: jnp.stack(parts), *cases))
    assert_allclose(together, [loglik(*case) for case in cases], rtol=1e-10)


@pytest.mark.parametrize("rank", [1, 3])
def test_the_simulation_smoother_has_the_joint_posterior(rank):
    parameters, design, outcomes, _ = random_case(7, GAUSSIAN, rank)
    system, count = system_of(parameters, design), 40_000
    draws = np.asarray(kernels.sample_states(jax.random.key(1), system, outcomes, count))[..., 0].reshape(count, -1)
    own, values = one_subject((system, outcomes.values), 0, 7)
    _, mode, covariance = dense.laplace(own, GAUSSIAN, values)
    sd = np.sqrt(np.diag(covariance))
    assert (abs(draws.mean(0) - mode.ravel()) < 4.5 * sd / np.sqrt(count)).all()
    assert (abs(np.cov(draws.T) - covariance) < 4.5 * np.outer(sd, sd) * np.sqrt(2 / count)).all()


@pytest.mark.parametrize(
    ("families", "values", "exact"),
    [
        (["poisson"], [3], -2.516535),
        (["bernoulli"], [1], np.log(0.5)),
        (["gaussian", "bernoulli", "poisson"], [0.5, 1, 3], -4.019334),
    ],
)
def test_sampling_removes_the_laplace_error(families, values, exact):
    case = model_s(families, values)
    sampled = kernels.sampled_likelihood(jax.random.key(0), *case, 2_000_000)
    assert abs(sampled.log_likelihood - exact) < 4 * sampled.error < abs(kernels.laplace_likelihood(*case) - exact)


def test_sampled_likelihood_and_its_error_match_quadrature_over_three_times():
    copies, values, slope = 400, np.array([[1, 0], [np.nan, 4], [0, 2.0]]), 0.8
    one = np.ones((1, 1, 1))
    parameters = Parameters(
        np.ones((2, 1, 1, 1)),
        np.zeros((2, 1, 1)),
        np.ones((2, 1)),
        slope * one,
        0 * one[0],
        0.36 * one,
        0 * one[0],
        one,
    )
    design = Design(np.ones((3, copies), int), np.ones((3, 1, copies)), np.ones((3, 1, copies)), 1)
    outcomes = Outcomes.of(["bernoulli", "poisson"], np.repeat(values[..., None], copies, -1))
    sampled = kernels.sampled_likelihood(jax.random.key(2), build_system(parameters, design), outcomes, 2000)

    nodes, weights = special.roots_hermitenorm(60)
    grid = np.stack(np.meshgrid(nodes, nodes, nodes), -1) @ linalg.cholesky(linalg.toeplitz(slope ** np.arange(3)))
    chance = np.nanprod(stats.bernoulli.pmf(values[:, 0], special.expit(grid)), -1)
    chance *= stats.poisson.pmf(values[:, 1], np.exp(grid)).prod(-1)
    exact = np.log(np.einsum("ijk,i,j,k", chance, *[weights / weights.sum()] * 3))

    spread = sampled.log_likelihood.std()
    assert abs(sampled.log_likelihood.mean() - exact) < 4 * spread / np.sqrt(copies)
    assert 0.8 < np.sqrt((sampled.error**2).mean()) / spread < 1.25
    # Mirrored pairs at worst halve the effective size's promise about the error.
    assert (sampled.error**2 <= 2.01 * (1 / sampled.effective_size - 1 / 2000)).all()
    assert (sampled.effective_size < 2000).all()


def test_refusals():
    case = model_s(["poisson"], [3])
    with pytest.raises(InputError, match="must be 0 or 1"):
        model_s(["bernoulli"], [2])
    with pytest.raises(InputError, match="even number"):
        kernels.sampled_likelihood(jax.random.key(0), *case, 7)
    with jax.enable_x64(False), pytest.raises(InputError, match="float64"):
        kernels.laplace_likelihood(*case)
