"""The options and the steps that the subcommands share."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latent_core.commands import running
from latent_core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from mrss_jax.results import Fit


class Likelihood(StrEnum):
    sampled = "sampled"
    laplace = "laplace"


SAVED_FIT = "fit.json"
DataFile = Annotated[Path, typer.Argument(metavar="DATA", help="CSV, TSV or Parquet, with a row per subject and time.")]
FitFolder = Annotated[Path, typer.Option("--fit", metavar="DIR", help="What `fit` wrote, or its fit.json.")]
OutFile = Annotated[Path, typer.Option(metavar="FILE", help="Where to write the table: CSV, TSV or Parquet.")]
PlotFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw it, as PNG, PDF or SVG.")]
Level = Annotated[float, typer.Option(metavar="SHARE", help="The probability that an interval holds.")]
Seed = Annotated[int, typer.Option(help="For the random numbers.")]
Replicates = Annotated[int, typer.Option(help="Of a bootstrap.")]
WhichLikelihood = Annotated[
    Likelihood, typer.Option(help="sampled corrects the Laplace approximation by importance sampling.")
]
Starts = Annotated[int, typer.Option(help="How many starts to try; all but the first are random.")]


def saved_fit(path: Path) -> Path:
    return path / SAVED_FIT if path.is_dir() else path


def check_files(inputs: list[Path | None], out: Path, plot: Path | None = None) -> None:
    from latent_core.files import check_outputs, picture_format, table_format

    table_format(out)
    if plot:
        picture_format(plot)
    check_outputs(inputs, [out, plot] if plot else [out])


def write_result(
    inputs: tuple[Path, Path, *tuple[Path | None, ...]],
    out: Path,
    job: "Callable[[Fit, pd.DataFrame], pd.DataFrame]",
    plot: Path | None = None,
    draw: Callable[[Any, Any], Any] | None = None,
) -> None:
    """`inputs` are the data, the fit and any others. `draw` is given the `plots` module and the job's table."""
    with running():
        from latent_core.files import read_table, write_picture, write_table
        from mrss_jax.model import load_fit

        data, fit, *others = inputs
        check_files([data, saved_fit(fit), *others], out, plot)
        table = job(load_fit(saved_fit(fit)), read_table(data))
        if plot and draw:
            from mrss_jax import plots

            write_picture(draw(plots, table), plot)
        write_table(table, out)


def assignments(texts: list[str], example: str) -> dict[str, list[float]]:
    """From NAME=1 or NAME=1,2."""
    try:
        return {
            name.strip(): [*map(float, values.split(","))] for name, values in (own.rsplit("=", 1) for own in texts)
        }
    except ValueError:
        raise InputError(f"cannot read {' '.join(texts)!r}; write it like {example}") from None
