"""Draws of states and outcomes on a table's subjects, times and covariates."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import jax
import numpy as np
import pandas as pd

from latent_core.batches import plan_batches
from latent_core.errors import InputError, NumericalError
from latent_core.panel import Panel, Table
from mrss_jax.components.parameters import split_arrays
from mrss_jax.components.specification import Specification
from mrss_jax.kernels import Outcomes, build_system, sample_states
from mrss_jax.signals import Signal
from mrss_jax.study import Levels, Study, ordinal_levels

_build_system = jax.jit(build_system)


def simulate_study(
    model: Specification, design: Table, parameters: Mapping[str, float], levels: Levels | None, seed: int
) -> pd.DataFrame:
    panel, rng = Panel(design, model.subject, model.time), np.random.default_rng(seed)
    needs: dict[str, set[Any]] = {
        outcome.name: {factor.column for term in outcome.terms for factor in term.factors} | {outcome.sizes} - {None}
        for outcome in model.parsed
    }
    table = panel.keys(panel.codes, panel.steps)
    for name in sorted(set().union(*needs.values()) - {*needs, *model.states, *table}):
        table[name] = panel.column(name).array
    # Until they are drawn, the outcomes hold a value that their families allow.
    ordinal = {
        outcome.name: ordinal_levels(outcome, levels, panel)
        for outcome in model.parsed
        if outcome.family.name == "ordinal"
    }
    table = table.assign(
        **{
            outcome.name: ordinal.get(outcome.name, [float(outcome.family.name == "gamma")])[0]
            for outcome in model.parsed
        }
    )
    study = Study(model, table, levels, ordinal)
    values = study.parameters.values(parameters)
    by_name = dict(zip(study.parameters.names, values, strict=True))
    states = _draw_states(study, values, rng)

    try:  # An outcome that gates others is drawn before them.
        order = list(
            TopologicalSorter({name: sorted(used & needs.keys()) for name, used in needs.items()}).static_order()
        )
    except CycleError as error:
        raise InputError(
            f"cannot simulate outcomes that depend on each other: {', '.join(error.args[1][1:])}"
        ) from None
    for outcome in sorted(model.parsed, key=lambda outcome: order.index(outcome.name)):
        signal = Signal.of(study, outcome, Panel(table, model.subject, model.time), needed=True)
        signals = signal.at(by_name, states)
        try:
            drawn = outcome.family.draw(signals, signal.sizes, signal.shape(by_name), rng)
            table[outcome.name] = _as_typed(signal.levels)[drawn] if signal.levels else drawn
        except ValueError:
            raise NumericalError(f"cannot draw '{outcome.name}': its signal reaches {signals.max():.3g}") from None
    return table.assign(**{f"true_{state}": path for state, path in zip(model.states, states.T, strict=True)})


def _as_typed(levels: Sequence[str]) -> Any:
    is_numeric = all(level.lstrip("-").replace(".", "", 1).isdigit() for level in levels)
    return pd.to_numeric(levels) if is_numeric else pd.Categorical(levels, levels, ordered=True)


def _draw_states(study: Study, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[row, state]. With nothing observed, the simulation smoother draws from the prior."""
    parameters = split_arrays(study.parameters.to_flat(values)[:, None], study.parameters.shapes)
    states = np.empty((len(study.panel), len(study.model.states)))
    with jax.enable_x64(True):
        for batch in plan_batches(study.panel.lengths, cells=2**16, most_lanes=1024, shape_price=10**7):
            design, outcomes = study.pack(batch)
            unseen = Outcomes.of(["gaussian"] * len(study.outcomes), np.full(outcomes.values.shape, np.nan))
            key = jax.random.key(rng.integers(2**32))
            batch.unpack(np.asarray(sample_states(key, _build_system(parameters, design), unseen, 1))[0], states)
    if not np.isfinite(states).all():
        raise NumericalError("cannot draw the states: they explode over these times")
    return states
