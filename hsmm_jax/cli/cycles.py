"""What menstrual logs say about periods, cycles and pregnancies."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hsmm_jax.cli.common import (
    ExcludeFile,
    LabelsFile,
    LogsFile,
    Method,
    ModelFile,
    OutFile,
    Seed,
    Subject,
    Time,
    Trust,
    open_model,
    option,
    write_result,
)

Level = Annotated[float, option("SHARE", "The probability that an interval holds.")]
Draws = Annotated[int | None, option("N", "One table for each of so many sampled paths, for multiple imputation.")]


def events(
    logs: LogsFile,
    out: OutFile,
    level: Level = 0.8,
    min_probability: Annotated[float, option("SHARE", "Leave out less probable events.")] = 0.1,
    draws: Draws = None,
    seed: Seed = 0,
    method: Method = Method.coupled,
    labels: LabelsFile = None,
    trust: Trust = 1.0,
    exclude: ExcludeFile = None,
    model: ModelFile = None,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Write each period, ovulation, pregnancy, loss and birth."""
    _write("events", **locals())


def cycles(
    logs: LogsFile,
    out: OutFile,
    by_day: Annotated[
        bool, typer.Option("--by-day", help="A row per day, with its cycle day counted both ways.")
    ] = False,
    draws: Draws = None,
    seed: Seed = 0,
    method: Method = Method.coupled,
    labels: LabelsFile = None,
    trust: Trust = 1.0,
    exclude: ExcludeFile = None,
    model: ModelFile = None,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Write each cycle, with the lengths of its phases."""
    _write("cycles", **locals())


def forecast(
    logs: LogsFile,
    out: OutFile,
    level: Level = 0.8,
    as_of: Annotated[
        str | None, option("DAY", "The day or date to forecast from.  [default: each user's last row]")
    ] = None,
    distribution: Annotated[bool, typer.Option("--distribution", help="A probability for each coming day.")] = False,
    method: Method = Method.coupled,
    labels: LabelsFile = None,
    trust: Trust = 1.0,
    exclude: ExcludeFile = None,
    model: ModelFile = None,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Write when each user's next period is expected."""
    _write("forecast", **locals())


def users(
    logs: LogsFile,
    out: OutFile,
    labels: LabelsFile = None,
    trust: Trust = 1.0,
    exclude: ExcludeFile = None,
    model: ModelFile = None,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Write each user's habits and traits, and flag poor fits."""
    _write("users", **locals())


def _write(analysis: str, logs: Path, out: Path, model: Path | None, **options: Any) -> None:
    """The options are those of the function in `hsmm_jax.reproductive`."""

    def job() -> Any:
        from hsmm_jax import reproductive

        return getattr(reproductive, analysis)(logs, model=model and open_model(model), **options)

    write_result([logs, model, options["labels"], options["exclude"]], out, job)
