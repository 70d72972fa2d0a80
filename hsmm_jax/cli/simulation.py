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
    """Simulate a cohort, label it, and draw one user."""
    with running():
        from hsmm_jax import reproductive
        from hsmm_jax.plots import plot_log
        from latent_core.files import write_table, writing

        model = reproductive.model("diligent")
        logs = model.simulate(subjects=50, days=730)
        labels = model.label(logs)
        write_table(logs, out / "simulated_logs.csv")
        write_table(labels, out / "simulated_labels.csv")
        most_cycles = logs[logs["true_state"] == "O"]["user"].mode()[0]
        with writing(out / "simulated_user.png") as picture:
            plot_log(model, logs[(logs["user"] == most_cycles) & (logs["day"] <= 200)]).savefig(picture)
        right = (labels["state"] == logs["true_state"]).mean()
        typer.echo(f"Labelled {len(labels):,} simulated days: {right:.1%} right, with a mean stated")
        typer.echo(f"probability of {labels['probability'].mean():.1%}. The tables and a picture are in {out}.")
