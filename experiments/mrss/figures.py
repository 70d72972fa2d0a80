"""Pictures like the paper's Figures 3 to 5."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.mrss.study import SETTINGS, TRAINED
from latent_core.style import BLUE, INK, ORANGE, new_figure, styled

COLOURS = {"MRSS": BLUE, "GLMM": ORANGE, "individual VAR": ORANGE, "pooled VAR": "#009e73"}
PREDICTORS = ["MRSS", "individual VAR", "pooled VAR"]


@styled
def coefficient_figure(results: pd.DataFrame) -> Figure:
    usual, names = (
        dict(zip(["subjects", "times", "treated"], SETTINGS[0], strict=True)),
        ["y1~x1", "y1~x2", "y2~x1", "y3~x1"],
    )
    figure = new_figure(10, 8)
    grid = figure.subplots(len(names), 3, sharey="row", width_ratios=[3, 3, 7])
    for row, name in zip(grid, names, strict=True):
        row[0].set_ylabel(f"error in {name}")
        for axes, varied in zip(row, usual, strict=True):
            own = results.query(
                " and ".join(["name == @name", *(f"{key} == {usual[key]}" for key in usual if key != varied)])
            )
            for shift, method in (-0.2, "MRSS"), (0.2, "GLMM"):
                errors = own[own["method"] == method].dropna(subset="error").groupby(varied)["error"].apply(list)
                _boxes(axes, errors.tolist(), np.arange(len(errors)) + shift, method)
            axes.axhline(0, color=INK, linewidth=0.6)
            axes.set_xticks(range(len(errors)), errors.index)
            axes.set_xlabel(varied if name == names[-1] else "")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    return figure


@styled
def prediction_figure(errors: pd.DataFrame, example: pd.DataFrame) -> Figure:
    """`errors` has a row for each replicate, outcome and period; `example` has one subject's predictions."""
    figure = new_figure(10, 5.5)
    for (above, below), (outcome, own) in zip(figure.subplots(2, 3).T, errors.groupby("outcome"), strict=True):
        for shift, method in zip((-0.27, 0, 0.27), PREDICTORS, strict=True):
            _boxes(above, own.groupby("held_out")[method].apply(list).tolist(), np.arange(2) + shift, method, 0.22)
        above.set(title=outcome, ylim=(0, None), ylabel="mean squared error of the signal")
        above.set_xticks([0, 1], [f"times 2 to {TRAINED}", "held out"])
        rows = example[example["outcome"] == outcome]
        below.fill_between(rows["t"], rows["signal_lower"], rows["signal_upper"], color=BLUE, alpha=0.15, linewidth=0)
        for method in PREDICTORS:
            below.plot(rows["t"], rows[method], color=COLOURS[method], linewidth=1, label=method)
        for arm, face, label in (0, INK, "true signal"), (1, "white", "under treatment"):
            below.plot(
                *rows.loc[rows["a"] == arm, ["t", "truth"]].T.to_numpy(),
                "o",
                color=INK,
                markerfacecolor=face,
                markersize=3.5,
                label=label,
            )
        below.axvline(TRAINED + 0.5, color=INK, linewidth=0.6, linestyle=":")
        below.set(xlabel="t", ylabel="one subject's signal")
    figure.legend(*below.get_legend_handles_labels(), loc="outside upper right", ncols=5, frameon=False)
    return figure


def _boxes(axes: Axes, samples: list, places: np.ndarray, method: str, width: float = 0.32) -> None:
    style = {
        "boxprops": {"facecolor": COLOURS[method]},
        "medianprops": {"color": "black"},
        "flierprops": {"markersize": 2},
    }
    axes.boxplot(samples, positions=places, widths=width, patch_artist=True, label=method, **style)
