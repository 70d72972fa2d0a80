"""The commands that apply a fit to a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latent_core.commands import running
from latent_core.errors import InputError
from mrss_jax.cli.common import (
    DataFile,
    FitFolder,
    Level,
    OutFile,
    PlotFile,
    Seed,
    check_files,
    saved_fit,
    write_result,
)

if TYPE_CHECKING:
    import pandas as pd

    from mrss_jax.results import Fit

Steps = Annotated[int | None, typer.Option(metavar="STEPS", help="For so many steps after each subject's last row.")]
Future = Annotated[Path | None, typer.Option(metavar="FILE", help="For these rows, with their covariates, given DATA.")]
Subjects = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Whom --plot draws; repeat it.  [default: the first four]")
]


def states(
    data: DataFile,
    fit: FitFolder,
    out: OutFile,
    filtered: Annotated[bool, typer.Option("--filtered", help="From the rows so far, and not from all.")] = False,
    level: Level = 0.95,
    plot: PlotFile = None,
    subject: Subjects = None,
) -> None:
    """Write each row's states, with their bands."""
    write_result(
        (data, fit),
        out,
        lambda saved, table: saved.states(table, filtered=filtered, level=level),
        plot,
        lambda plots, table: plots.plot_states(table, subject),
    )


def forecast(
    data: DataFile,
    fit: FitFolder,
    out: OutFile,
    ahead: Steps = None,
    future: Future = None,
    one_step: Annotated[
        bool, typer.Option("--one-step", help="For each row of DATA, from earlier rows alone.")
    ] = False,
    draws: Annotated[int | None, typer.Option(help="Write so many future paths in place of a summary.")] = None,
    level: Level = 0.95,
    seed: Seed = 0,
    plot: PlotFile = None,
    subject: Subjects = None,
) -> None:
    """Predict the outcomes: --ahead, in --future rows, or in the rows of DATA."""

    def job(saved: "Fit", table: "pd.DataFrame") -> "pd.DataFrame":
        if draws is None:
            return saved.forecast(table, _ahead(ahead, future), one_step=one_step, level=level, seed=seed)
        if one_step or plot or _ahead(ahead, future) is None:
            raise InputError("--draws goes with --ahead or --future, and not with --one-step or --plot")
        return saved.forecast_draws(table, _ahead(ahead, future), draws=draws, seed=seed)

    write_result((data, fit, future), out, job, plot, lambda plots, table: plots.plot_forecast(table, subject))


def effects(
    data: DataFile,
    fit: FitFolder,
    out: OutFile,
    treatment: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="[default: the one that gates loadings]")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Average within these; repeat it.  [default: the subject and time]"),
    ] = None,
    overall: Annotated[bool, typer.Option("--overall", help="Average over all rows.")] = False,
    ahead: Steps = None,
    future: Future = None,
    signal: Annotated[bool, typer.Option("--signal", help="On the signal's scale, and not the response's.")] = False,
    level: Level = 0.95,
    draws: Annotated[int, typer.Option(help="Of the parameters and states.")] = 1000,
    seed: Seed = 0,
    plot: PlotFile = None,
    subject: Subjects = None,
) -> None:
    """Write treatment effects, with their intervals."""

    def job(saved: "Fit", table: "pd.DataFrame") -> "pd.DataFrame":
        if by and overall:
            raise InputError("give --by or --overall, not both")
        options: dict[str, Any] = {"scale": "signal" if signal else "response", "level": level, "draws": draws}
        return saved.effects(
            table, treatment, by=[] if overall else by, ahead=_ahead(ahead, future), seed=seed, **options
        )

    write_result((data, fit, future), out, job, plot, lambda plots, table: plots.plot_effects(table, subject))


def residuals(data: DataFile, fit: FitFolder, out: OutFile, seed: Seed = 0, plot: PlotFile = None) -> None:
    """Write each value's quantile residual, which is standard normal if the model is right."""
    write_result(
        (data, fit),
        out,
        lambda saved, table: saved.residuals(table, seed=seed),
        plot,
        lambda plots, table: plots.plot_residuals(table),
    )


def simulate(
    data: DataFile,
    out: OutFile,
    fit: Annotated[Path | None, typer.Option(metavar="DIR", help="What `fit` wrote, or its fit.json.")] = None,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="Or a model with every parameter fixed.")] = None,
    seed: Seed = 0,
) -> None:
    """Write new outcomes and states for the table's subjects, times and covariates.

    With --fit, outcomes that the table has stay empty where they are.
    """
    with running():
        from latent_core.files import write_table
        from mrss_jax.model import MRSS, load_fit

        if (fit is None) == (model is None):
            raise InputError("give either --fit or --model")
        check_files([data, model, fit and saved_fit(fit)], out)
        if fit:
            write_table(load_fit(saved_fit(fit)).simulate(data, seed=seed), out)
        elif model:
            write_table(MRSS.from_toml(model).simulate(data, seed=seed), out)


def _ahead(steps: int | None, future: Path | None) -> int | Path | None:
    if steps is not None and future:
        raise InputError("give --ahead or --future, not both")
    return future or steps
