"""Draws of hidden paths and of the logs that they leave."""

from collections.abc import Mapping

import jax
import numpy as np
import pandas as pd

from hsmm_jax.components.emissions import Arrays
from hsmm_jax.components.missingness import draw_unseen
from hsmm_jax.components.observation import Term
from hsmm_jax.kernels import Chain
from hsmm_jax.specification import Specification
from latent_core import cells
from latent_core.errors import InputError
from latent_core.panel import Table, as_frame, find_column


def simulate_logs(model: Specification, lengths: np.ndarray, covariates: Table | None, seed: int) -> pd.DataFrame:
    given = _covariates([name for term in model.terms() for name in term.covariates], covariates, lengths)
    states, values = draw_logs(model, lengths, given, np.random.default_rng(seed))
    users = np.repeat(np.arange(len(lengths)), lengths)
    keys = {"user": users + 1, "day": np.arange(len(users)) - (np.cumsum(lengths) - lengths)[users] + 1}
    laws = {column: law for name, law in model.emissions.items() for column in law.names(name)}
    if clash := {*keys, "true_state"} & {*laws, *given}:
        raise InputError(f"simulated logs need the column name '{min(clash)}' for themselves; rename that variable")
    logged = {column: law.decode(values[column]) for column, law in laws.items()}
    return pd.DataFrame(keys | given | logged | {"true_state": pd.Categorical.from_codes(states, model.states)})


def draw_logs(
    model: Specification, lengths: np.ndarray, covariates: Mapping[str, np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each day's state, and each column's values as numbers."""
    layout = model.layout()
    terms, states = (
        layout.observation.fill(layout.working).terms,
        draw_states(model.chain, lengths, rng) % len(model.states),
    )
    values = (
        _draw_joint(model, terms, states, rng)
        if model.joint
        else _draw_independent(model, terms, states, covariates, rng)
    )
    return states, dict(
        zip((own for name, law in model.emissions.items() for own in law.names(name)), values, strict=True)
    )


def draw_states(chain: Chain, lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each day's state, one subject after another."""
    initial, transitions, sojourns = (
        np.exp(law).cumsum(-1) for law in (chain.initial, chain.transitions, chain.sojourns)
    )

    def pick(cumulative: np.ndarray) -> int:
        return int(cumulative.searchsorted(rng.random() * cumulative[-1], "right"))

    states, is_absorbing = np.empty(lengths.sum(), int), np.diagonal(chain.transitions) == 0
    for end, length in zip(np.cumsum(lengths), lengths, strict=True):
        day, state = end - length, pick(initial)
        while day < end:
            stop = end if is_absorbing[state] else min(day + 1 + pick(sojourns[state]), end)
            states[day:stop] = state
            day, state = stop, pick(transitions[state])
    return states


def on_days(term: Term, states: np.ndarray, covariates: Mapping[str, np.ndarray]) -> Arrays:
    """The parameters that apply on days with these states."""
    return jax.tree.map(lambda part: part[..., states, 0], term).parameters(covariates)


def _draw_independent(
    model: Specification,
    terms: list[Term],
    states: np.ndarray,
    covariates: Mapping[str, np.ndarray],
    rng: np.random.Generator,
) -> np.ndarray:
    """[column, day]"""
    pairs = zip(model.emissions.values(), terms, strict=False)
    values = np.concatenate([law.draw(on_days(term, states, covariates), rng) for law, term in pairs])
    if model.missingness is not None:
        values[draw_unseen(on_days(terms[len(model.emissions)], states, covariates), rng)] = np.nan
    return values


def _draw_joint(model: Specification, terms: list[Term], states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    assert model.joint is not None
    table, rows = model.joint, np.empty(len(states), int)
    for state, probs in enumerate(np.exp(terms[-1].arrays["probs"][..., 0]).T):
        rows[states == state] = rng.choice(len(probs), np.count_nonzero(states == state), p=probs)
    values, listed = np.empty((len(model.emissions), len(states))), rows < len(table.cells)
    for place, (name, law) in enumerate(model.emissions.items()):
        parameters = on_days(terms[place], states[listed], {})
        values[place, listed] = table.draw_within(name, law, parameters, rows[listed], rng, place)
    waiting = np.flatnonzero(~listed)
    for _ in range(100_000):  # The other cells follow the independent laws.
        if not len(waiting):
            return values
        values[:, waiting] = _draw_independent(model, terms, states[waiting], {}, rng)
        waiting = waiting[table.find(dict(zip(model.emissions, values[:, waiting], strict=True))) < len(table.cells)]
    raise InputError("the joint table gives its unlisted cells a probability, but the emissions hardly ever reach them")


def _covariates(names: list[str], table: Table | None, lengths: np.ndarray) -> dict[str, np.ndarray]:
    frame, found = pd.DataFrame() if table is None else as_frame(table), {}
    for name in names:
        column = find_column(frame, name)
        if column is None or len(column) not in (len(lengths), lengths.sum()):
            raise InputError(
                f"covariates must have a column '{name}', and a row for each subject or for each of their days"
            )
        try:
            values = cells.parse_numbers(column)
            cells.refuse_where(np.isnan(values), lambda row: "the covariate is missing")
        except cells.BadCellError as bad:
            raise InputError(f"column '{name}', data row {bad.row + 1}: {bad.problem}") from None
        found[name] = values if len(values) == lengths.sum() else np.repeat(values, lengths)
    return found
