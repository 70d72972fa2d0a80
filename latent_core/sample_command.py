"""What the two `sample` commands share."""

import json
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from latent_core.commands import PARTLY_DONE
from latent_core.errors import InputError


class Sampler(StrEnum):
    nuts = "nuts"
    normal = "normal"


FILES = SUMMARY, PARAMETERS, POSTERIOR = "summary.json", "parameters.csv", "posterior.nc"
OutFolder = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write into.")]
Method = Annotated[Sampler, typer.Option(help="normal is a quick approximation, for large cohorts.")]
Prior = Annotated[list[str] | None, typer.Option(metavar="NAME=LAW", help="Such as 'NAME=Normal(0, 2)'; repeat it.")]
Chains = Annotated[int, typer.Option(metavar="N")]
Warmup = Annotated[int, typer.Option(metavar="N", help="Iterations before the first draw.")]
Draws = Annotated[int | None, typer.Option(metavar="N", help="In each chain.  [default: as many as needed]")]


def read_priors(texts: Sequence[str] | None) -> dict[str, str]:
    pairs = [text.rpartition("=")[::2] for text in texts or ()]
    if not all(name.strip() for name, _ in pairs):
        raise InputError("write a prior like 'NAME=Normal(0, 2)'")
    return {name.strip(): law for name, law in pairs}


def report(posterior: Any, out: Path) -> None:
    from latent_core.files import write_table, write_text

    typer.echo(posterior.summary())
    write_table(posterior.parameters, out / PARAMETERS)
    write_text(json.dumps(posterior.facts(), indent=1) + "\n", out / SUMMARY)
    posterior.to_netcdf(out / POSTERIOR)
    if not posterior.converged:
        typer.echo(f"error: the draws are written, but {'; '.join(posterior.problems)}", err=True)
        raise typer.Exit(PARTLY_DONE)
