"""The options and steps that subcommands share."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latent_core.commands import running, write_by_subject

if TYPE_CHECKING:
    import pandas as pd

    from hsmm_jax.model import HSMM


def option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


LogsFile = Annotated[
    Path, typer.Argument(metavar="LOGS", help="CSV, TSV or Parquet with a row per user and day, or an app's export.")
]
OutFile = Annotated[Path, option("FILE", "Where to write the table: CSV, TSV or Parquet.")]
ModelFile = Annotated[Path | None, option("FILE", "A saved model, in place of the reproductive one.")]
LabelsFile = Annotated[Path | None, option("FILE", "Known states: a table with the user, the day or date, and state.")]
ExcludeFile = Annotated[Path | None, option("FILE", "Spans to treat as unknown: a table with the user, start and end.")]
Trust = Annotated[float, option("SHARE", "How far the labels are trusted, from 0 to 1.")]
Subject = Annotated[str, option("COLUMN", "The column that names the subject.")]
Time = Annotated[str | None, option("COLUMN", "The column of whole numbers or dates.  [default: date, or else day]")]
Seed = Annotated[int, option("N", "For the random numbers.")]


class Method(StrEnum):
    coupled = "coupled"
    hierarchical = "hierarchical"
    plain = "plain"


def method_for(model: "HSMM", method: Method | None) -> Any:
    """By default, the coupled one wherever it applies."""
    from hsmm_jax.reproductive.states import why_not_reproductive

    return method.value if method else "plain" if why_not_reproductive(model) else "coupled"


def open_model(path: Path | None) -> "HSMM":
    from hsmm_jax import load_model, reproductive

    return reproductive.model() if path is None else load_model(path)


def write_result(inputs: list[Path | None], out: Path, job: Callable[[], "pd.DataFrame"]) -> None:
    with running():
        from latent_core.files import table_format, write_table

        table_format(out)
        write_by_subject(inputs, out, job, lambda table: write_table(table, out))
