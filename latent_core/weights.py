"""The quality of importance weights, and resampling by them."""

import numpy as np
from scipy.special import softmax


def pareto_k(largest: np.ndarray) -> np.ndarray:
    """The shape of the weights' tail, from the largest log weights on the first axis. Over 0.7 is heavy.

    The estimate is Zhang and Stephens' (2009), with the weak prior of Vehtari et al. (2024).
    The smallest weight is the threshold.
    """
    ordered = np.sort(largest, 0)
    excess = np.exp(ordered[1:] - ordered[-1]) - np.exp(ordered[0] - ordered[-1])
    count, points = len(excess), 30 + int(np.sqrt(len(excess)))
    with np.errstate(all="ignore"):
        offsets = 1 - np.sqrt(points / (np.arange(points) + 0.5))
        rates = 1 / excess[-1] + np.multiply.outer(offsets, 1 / (3 * excess[int(count / 4 + 0.5) - 1]))
        shapes = np.array([np.log1p(-rate * excess).mean(0) for rate in rates])
        rate = (softmax(count * (np.log(-rates / shapes) - shapes - 1), 0) * rates).sum(0)
        shape = (count * np.log1p(-rate * excess).mean(0) + 5) / (count + 10)
    return np.where(excess[-1] > 1e-9, shape, np.nan)  # Equal weights have no tail.


def tail_size(draws: int) -> int:
    """How many log weights `pareto_k` should be given."""
    return min(int(np.ceil(min(draws / 5, 3 * np.sqrt(draws)))) + 1, draws)


def resampled(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, as many indices in proportion to its weights. They stay in order, so a chain is still a chain."""
    count = log_weights.shape[1]
    shares = softmax(log_weights, 1).cumsum(1)
    return np.array([own.searchsorted((rng.random() + np.arange(count)) / count) for own in shares]).clip(max=count - 1)
