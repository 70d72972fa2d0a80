"""From logs to labels and scores."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from hsmm_jax.cli.common import (
    ExcludeFile,
    LabelsFile,
    LogsFile,
    Method,
    ModelFile,
    OutFile,
    Subject,
    Time,
    Trust,
    method_for,
    open_model,
    write_result,
)


class PathChoice(StrEnum):
    most_correct = "most-correct"
    viterbi = "viterbi"


def label(
    logs: LogsFile,
    out: OutFile,
    method: Annotated[
        Method | None,
        typer.Option(
            help="coupled learns how each user logs, hierarchical is the paper's, and plain is the model as it is.  "
            "[default: coupled, or plain for other models]"
        ),
    ] = None,
    path: Annotated[
        PathChoice | None,
        typer.Option(help="The possible path with the most expected correct days (the default), or the likeliest."),
    ] = None,
    all_probabilities: Annotated[
        bool, typer.Option("--all-probabilities", help="Add a column p_STATE per state.")
    ] = False,
    labels: LabelsFile = None,
    trust: Trust = 1.0,
    exclude: ExcludeFile = None,
    model: ModelFile = None,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Write a state and its probability for each user and day."""

    def job() -> Any:
        from hsmm_jax import reproductive

        hsmm, kind = open_model(model), path and path.value
        options: dict[str, Any] = {
            "subject": subject,
            "time": time,
            "labels": labels,
            "trust": trust,
            "exclude": exclude,
        }
        options |= {"all_probabilities": all_probabilities} | ({"path": kind} if kind else {})
        if (chosen := method_for(hsmm, method)) == "plain":
            return hsmm.label(logs, **options)
        return reproductive.label(logs, method=chosen, model=hsmm, **options)

    write_result([logs, model, labels, exclude], out, job)


def score(
    logs: LogsFile,
    out: OutFile,
    best_path: Annotated[bool, typer.Option("--best-path", help="Add the likeliest path's log-probability.")] = False,
    model: ModelFile = None,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Write each user's log-likelihood."""
    write_result(
        [logs, model], out, lambda: open_model(model).score(logs, subject=subject, time=time, best_path=best_path)
    )
