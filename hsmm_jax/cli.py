"""The `hsmm-jax` command. Each subcommand imports what it needs, so that `--help` is quick."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latent_core.commands import PARTLY_DONE, new_command, running
from latent_core.errors import SubjectsFailedError

if TYPE_CHECKING:
    import pandas as pd

    from hsmm_jax.model import HSMM

app = new_command("Label logs with a hidden semi-Markov model: by default, menstrual logs with 19 reproductive states.")

LogsFile = Annotated[Path, typer.Argument(metavar="LOGS", help="CSV, TSV or Parquet, with a row per user and day.")]
OutFile = Annotated[Path, typer.Option(metavar="FILE", help="Where to write the table: CSV, TSV or Parquet.")]
ModelFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A saved model, in place of the reproductive one.")
]
Subject = Annotated[str, typer.Option(metavar="COLUMN", help="The column that names the subject.")]
Time = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column of whole numbers or dates.  [default: date, or else day]"),
]


class Method(StrEnum):
    plain = "plain"


class PathChoice(StrEnum):
    most_correct = "most-correct"
    viterbi = "viterbi"


@app.command()
def label(
    logs: LogsFile,
    out: OutFile,
    method: Annotated[Method, typer.Option(help="plain: one model of logging for every user.")] = Method.plain,
    path: Annotated[
        PathChoice, typer.Option(help="The possible path with the most expected correct days, or the likeliest.")
    ] = PathChoice.most_correct,
    all_probabilities: Annotated[
        bool, typer.Option("--all-probabilities", help="Add a column p_STATE per state.")
    ] = False,
    model: ModelFile = None,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Write a state and its probability for each user and day."""
    options: dict[str, Any] = {"path": path.value, "all_probabilities": all_probabilities}
    _write_by_subject(logs, model, out, lambda hsmm: hsmm.label(logs, subject=subject, time=time, **options))


@app.command()
def score(
    logs: LogsFile,
    out: OutFile,
    best_path: Annotated[bool, typer.Option("--best-path", help="Add the likeliest path's log-probability.")] = False,
    model: ModelFile = None,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Write each user's log-likelihood."""
    _write_by_subject(logs, model, out, lambda hsmm: hsmm.score(logs, subject=subject, time=time, best_path=best_path))


@app.command()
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


def _write_by_subject(logs: Path, model: Path | None, out: Path, job: Callable[["HSMM"], "pd.DataFrame"]) -> None:
    with running():
        from hsmm_jax import reproductive
        from hsmm_jax.saving import load_model
        from latent_core.files import check_outputs, table_format, write_table

        table_format(out)
        failures = out.with_name(f"{out.name}.failures.csv")
        check_outputs([logs, model], [out, failures])
        try:
            write_table(job(reproductive.model() if model is None else load_model(model)), out)
        except SubjectsFailedError as error:
            write_table(error.partial, out)
            write_table(error.failures, failures)
            typer.echo(f"error: {error}. The failures are listed in {failures}, and the rest is in {out}", err=True)
            raise typer.Exit(PARTLY_DONE) from None
        failures.unlink(missing_ok=True)  # An earlier run's list no longer describes this output.
