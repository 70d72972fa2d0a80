"""Subcommands that need no logs."""

from pathlib import Path
from typing import Annotated

import typer

from hsmm_jax.cli.common import ModelFile, OutFile, Seed, open_model, option, write_result
from latent_core.commands import running


def simulate(
    out: OutFile,
    users: Annotated[int, option("N", "How many users.")] = 100,
    days: Annotated[int, option("N", "How many days for each.")] = 365,
    covariates: Annotated[
        Path | None, option("FILE", "A row for each user, or for each of their days, in order.")
    ] = None,
    seed: Seed = 0,
    model: ModelFile = None,
) -> None:
    """Write simulated logs, with their true_state."""
    write_result(
        [model, covariates], out, lambda: open_model(model).simulate(users, days, covariates=covariates, seed=seed)
    )


def demo(out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path("demo/hsmm")) -> None:
    """Simulate a cohort, label it, forecast it, and draw one user."""
    with running():
        from hsmm_jax import accuracy, reproductive
        from hsmm_jax.plots import plot_log
        from latent_core.files import write_picture, write_table

        logs = reproductive.simulate_cohort(users=24, days=730)
        labels = reproductive.label(logs, all_probabilities=True)
        write_table(logs, out / "simulated_logs.csv")
        write_table(labels.iloc[:, :4], out / "simulated_labels.csv")
        write_table(reproductive.forecast(logs), out / "simulated_forecasts.csv")
        shown = (logs["user"] == logs[logs["true_state"] == "O"].dropna(subset="temp")["user"].mode()[0]) & (
            logs["day"] <= 200
        )
        write_picture(plot_log(reproductive.model(), logs[shown], labelled=labels), out / "simulated_user.png")
        scores = accuracy(labels, logs)
        typer.echo(f"Labelled {len(labels):,} simulated days: {scores.accuracy:.1%} right, with a mean stated")
        typer.echo(f"probability of {scores.stated:.1%}. The tables and a picture are in {out}.")
