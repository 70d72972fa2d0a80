"""Our results, with the paper's numbers where it gives them."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.hsmm.labelling import METHODS
from latent_core.style import BLUE, INK, ORANGE, panels, styled

COLOURS = dict(zip(METHODS, (BLUE, ORANGE, "#009e73"), strict=True))
PAPER = {0.4: 0.85, 0.8: 0.93, 1.0: 0.98}  # occasional, tracking for the fertile window, and with nothing missing


@styled
def labelling(results: dict[str, pd.DataFrame]) -> Figure:
    figure, (assiduity, tracked, calibration, states, *confusions) = panels(6, 3, 4.4, 3.8)
    for method, colour in COLOURS.items():
        assiduity.plot(results["by_assiduity"].loc[method, "accuracy"], "o-", color=colour, label=method)
        own = results["calibration"].loc[method].query("days > 200")
        calibration.plot(own["stated"], own["accuracy"], "o-", color=colour)
        by_state = results["by_state"].loc[method, "accuracy"]
        states.plot(by_state.index.astype(str), by_state, "o", color=colour)
    assiduity.plot(list(PAPER), list(PAPER.values()), "x", color=INK, label="the paper's own cohort")
    assiduity.set(xlabel="assiduity", ylabel="days right")
    assiduity.legend(frameon=False)
    by_set = results["by_assiduity_and_tracked_set"].loc["coupled", "accuracy"].unstack()
    for name, marker in zip(by_set, "o^sD", strict=True):
        tracked.plot(by_set[name], f"{marker}-", color=BLUE, label=name, markerfacecolor="white")
    tracked.set(xlabel="assiduity", ylabel="days right", title="coupled, by tracked set")
    tracked.legend(frameon=False)
    calibration.plot([0, 1], [0, 1], ":", color=INK)
    calibration.set(xlabel="stated probability", ylabel="days right")
    states.set(ylabel="days right, by true state")
    states.tick_params("x", rotation=90)
    for axes, method in zip(confusions, METHODS, strict=False):
        counts = results["confusion"].loc[method]
        axes.imshow(counts.div(counts.sum(axis=1), axis=0), cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(np.arange(len(counts)), counts.columns, rotation=90)
        axes.set_yticks(np.arange(len(counts)), counts.index)
        axes.set(title=method, xlabel="label", ylabel="true state")
    return figure


@styled
def prediction(results: dict[str, pd.DataFrame]) -> Figure:
    figure, (axes,) = panels(1, 1, 6, 4)
    table = results["forecasts_of_irregular_users"].query("`from` > 0")
    for method, colour in COLOURS.items():
        axes.plot(table.loc[method, "mse"], "o-", color=colour, label=method)
    axes.plot(table.loc["coupled", "baseline"], ":", color=INK, label="mean of the last four cycles")
    axes.set(xlabel="day of the fifth cycle", ylabel="squared error in days", ylim=(0, None))
    axes.legend(frameon=False)
    return figure
