import numpy as np
from numpy.testing import assert_allclose
from scipy import optimize

from latent_core.optimise import Point, maximise


def climb(value, gradient, start, most_iterations=500):
    def objective(position):
        return Point(position, value(position), np.reshape(gradient(position), (-1, 1)))

    return maximise(objective, objective(np.array(start, float)), most_iterations)


def valley(most_iterations):
    return climb(lambda x: -optimize.rosen(x), lambda x: -optimize.rosen_der(x), [-1.2, 1], most_iterations)


def test_a_curved_valley():
    optimum = valley(500)
    assert optimum.status == "converged"
    assert_allclose(optimum.point.position, 1, atol=5e-3)
    assert_allclose(optimum.information, optimize.rosen_hess(optimum.point.position), rtol=1e-3)


def test_the_iteration_limit():
    assert (valley(3).status, valley(3).iterations) == ("iteration limit", 3)


def test_a_start_on_a_saddle():
    optimum = climb(
        lambda x: -(x[0] ** 2) - (x[1] ** 2 - 1) ** 2, lambda x: [-2 * x[0], -4 * x[1] * (x[1] ** 2 - 1)], [1, 0]
    )
    assert optimum.status == "converged"
    assert_allclose(abs(optimum.point.position), [0, 1], atol=5e-3)


def test_a_curved_ridge_is_no_peak():
    optimum = climb(lambda x: -1e4 * (x.prod() - 1) ** 2, lambda x: -2e4 * (x.prod() - 1) * x[::-1], [2, 1])
    assert optimum.status == "undetermined"
    assert optimum.flat_directions().shape == (2, 1)


def test_a_wall_of_nan_is_no_peak():
    optimum = climb(lambda x: -((x[0] - 3) ** 2) if x[0] < 1 else np.nan, lambda x: -2 * (x - 3), [0])
    assert optimum.status == "stalled"
    assert optimum.point.position[0] < 1


def test_a_gradient_that_misleads_is_no_peak():
    assert climb(lambda x: -(x[0] ** 2), lambda x: -2 * (x - 5), [1]).status == "stalled"
