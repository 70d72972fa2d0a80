"""From logs to labels and scores."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from hsmm_jax.cli.common import LabelsFile, LogsFile, ModelFile, OutFile, Subject, Time, Trust, open_model, write_result


class Method(StrEnum):
    plain = "plain"


class PathChoice(StrEnum):
    most_correct = "most-correct"
    viterbi = "viterbi"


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
    labels: LabelsFile = None,
    trust: Trust = 1.0,
    model: ModelFile = None,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Write a state and its probability for each user and day."""
    options: dict[str, Any] = {
        "path": path.value,
        "all_probabilities": all_probabilities,
        "labels": labels,
        "trust": trust,
    }
    write_result(
        [logs, model, labels], out, lambda: open_model(model).label(logs, subject=subject, time=time, **options)
    )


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
