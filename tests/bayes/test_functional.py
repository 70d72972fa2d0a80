"""Bound models under the user's own transformations."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers

from mrss_jax import MRSS, InputError
from tests.hsmm.models import MIXED
from tests.mrss.test_fit import grid
from tests.mrss.test_kernels import along, central_difference
from tests.mrss.test_structure import gaussian

TWO = MRSS(states=["s"], outcomes=gaussian(y="x + s") | {"n": {"family": "poisson", "formula": "s"}}, fixed={"y~s": 1})
TWO_VALUES = {"y~Intercept": 1, "y~x": 2, "variance[y]": 0.5, "n~Intercept": 0.5, "n~s": 0.4}
TWO_VALUES |= {"transition[s,s]": 0.7, "noise[s,s]": 0.5, "initial_variance[s]": 1}


class Hsmm:
    extra, changed = "log_emissions", "emissions.fever.mean.ill"

    def table(self, seed=0):
        return MIXED.simulate(3, [16, 9, 12], seed=seed)

    def bind(self, table, **options):
        return MIXED.bind(table, **options)

    def loglik(self, table, changes):
        return MIXED.with_parameters(changes).score(table)["loglik"]


class Mrss:
    extra, changed = "offsets", "n~s"

    def table(self, seed=0):
        return TWO.simulate(grid(3, 8).drop([15, 18]), TWO_VALUES, seed=seed)

    def bind(self, table, **options):
        return TWO.bind(table, TWO_VALUES, **options)

    def loglik(self, table, changes):
        return TWO.log_likelihood(table, TWO_VALUES | changes, likelihood="laplace")["loglik"]


both = pytest.mark.parametrize("case", [Hsmm(), Mrss()], ids=["hsmm", "mrss"])


@both
def test_vmap_over_parameter_sets_subjects_and_replicates(case, x64):
    tables = [case.table(seed) for seed in range(2)]
    (bound, other), values = map(case.bind, tables), np.array([0.2, 0.9, 1.5])
    expected = np.array([case.loglik(tables[0], {case.changed: own}) for own in values])
    assert_allclose(jax.jit(jax.vmap(bound.log_likelihood))({case.changed: values}), expected, atol=1e-6)
    assert_allclose(jax.jit(bound.log_likelihood)({case.changed: values}), expected.diagonal(), atol=1e-6)
    by_subject = jax.jit(jax.vmap(bound.log_likelihood, (0, -1)))({case.changed: values}, bound.data)
    assert_allclose(by_subject, expected.diagonal(), atol=1e-6)
    replicates = jax.tree.map(lambda *parts: jnp.stack(parts), bound.data, other.data)
    found = jax.jit(jax.vmap(bound.log_likelihood, (None, 0)))(bound.parameters, replicates)
    assert_allclose(found, [case.loglik(own, {}) for own in tables], atol=1e-6)


@both
def test_derivatives_in_the_parameters_and_in_the_inputs(case, x64):
    bound, rng = case.bind(case.table()), np.random.default_rng(0)
    shape = (16, 3, 3) if case.extra == "log_emissions" else (8, 2, 3)
    point = jax.jit(bound.unconstrain)(bound.parameters), rng.normal(size=shape) / 4
    assert jax.jit(bound.constrain)(point[0]) == pytest.approx(bound.parameters)

    @jax.jit
    def total(point):
        return bound.log_likelihood(bound.constrain(point[0]), **{case.extra: point[1]}).sum()

    gradient, direction = jax.jit(jax.grad(total)), jax.tree.map(lambda part: rng.normal(size=part.shape), point)
    assert_allclose(along(gradient(point), direction), central_difference(total, point, direction), rtol=1e-6)
    hessian = jax.jit(jax.hessian(lambda vector: total((vector, point[1]))))(point[0])
    expected = central_difference(lambda vector: gradient((vector, point[1]))[0], point[0], direction[0])
    assert_allclose(hessian @ direction[0], expected, atol=1e-5)


@both
def test_float32_is_refused_unless_it_is_asked_for(case):
    table = case.table()
    with pytest.raises(InputError, match="precision='float32'"):
        jax.jit(case.bind(table).log_likelihood)({})
    bound = case.bind(table, precision="float32")
    value, slope = jax.jit(jax.value_and_grad(lambda own: bound.log_likelihood({case.changed: own}).sum()))(0.9)
    assert value.dtype == np.float32
    assert value == pytest.approx(case.loglik(table, {case.changed: 0.9}).sum(), rel=1e-4)
    assert slope == pytest.approx(
        central_difference(lambda own: case.loglik(table, {case.changed: own}).sum(), 0.9, 1, 1e-4), rel=1e-2
    )


def test_offsets_follow_the_models_order_of_outcomes(x64):
    table = Mrss().table()
    bound = Mrss().bind(table, inputs="x")
    offsets = bound.data.inputs * np.array([[1.5], [0]])
    assert_allclose(bound.log_likelihood({}, offsets=offsets), Mrss().loglik(table, {"y~x": 3.5}), atol=1e-6)
    smoothed, draws = bound.smooth({}), bound.sample_states(jax.random.key(0), {}, draws=4000)
    assert_allclose(smoothed.signals[:, 1, 0], 0.5 + 0.4 * smoothed.mode[:, 0, 0])
    states = replace(TWO, fixed=TWO.fixed | TWO_VALUES).fit(table, likelihood="laplace").states(table)
    assert_allclose(draws.mean(0)[:, 0, 0], states["s"][:8], atol=0.04)
    sampled = TWO.log_likelihood(table, TWO_VALUES, draws=4000)
    assert_allclose(
        bound.log_likelihood({}, key=jax.random.key(0), draws=4000), sampled["loglik"], atol=6 * sampled["error"].max()
    )


def test_smoothing_and_paths_with_an_equilibrium_start(x64):
    model, table = replace(MIXED, start="equilibrium"), Hsmm().table()
    bound, expected = model.bind(table), model.state_probabilities(table)[list(model.states)][:16]
    assert_allclose(bound.smooth({})[..., 0], expected, atol=1e-9)
    paths = bound.sample_states(jax.random.key(0), {}, draws=4000)
    assert_allclose(jax.nn.one_hot(paths[..., 0], 3).mean(0), expected, atol=0.04)
    assert (paths[:, 9:, 1] == -1).all()


def test_priors_give_valid_models_in_numpyro(x64):
    drawn = handlers.seed(MIXED.bind(Hsmm().table(), fixed="transitions.ill.well").sample_parameters, 0)()
    assert "transitions.ill.mending" not in drawn
    assert drawn["initial.well"] + drawn["initial.ill"] == pytest.approx(1)

    model = MRSS(states=["s"], outcomes=gaussian(u="s", v="s", w="s"), errors="full")
    data = grid(3, 8).assign(**dict(zip("uvw", np.random.default_rng(0).normal(size=(3, 24)), strict=True)))
    bound = model.bind(data)
    drawn = jax.tree.map(float, handlers.seed(bound.sample_parameters, 0)())
    assert np.isfinite(model.log_likelihood(data, drawn | {"u~s": 1}, likelihood="laplace")["loglik"]).all()
    assert bound.constrain(bound.unconstrain(drawn)) == pytest.approx(drawn)
    assert handlers.substitute(bound.sample_parameters, bound.site_values(drawn))() == pytest.approx(drawn)
