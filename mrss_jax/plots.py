"""Pictures of a fit and of the tables that its methods return."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from latent_core.cells import as_text
from latent_core.documents import as_names
from latent_core.errors import InputError, require_one_of
from latent_core.style import BLUE, INK, ORANGE, new_figure, styled
from mrss_jax.components.names import spelling
from mrss_jax.results import Fit

MOST_SUBJECTS, MOST_BARS, MOST_POINTS, LAGS = 8, 100, 5000, 10
Subjects = Sequence[Any] | None
"""By default the first four."""


@styled
def plot_states(states: pd.DataFrame, subjects: Subjects = None) -> Figure:
    """From `Fit.states`: each state over time, with its band."""
    names = [name for name in states.columns[2:] if f"{name}_lower" in states]
    if not names:
        raise InputError("the table has no states")
    figure = new_figure(1, 1)
    for axes, name, rows in _by_subject(figure, states, names, subjects):
        _band(axes, rows.iloc[:, 1], rows[name], rows[f"{name}_lower"], rows[f"{name}_upper"], "posterior mean")
    return _with_legend(figure)


@styled
def plot_forecast(forecast: pd.DataFrame, subjects: Subjects = None) -> Figure:
    """From `Fit.forecast`, or several of its tables joined: each outcome's values, and what was predicted."""
    figure = new_figure(1, 1)
    for axes, name, rows in _by_subject(figure, forecast, forecast["outcome"].unique(), subjects, "none"):
        own = rows[rows["outcome"] == name]
        _band(axes, own.iloc[:, 1], own["mean"], own["lower"], own["upper"], "predicted mean")
        axes.plot(own.iloc[:, 1], own["observed"], ".", color=ORANGE, markersize=4, label="observed")
    return _with_legend(figure)


@styled
def plot_effects(effects: pd.DataFrame, subjects: Subjects = None) -> Figure:
    """From `Fit.effects`: subjects' effects over time, or else each group's average."""
    keys, names = list(effects.columns[: effects.columns.get_loc("outcome")]), effects["outcome"].unique()
    if len(keys) == 2 and effects[keys[1]].dtype.kind in "iufM" and effects[keys[1]].nunique() > 2:
        figure = new_figure(1, 1)
        for axes, name, rows in _by_subject(figure, effects, names, subjects):
            own = rows[rows["outcome"] == name]
            axes.axhline(0, color=INK, linewidth=0.6)
            _band(axes, own[keys[1]], own["effect"], own["lower"], own["upper"], "treatment effect")
        return _with_legend(figure)
    labels = [", ".join(map(as_text, row)) or "all" for row in effects[keys].to_numpy()]
    return _forest(
        effects.assign(panel=effects["outcome"], label=labels, estimate=effects["effect"]), "treatment effect"
    )


@styled
def plot_loadings(fit: Fit) -> Figure:
    """Each state's loadings, with 95% intervals. Fixed ones are open circles."""
    parts = [
        fit.parameters.loc[[name]].assign(panel=state, label=name)
        for state in fit.model.states
        for name in fit.parameters.index
        if "~" in name and state in spelling(name)[1:]
    ]
    if not parts:
        raise InputError("the model has no states")
    return _forest(pd.concat(parts), "loading")


