"""The M-step of parameters that have no closed form: one damped Newton step for each law in each state.

Given the E-step, those laws do not interact. So one Hessian-vector product gives a column of every
law's Hessian at once, and it takes only as many products as the largest law has parameters.
"""

import numpy as np

from hsmm_jax.inference.coordinates import Coordinates


class Newton:
    def __init__(self, coordinates: Coordinates) -> None:
        table = coordinates.table.reset_index(drop=True)
        smooth, law = table[~table["counted"]], ["head", "law", "state"]
        self.column = smooth.groupby(law).cumcount().reindex(table.index, fill_value=-1).to_numpy()
        self.directions = coordinates.moves @ (self.column[:, None] == np.arange(self.column.max(initial=0) + 1))
        blocks = [own.to_numpy() for own in smooth.groupby([*law, "block"]).groups.values()]
        self.blocks = [np.array([own for own in blocks if len(own) == size]) for size in {*map(len, blocks)}]
        self.reach = table["reach"].to_numpy()

    def step(self, gradient: np.ndarray, products: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step and the curvature, [coordinate, model], from the products, [direction, coordinate, model].

        `prior` is the prior's curvature. Counted parameters get zeros.
        """
        step, curvature = np.zeros_like(gradient), np.zeros_like(gradient)
        for own in self.blocks:  # [block, coordinate]
            matrices = np.moveaxis(-products[self.column[own][:, None], own[..., None]], -1, 1)
            matrices += prior[own].swapaxes(1, 2)[..., None] * np.eye(own.shape[1])
            sizes, axes = np.linalg.eigh(np.nan_to_num(matrices))
            sizes = abs(sizes) + 1e-10 * (1 + abs(sizes).max(-1, keepdims=True))  # Uphill, even where it is convex.
            full = np.einsum("bmij,bmj->bim", axes, np.einsum("bmij,bim->bmj", axes, gradient[own]) / sizes)
            step[own] = full / np.sqrt(1 + ((full / self.reach[own][..., None]) ** 2).sum(1, keepdims=True))
            curvature[own] = np.einsum("bmij,bmj->bim", axes**2, sizes)
        return step, curvature
