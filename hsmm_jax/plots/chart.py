"""One subject's log and its labels, like a fertility chart."""

from typing import Unpack

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hsmm_jax.components.emissions import Categorical
from hsmm_jax.components.observation import LABEL
from hsmm_jax.logs import Reading
from hsmm_jax.model import HSMM
from latent_core.errors import InputError
from latent_core.panel import Table
from latent_core.style import INK, ORANGE, new_figure, styled


@styled
def plot_log(model: HSMM, logs: Table, *, labelled: pd.DataFrame | None = None, **reading: Unpack[Reading]) -> Figure:
    """A band per variable, above the states' probabilities and the labelled path.

    Those are the model's, or come from `labelled`: any method's labels with `all_probabilities`.
    """
    prepared = model.read(logs, **reading)
    panel = prepared.panel
    if len(prepared.lengths) > 1:
        raise InputError(f"plot one {panel.subject} at a time; the table has {len(prepared.lengths)}")
    labels = model.label(logs, all_probabilities=True, **reading) if labelled is None else labelled
    if not {panel.subject, panel.time, "state", *(f"p_{state}" for state in model.states)} <= set(labels):
        raise InputError("labelled must come from label(..., all_probabilities=True), with these logs' columns")
    labels = prepared.keys().merge(labels, "left")
    bands = {
        column: model.emissions[name] for name in prepared.variables for column in model.emissions[name].names(name)
    }
    days, rows = labels[panel.time].to_numpy(), np.arange(len(model.states))

    heights = [1] * len(bands) + [0.8 + 0.2 * len(rows)]
    figure = new_figure(11, 0.6 + 0.75 * sum(heights))
    *variable_axes, state_axes = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    figure.suptitle(f"{panel.subject} {panel.subjects[0]}")
    for axes, (name, emission) in zip(variable_axes, bands.items(), strict=True):
        axes.plot(days, prepared.columns[name], "o", markersize=2.5, color=INK)
        axes.set_ylabel(name, fontweight="bold")
        if isinstance(emission, Categorical):
            axes.set_yticks(range(len(emission.levels)), emission.levels)
            axes.set_ylim(-0.6, len(emission.levels) - 0.4)

    probabilities = labels[[f"p_{state}" for state in model.states]]
    shades = state_axes.pcolormesh(days, rows, probabilities.T, cmap="Blues", vmin=0, vmax=1, shading="nearest")
    state_axes.plot(
        days,
        labels["state"].astype(object).map({state: row for row, state in enumerate(model.states)}),
        ".",
        markersize=2.5,
        color=ORANGE,
        label="the model's label",
    )
    if LABEL in prepared.columns:
        state_axes.plot(days, prepared.columns[LABEL], "s", markersize=5, color=ORANGE, fillstyle="none", label="given")
    state_axes.set_yticks(rows, model.states)
    state_axes.set(xlabel=panel.time, ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside lower right", ncols=2, markerscale=1.5, frameon=False)
    figure.colorbar(shades, ax=state_axes, label="probability", pad=0.01)
    figure.align_ylabels()
    return figure
