"""Algebra on small matrices [..., i, j, lane] and vectors [..., i, lane].

Written out over the small axes, each operation is one vector loop over the lanes. A batched matrix
product would instead make one library call for every tiny matrix.
"""

from jax import Array

from latent_core.compute import add_up


def dot(a: Array, b: Array) -> Array:
    return add_up(a[..., k, :] * b[..., k, :] for k in range(a.shape[-2]))


def apply(matrix: Array, vector: Array) -> Array:
    return dot(matrix, vector[..., None, :, :])


def product(a: Array, b: Array) -> Array:
    return add_up(outer(a[..., k, :], b[..., k, :, :]) for k in range(a.shape[-2]))


def outer(a: Array, b: Array) -> Array:
    return a[..., :, None, :] * b[..., None, :, :]


def flip(matrix: Array) -> Array:
    return matrix.swapaxes(-3, -2)


def sandwich(a: Array, middle: Array) -> Array:
    return product(product(a, middle), flip(a))
