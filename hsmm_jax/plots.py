"""Pictures of logs and their labels."""

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from hsmm_jax.components.emissions import Categorical
from hsmm_jax.model import HSMM
from latent_core.errors import InputError
from latent_core.panel import Table


@rc_context({"text.parse_math": False, "font.size": 8})
def plot_log(model: HSMM, logs: Table, *, subject: str = "user", time: str | None = None) -> Figure:
    """One subject's log, a band per variable, above the states' probabilities and the labelled path."""
    prepared = model.read(logs, subject=subject, time=time)
    if len(prepared.lengths) > 1:
        raise InputError(f"plot one {subject} at a time; the table has {len(prepared.lengths)}")
    labels = model.label(logs, subject=subject, time=time, all_probabilities=True)
    days, bands = labels[prepared.panel.time].to_numpy(), len(prepared.variables)

    figure = Figure((11, 3.5 + 0.75 * bands), dpi=120, layout="constrained")
    *variable_axes, state_axes = figure.subplots(bands + 1, sharex=True, height_ratios=[1] * bands + [4.5])
    figure.suptitle(f"{subject} {prepared.panel.subjects[0]}")
    for axes, name, values in zip(variable_axes, prepared.variables, prepared.values.T, strict=True):
        axes.plot(days, values, "o", markersize=2.5, color="#333333")
        axes.set_ylabel(name, fontweight="bold")
        if isinstance(emission := model.emissions[name], Categorical):
            axes.set_yticks(range(len(emission.levels)), emission.levels)
            axes.set_ylim(-0.6, len(emission.levels) - 0.4)

    rows, probabilities = np.arange(len(model.states)), labels[[f"p_{state}" for state in model.states]]
    shades = state_axes.pcolormesh(days, rows, probabilities.T, cmap="Blues", vmin=0, vmax=1, shading="nearest")
    state_axes.plot(days, labels["state"].cat.codes, ".", markersize=2.5, color="#e69f00", label="label")
    state_axes.set_yticks(rows, model.states)
    state_axes.set(xlabel=prepared.panel.time, ylim=(len(rows) - 0.5, -0.5))
    state_axes.legend(loc="lower right", markerscale=3)
    figure.colorbar(shades, ax=state_axes, label="probability", pad=0.01)
    figure.align_ylabels()
    return figure
