"""Sojourn laws, emission laws and the joint table."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hsmm_jax.components.emissions import Categorical
from hsmm_jax.components.sojourns import Absorbing
from hsmm_jax.model import HSMM
from hsmm_jax.simulate import on_days
from latent_core.errors import InputError, require_one_of
from latent_core.style import BLUE, ORANGE, panels, styled

_DRAWS = 50_000  # for each state's histogram


@styled
def plot_sojourns(model: HSMM, compare: HSMM | None = None) -> Figure:
    """Each state's law, with that of `compare`, such as the start of a fit, as a line."""
    states = [state for state, law in model.sojourns.items() if not isinstance(law, Absorbing)]
    figure, grid = panels(max(len(states), 1), 5, 2.3, 1.9)
    for axes, state in zip(grid, states, strict=False):
        ends = []
        for own, colour in (model, BLUE), (compare, ORANGE):
            if own is not None and state in own.sojourns:
                pmf = np.exp(own.sojourns[state].log_pmf())
                axes.stairs(pmf, np.arange(len(pmf) + 1) + 0.5, color=colour, fill=colour == BLUE)
                ends += list(pmf.cumsum().searchsorted([0.0005, 0.9995]) + 1)
        axes.set(title=state, xlim=(max(min(ends) - 2, 0), max(ends) + 2))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.supxlabel("length" if compare is None else "length (line: the model compared)")
    figure.supylabel("probability")
    return figure


@styled
def plot_emissions(model: HSMM) -> Figure:
    """Each variable's law in each state, with covariates at 0, and the chances of not logging."""
    layout, rows, rng = model.layout(), np.arange(len(model.states)), np.random.default_rng(0)
    terms = layout.observation.fill(layout.working).terms
    columns = [column for name, law in model.emissions.items() for column in law.names(name)]
    figure, grid = panels(len(columns) + (model.missingness is not None), 3, 3.6, 1.5 + 0.22 * len(rows))
    places = dict(zip(columns, grid, strict=False))
    for (name, law), term in zip(model.emissions.items(), terms, strict=False):
        at_zero = dict.fromkeys(term.covariates, np.zeros(1))
        if isinstance(law, Categorical):
            _stacked_bars(places[name], law.levels, np.exp(on_days(term, rows, at_zero)["probs"]))
            continue
        for column, draws in zip(term.columns, law.draw(on_days(term, rows.repeat(_DRAWS), at_zero), rng), strict=True):
            _ridges(places[column], draws.reshape(len(rows), -1))
    if model.missingness is not None:
        term = terms[len(model.emissions)]
        logs = on_days(term, rows, dict.fromkeys(term.covariates, np.zeros(1)))
        chances = np.exp([logs[name][0] for name in ("p", *(f"q{index}" for index in range(len(columns))))])
        figure.colorbar(grid[-1].imshow(chances.T, cmap="Blues", vmin=0, vmax=1, aspect="auto"))
        grid[-1].set_xticks(range(len(chances)), ["nothing logged", *columns], rotation=30, ha="right")
    for axes, title in zip(grid, [*columns, "chance of being missing"], strict=False):
        axes.set_yticks(rows, model.states)
        axes.set(title=title, ylim=(len(rows) - 0.5, -0.5))
    return figure


def _stacked_bars(axes: Axes, levels: Sequence[str], chances: np.ndarray) -> None:
    colours = colormaps["viridis"](np.linspace(0.95, 0.05, len(levels)))
    bars = [
        axes.barh(range(len(own)), own, left=end - own, color=colour)
        for own, end, colour in zip(chances, chances.cumsum(0), colours, strict=True)
    ]
    axes.legend(
        bars, map(str, levels), loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=2, ncols=3, frameon=False
    )
    axes.set_xlim(0, 1)


def _ridges(axes: Axes, draws: np.ndarray) -> None:
    low, high = np.quantile(draws, 0.001, axis=1).min(), np.quantile(draws, 0.999, axis=1).max()
    edges = np.linspace(low, high, 60)
    if (draws == draws.round()).all():
        edges = np.arange(low.round() - 0.5, high + 1.5, np.ceil((high - low + 1) / 60))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for row, own in enumerate(draws):
        counts = np.histogram(own, edges)[0]
        axes.stairs(row + 0.45 - 0.9 * counts / max(counts.max(), 1), edges, baseline=row + 0.45, fill=True, color=BLUE)


@styled
def plot_joint(model: HSMM, x: str | None = None, y: str | None = None) -> Figure:
    """In each state, the table's probabilities for two variables, by default the first two."""
    names, table = list(model.emissions), model.joint
    if table is None or len(names) < 2:
        raise InputError("the model has no joint table of two or more variables; see HSMM.with_joint_table")
    x = x or next(name for name in names if name != y)
    y = y or next(name for name in names if name != x)
    ticks: dict[str, list[Any]] = {}
    for name in x, y:
        require_one_of("variable", name, names)
        ends = itertools.pairwise([-np.inf, *table.edges.get(name, ()), np.inf])
        ticks[name] = [
            *getattr(model.emissions[name], "levels", (f"{low:.3g} to {high:.3g}" for low, high in ends)),
            "missing",
        ]
    cells, chances = np.array(table.cells), np.zeros((len(ticks[y]), len(ticks[x]), len(model.states)))
    listed = np.transpose([table.probs[state][:-1] for state in model.states])
    np.add.at(chances, (cells[:, names.index(y)], cells[:, names.index(x)]), listed)

    figure, grid = panels(len(model.states), 4, 3.6, 3.2)
    for index, axes in enumerate(grid):
        shades = axes.imshow(
            chances[..., index], cmap="Blues", vmin=0, vmax=chances.max(), origin="lower", aspect="auto"
        )
        axes.set_xticks(range(len(ticks[x])), ticks[x], rotation=45, ha="right")
        axes.set_yticks(range(len(ticks[y])), ticks[y])
        axes.set(title=model.states[index], xlabel=x, ylabel=y)
    figure.colorbar(shades, ax=grid, label="probability")
    return figure
