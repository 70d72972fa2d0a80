"""The graph of transitions, and the course of a fit."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import MaxNLocator

from hsmm_jax.inference.results import Fit
from hsmm_jax.model import HSMM
from latent_core.style import BLUE, INK, new_figure, panels, styled

_BEND = 0.15


@styled
def plot_transitions(model: HSMM) -> Figure:
    """The states in a ring, each with its mean sojourn. An arrow without a number is certain."""
    size = 3.5 + 0.22 * len(model.states)
    figure, means = new_figure(size, size), model.describe_sojourns()["mean"]
    axes = figure.add_subplot(aspect="equal", xlim=(-1.25, 1.25), ylim=(-1.25, 1.25))
    axes.set_axis_off()
    angles = 2 * np.pi * np.arange(len(model.states)) / len(model.states)
    places = dict(zip(model.states, np.c_[np.sin(angles), np.cos(angles)], strict=True))
    box = {"boxstyle": "round,pad=0.4", "facecolor": "#e3f0f8", "edgecolor": BLUE}
    nodes = {
        state: axes.text(
            place[0],
            place[1],
            f"{state}\n{'absorbing' if np.isinf(means[state]) else f'{means[state]:.3g}'}",
            ha="center",
            va="center",
            bbox=box,
        )
        for state, place in places.items()
    }
    for state, row in model.transitions.items():
        for target, chance in row.items():
            if not chance or target == state:
                continue
            start, end = places[state], places[target]
            arrow = FancyArrowPatch(
                tuple(start),
                tuple(end),
                patchA=nodes[state].get_bbox_patch(),
                patchB=nodes[target].get_bbox_patch(),
                connectionstyle=f"arc3,rad={_BEND}",
                arrowstyle="-|>",
                mutation_scale=10,
                linewidth=0.4 + 1.6 * chance,
                color=INK,
                zorder=4,
            )
            axes.add_patch(arrow)
            if chance < 1:
                length = np.hypot(*(end - start))
                aside = _BEND / 2 + (0.05 / length if length < 0.5 else 0)  # A short arrow has no room for its number.
                middle = (start + end) / 2 + aside * (end - start)[::-1] * [1, -1]
                backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
                axes.text(
                    middle[0], middle[1], f"{chance:.2g}", ha="center", va="center", color=BLUE, bbox=backing, zorder=5
                )
    return figure


@styled
def plot_trace(fit: Fit) -> Figure:
    """The objective, and how far it was from its best, which shows whether the fit had settled."""
    figure, (level, gap) = panels(2, 2, 4, 3)
    figure.suptitle(fit.message.partition(";")[0])
    level.plot(fit.trace, ".-", color=BLUE)
    level.set_ylabel("log-likelihood + log prior")
    level.ticklabel_format(useOffset=False)
    short = fit.trace.max() - fit.trace
    gap.plot(np.log10(short[short > 0]), ".-", color=BLUE)
    gap.set_ylabel("log10 of the distance below the best")
    for axes in level, gap:
        axes.set_xlabel("iteration")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
