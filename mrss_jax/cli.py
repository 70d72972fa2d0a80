"""The `mrss-jax` command. Each subcommand imports what it needs, so that `--help` is quick."""

import json
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latent_core.commands import PARTLY_DONE, new_command, running

if TYPE_CHECKING:
    from mrss_jax.results import Fit

app = new_command("Fit mixed-response state-space models, which separate health from treatment effects.")

SUMMARY, PARAMETERS, SAVED_FIT = "summary.json", "parameters.csv", "fit.json"
DataFile = Annotated[Path, typer.Argument(metavar="DATA", help="CSV, TSV or Parquet, with a row per subject and time.")]
FitFolder = Annotated[Path, typer.Option("--fit", metavar="DIR", help="What `fit` wrote, or its fit.json.")]
OutFile = Annotated[Path, typer.Option(metavar="FILE", help="Where to write the table: CSV, TSV or Parquet.")]
Level = Annotated[float, typer.Option(metavar="SHARE", help="The probability that an interval holds.")]
Seed = Annotated[int, typer.Option(help="For the random numbers.")]
OutFolder = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write into.")]


class Likelihood(StrEnum):
    sampled = "sampled"
    laplace = "laplace"


@app.command()
def fit(
    data: DataFile,
    model: Annotated[Path, typer.Option(metavar="FILE", help="The model, in TOML.")],
    out: OutFolder,
    likelihood: Annotated[
        Likelihood, typer.Option(help="sampled corrects the Laplace approximation by importance sampling.")
    ] = Likelihood.sampled,
    draws: Annotated[int, typer.Option(help="Importance draws per subject.")] = 1000,
    seed: Annotated[int, typer.Option(help="The seed of those draws.")] = 0,
    max_iterations: Annotated[int, typer.Option(help="When to give up.")] = 1000,
) -> None:
    """Write summary.json, parameters.csv and the saved fit.

    If the fit does not converge they are still written, and the exit status is 1.
    """
    with running():
        from latent_core.files import check_outputs
        from mrss_jax.model import MRSS

        check_outputs([data, model], [out / name for name in (SUMMARY, PARAMETERS, SAVED_FIT)])
        options: dict[str, Any] = {"draws": draws, "seed": seed, "max_iterations": max_iterations}
        _report(MRSS.from_toml(model).fit(data, likelihood=likelihood.value, **options), out)


@app.command()
def states(
    data: DataFile,
    fit: FitFolder,
    out: OutFile,
    filtered: Annotated[bool, typer.Option("--filtered", help="From the rows so far, and not from all.")] = False,
    level: Level = 0.95,
) -> None:
    """Write each row's states, with their bands."""
    _write(data, fit, out, lambda saved: saved.states(data, filtered=filtered, level=level))


@app.command()
def forecast(
    data: DataFile,
    fit: FitFolder,
    out: OutFile,
    one_step: Annotated[bool, typer.Option("--one-step", help="From earlier rows alone.")] = False,
    level: Level = 0.95,
    seed: Seed = 0,
) -> None:
    """Predict each row's outcomes. To look ahead, add rows with empty ones."""
    _write(data, fit, out, lambda saved: saved.forecast(data, one_step=one_step, level=level, seed=seed))


@app.command()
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
    signal: Annotated[bool, typer.Option("--signal", help="On the signal's scale, and not the response's.")] = False,
    level: Level = 0.95,
    draws: Annotated[int, typer.Option(help="Of the parameters and states.")] = 1000,
    seed: Seed = 0,
) -> None:
    """Write treatment effects, with their intervals."""
    options: dict[str, Any] = {"by": by or ([] if overall else None), "level": level, "draws": draws, "seed": seed}
    _write(
        data,
        fit,
        out,
        lambda saved: saved.effects(data, treatment, scale="signal" if signal else "response", **options),
    )


@app.command()
def simulate(data: DataFile, fit: FitFolder, out: OutFile, seed: Seed = 0) -> None:
    """Write new outcomes and states for the table's subjects, times and covariates."""
    _write(
        data,
        fit,
        out,
        lambda saved: saved.model.simulate(data, saved.parameters["estimate"], seed=seed, levels=saved.levels),
    )


@app.command()
def demo(out: OutFolder = Path("demo/mrss")) -> None:
    """Simulate the paper's study, fit it, and draw the states."""
    with running():
        from latent_core.files import write_table, writing
        from mrss_jax.examples import paper_data, paper_model
        from mrss_jax.plots import plot_states

        data = paper_data()
        result = paper_model().fit(data, likelihood="laplace")
        write_table(data, out / "simulated_data.csv")
        write_table(result.states(data), out / "simulated_states.csv")
        with writing(out / "simulated_states.png") as picture:
            plot_states(result, data[data["subject"] <= 3]).savefig(picture)
        _report(result, out)
        typer.echo(f"\nThe tables and a picture are in {out}.")


def _write(data: Path, fit: Path, out: Path, job: Callable[[Any], Any]) -> None:
    with running():
        from latent_core.files import check_outputs, table_format, write_table
        from mrss_jax.model import load_fit

        saved = fit / SAVED_FIT if fit.is_dir() else fit
        table_format(out)
        check_outputs([data, saved], [out])
        write_table(job(load_fit(saved)), out)


def _report(result: "Fit", out: Path) -> None:
    from latent_core.files import write_table, write_text

    typer.echo(result.summary())
    result.save(out / SAVED_FIT)
    write_table(result.parameters.reset_index(), out / PARAMETERS)
    write_text(json.dumps(result.facts(), indent=1) + "\n", out / SUMMARY)
    if not result.converged:
        typer.echo(f"error: the fit did not converge: {result.message}", err=True)
        raise typer.Exit(PARTLY_DONE)