@styled
def plot_residuals(residuals: pd.DataFrame) -> Figure:
    """From `Fit.residuals`: each outcome's normal quantiles, course over the signal, and autocorrelation."""
    outcomes = residuals.dropna(subset="residual").groupby("outcome", sort=False)
    figure = new_figure(9, 0.4 + 1.9 * len(outcomes))
    grid = figure.subplots(len(outcomes), 3, squeeze=False)
    for (normal, course, memory), (name, rows) in zip(grid, outcomes, strict=True):
        values, shown = rows["residual"], slice(None, None, 1 + len(rows) // MOST_POINTS)
        expected = ndtri((np.arange(len(rows)) + 0.5) / len(rows))
        normal.axline((0, 0), slope=1, color=INK, linewidth=0.6)
        normal.plot(expected[shown], np.sort(values)[shown], ".", color=BLUE, markersize=2)
        normal.set_ylabel(f"{name}: residual")

        course.axhline(0, color=INK, linewidth=0.6)
        course.plot(rows["signal"].iloc[shown], values.iloc[shown], ".", color=BLUE, markersize=2, alpha=0.4)
        tenths = rows.groupby(np.ceil(10 * rows["signal"].rank(pct=True)))[["signal", "residual"]].mean()
        course.plot(tenths["signal"], tenths["residual"], color=ORANGE)

        lags, by_subject = np.arange(1, LAGS + 1), values.groupby(rows.iloc[:, 0])
        memory.axhspan(*np.array([-2, 2]) / np.sqrt(len(rows)), color=INK, alpha=0.12, linewidth=0)
        memory.bar(lags, [(values * by_subject.shift(lag)).mean() / values.var() for lag in lags], 0.4, color=BLUE)
    titles = ("against the normal law", "against the signal", "autocorrelation (grey: chance)")
    for column, title, label in zip(
        grid.T, titles, ("normal quantile", "one-step signal", "lag, in values"), strict=True
    ):
        column[0].set_title(title)
        column[-1].set_xlabel(label)
    return figure


def _by_subject(
    figure: Figure, table: pd.DataFrame, names: Sequence[str], subjects: Subjects, share: Any = "row"
) -> Iterator[tuple[Axes, str, pd.DataFrame]]:
    """A panel for each name and subject, with that subject's rows. The table begins with the subject and time."""
    subject, time = table.columns[:2]
    known = {as_text(name): name for name in table[subject].unique()}
    chosen = [as_text(name) for name in as_names(subjects)] or list(known)[:4]
    if len(chosen) > MOST_SUBJECTS:
        raise InputError(f"a picture holds at most {MOST_SUBJECTS} subjects")
    figure.set_size_inches(1 + 2.8 * len(chosen), 0.9 + 1.6 * len(names))
    grid = figure.subplots(len(names), len(chosen), sharex="col", sharey=share, squeeze=False)
    for column, person in zip(grid.T, chosen, strict=True):
        require_one_of(subject, person, known)
        column[0].set_title(f"{subject} {person}")
        column[-1].set_xlabel(time)
        rows = table[table[subject] == known[person]].sort_values(time, kind="stable")
        yield from ((axes, name, rows) for axes, name in zip(column, names, strict=True))
        if table[time].dtype.kind == "M":
            column[-1].xaxis.set_major_locator(ticks := AutoDateLocator(minticks=2, maxticks=6))
            column[-1].xaxis.set_major_formatter(ConciseDateFormatter(ticks))
        elif table[time].dtype.kind in "iu":
            column[-1].xaxis.set_major_locator(MaxNLocator(6, integer=True))
    for axes, name in zip(grid[:, 0], names, strict=True):
        axes.set_ylabel(name)


def _band(axes: Axes, times: pd.Series, centre: pd.Series, lower: pd.Series, upper: pd.Series, label: str) -> None:
    axes.plot(times, centre, "-" if len(times) > 1 else "o", color=BLUE, linewidth=1.2, label=label)
    axes.fill_between(
        times, lower, upper, color=BLUE, alpha=0.2, linewidth=0 if len(times) > 1 else 4, label="interval"
    )


def _with_legend(figure: Figure) -> Figure:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    return figure


def _forest(table: pd.DataFrame, quantity: str) -> Figure:
    """A `panel` of intervals for each value of that column, with a line for each `label`."""
    panels = table.groupby("panel", sort=False)
    if (longest := panels.size().max()) > MOST_BARS:
        raise InputError(f"a picture holds at most {MOST_BARS} intervals a panel, and this would have {longest}")
    shares_labels = len({tuple(rows["label"]) for _, rows in panels}) == 1
    figure = new_figure(1 + (2.1 if shares_labels else 3.6) * len(panels), 1.1 + 0.22 * longest)
    for axes, (name, rows) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        places = np.arange(len(rows))
        axes.axvline(0, color=INK, linewidth=0.6)
        axes.hlines(places, rows["lower"], rows["upper"], color=BLUE)
        axes.scatter(
            rows["estimate"],
            places,
            18,
            np.where(rows.get("fixed", places < 0), "white", BLUE),
            edgecolors=BLUE,
            zorder=3,
        )
        axes.set_yticks(places, rows["label"] if axes is figure.axes[0] or not shares_labels else [""] * len(rows))
        axes.set(title=name, xlabel=quantity, ylim=(longest - 0.5, -0.5))
    return figure
