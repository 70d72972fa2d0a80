"""The commands for intervals, tests and the choice of a model."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latent_core.commands import running
from latent_core.errors import InputError
from mrss_jax.cli.common import (
    DataFile,
    FitFolder,
    Level,
    Likelihood,
    OutFile,
    Replicates,
    Seed,
    Starts,
    WhichLikelihood,
    assignments,
    check_files,
    saved_fit,
    write_result,
)

if TYPE_CHECKING:
    import pandas as pd

    from mrss_jax.results import Fit

Bootstrap = Annotated[bool, typer.Option("--bootstrap", help="For every test, and not only those on a boundary.")]


class Method(StrEnum):
    profile = "profile"
    bootstrap = "bootstrap"
    robust = "robust"
    wald = "wald"


def intervals(
    data: DataFile,
    fit: FitFolder,
    out: OutFile,
    method: Method = Method.profile,
    parameter: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeat it.  [default: all that are free]")
    ] = None,
    level: Level = 0.95,
    replicates: Replicates = 199,
    seed: Seed = 0,
) -> None:
    """Write confidence intervals for the parameters."""
    options: dict[str, Any] = {"parameters": parameter, "level": level, "replicates": replicates, "seed": seed}
    write_result(
        (data, fit), out, lambda saved, table: _shown(saved.intervals(table, method.value, **options).reset_index())
    )


def ratio_test(
    data: DataFile,
    fit: FitFolder,
    out: OutFile,
    null: Annotated[list[str], typer.Option(metavar="NAME=VALUE", help="Repeat it for a joint test.")],
    replicates: Replicates = 199,
    bootstrap: Bootstrap = False,
    seed: Seed = 0,
) -> None:
    """Test by likelihood ratio that parameters have given values."""

    def job(saved: "Fit", table: "pd.DataFrame") -> "pd.DataFrame":
        values: Any = {name: own[0] if len(own) == 1 else own for name, own in assignments(null, "'y~a=0'").items()}
        return _shown(
            saved.test(table, values, replicates=replicates, bootstrap=bootstrap, seed=seed)
            .to_frame()
            .T.infer_objects()
        )

    write_result((data, fit), out, job)


def compare(
    data: DataFile,
    out: OutFile,
    fit: Annotated[list[Path] | None, typer.Option(metavar="DIR", help="What `fit` wrote; repeat it.")] = None,
    model: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="A model to fit first; repeat it.")] = None,
    states: Annotated[
        list[str] | None,
        typer.Option(metavar="STATE=1,2", help="Try one --model with so many states of this kind; repeat it."),
    ] = None,
    likelihood: WhichLikelihood = Likelihood.sampled,
    starts: Starts = 1,
    replicates: Annotated[int | None, typer.Option(help="Of a bootstrap.  [default: 199, or 0 with --states]")] = None,
    bootstrap: Bootstrap = False,
    seed: Seed = 0,
) -> None:
    """Write AIC, BIC and likelihood-ratio tests for several models, or over numbers of states."""
    with running():
        from latent_core.files import read_table, write_table
        from mrss_jax import comparison
        from mrss_jax.model import MRSS, load_fit

        folders, files = fit or [], model or []
        if (len(folders), len(files)) != (0, 1) if states else len({*folders, *files}) < 2:
            raise InputError("give two or more of --fit and --model, or one --model with --states")
        check_files([data, *map(saved_fit, folders), *files], out)
        table, models = read_table(data), {str(path): MRSS.from_toml(path) for path in files}
        if states:
            models = models[str(files[0])].over_states(assignments(states, "health=1,2,3"))  # type: ignore[arg-type]
        fits = {str(path): load_fit(saved_fit(path)) for path in folders}
        fits |= {
            name: own.fit(table, likelihood=likelihood.value, starts=starts, seed=seed) for name, own in models.items()
        }
        count = (0 if states else 199) if replicates is None else replicates
        write_table(_shown(comparison.compare(fits, table, replicates=count, bootstrap=bootstrap, seed=seed)), out)


def _shown(table: "pd.DataFrame") -> "pd.DataFrame":
    typer.echo(table.astype(object).where(table.notna(), "").to_string(index=False, float_format="{:.6g}".format))
    return table
