"""The `mrss-jax` command. Each subcommand imports what it needs, so that `--help` is quick."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latent_core.commands import PARTLY_DONE, new_command, running

if TYPE_CHECKING:
    from mrss_jax.results import Fit

app = new_command("Fit mixed-response state-space models, which separate health from treatment effects.")

SUMMARY, PARAMETERS, SAVED_FIT = "summary.json", "parameters.csv", "fit.json"
OutFolder = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write into.")]


class Likelihood(StrEnum):
    sampled = "sampled"
    laplace = "laplace"


@app.command()
def fit(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="CSV, TSV or Parquet, with a row per subject and time.")],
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


def _report(result: "Fit", out: Path) -> None:
    from latent_core.files import write_table, write_text

    typer.echo(result.summary())
    result.save(out / SAVED_FIT)
    write_table(result.parameters.reset_index(), out / PARAMETERS)
    write_text(json.dumps(result.facts(), indent=1) + "\n", out / SUMMARY)
    if not result.converged:
        typer.echo(f"error: the fit did not converge: {result.message}", err=True)
        raise typer.Exit(PARTLY_DONE)
