"""The truth for small chains: every path, scored one by one in NumPy."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp


@dataclass
class Truth:
    log_likelihood: float
    probabilities: np.ndarray
    initial: np.ndarray
    transitions: np.ndarray
    sojourns: np.ndarray
    scores: dict  # the joint log-probability of each possible path


def enumerate_paths(initial, transitions, sojourns, log_emissions):
    """All arguments are logs; `log_emissions` is [day, state], and `sojourns` a list of pmfs."""
    days, states = log_emissions.shape
    scores, runs_of = {}, {}
    for path in itertools.product(range(states), repeat=days):
        runs = [(state, len(list(run))) for state, run in itertools.groupby(path)]
        if any(length > len(sojourns[state]) for state, length in runs):
            continue
        score = initial[path[0]] + log_emissions[range(days), path].sum()
        for (state, length), (following, _) in itertools.pairwise(runs):
            score += sojourns[state][length - 1] + transitions[state, following]
        state, length = runs[-1]
        score += logsumexp(sojourns[state][length - 1 :])
        if score > -np.inf:
            scores[path], runs_of[path] = score, runs

    truth = Truth(
        logsumexp(list(scores.values())) if scores else -np.inf,
        np.zeros((days, states)),
        np.zeros(states),
        np.zeros((states, states)),
        np.zeros((states, max(map(len, sojourns)))),
        scores,
    )
    for path, runs in runs_of.items():
        weight = np.exp(scores[path] - truth.log_likelihood)
        truth.probabilities[range(days), path] += weight
        truth.initial[path[0]] += weight
        for (state, length), (following, _) in itertools.pairwise(runs):
            truth.transitions[state, following] += weight
            truth.sojourns[state, length - 1] += weight
        state, length = runs[-1]
        tail = sojourns[state][length - 1 :]
        truth.sojourns[state, length - 1 : len(sojourns[state])] += weight * np.exp(tail - logsumexp(tail))
    return truth


def textbook_forward(initial, transitions, sojourns, log_emissions):
    """The log-likelihood and best path's score by the plain recursion, for series too long to enumerate."""
    days, states = log_emissions.shape
    results = []
    for combine in (logsumexp, np.max):
        entering, leaving = np.full((days + 1, states), -np.inf), np.zeros(states)
        entering[0] = initial
        for day in range(days):
            for state, pmf in enumerate(sojourns):
                weights = np.logaddexp.accumulate(pmf[::-1])[::-1] if day == days - 1 else pmf
                starts = day - np.arange(min(len(pmf), day + 1))
                earned = np.cumsum(log_emissions[starts, state])
                leaving[state] = combine(entering[starts, state] + earned + weights[: len(starts)])
            entering[day + 1] = combine(leaving[:, None] + transitions, axis=0)
        results.append(combine(leaving))
    return results


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values, float))


def random_laws(rng, longest, holes=0.0):
    """Random normalised log laws with a zero diagonal; `holes` is the share of other zeros."""

    def law(allowed):
        weights = rng.uniform(0.1, 1, len(allowed)) * allowed * (rng.random(len(allowed)) >= holes)
        weights[rng.choice(np.flatnonzero(allowed))] = 1
        return log(weights / weights.sum())

    states = len(longest)
    return (
        law(np.ones(states)),
        np.array([law(1 - row) for row in np.eye(states)]),
        [law(np.ones(n)) for n in longest],
    )
