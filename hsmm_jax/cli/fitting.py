"""From logs to a saved model."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hsmm_jax.cli.common import LabelsFile, LogsFile, ModelFile, Seed, Subject, Time, Trust, open_model, option
from latent_core.commands import PARTLY_DONE, running, write_by_subject
from latent_core.errors import InputError, SubjectsFailedError, partly


class Fitter(StrEnum):
    em = "em"
    gradient = "gradient"


def fit(
    logs: LogsFile,
    out: Annotated[Path, option("MODEL", "Where to save the fitted model, as JSON.")],
    model: ModelFile = None,
    states: Annotated[int | None, option("N", "Start from the data alone, with so many states.")] = None,
    variable: Annotated[
        list[str] | None, option("COLUMN[=FAMILY]", "With --states: a column to use; repeat it.  [default: all]")
    ] = None,
    free: Annotated[
        list[str] | None, option("NAME", "Fit only the parameters whose names begin so; repeat it.")
    ] = None,
    fixed: Annotated[
        list[str] | None, option("NAME", "Keep these, such as sojourns or 'emissions.*.sd'; repeat it.")
    ] = None,
    prior: Annotated[float | None, option("WEIGHT", "The starting model counts as so many observations.")] = None,
    fitter: Annotated[Fitter | None, typer.Option(help="[default: em]")] = None,
    batch_size: Annotated[int | None, option("N", "Gradient ascent on so many users at a time.")] = None,
    starts: Annotated[
        int | None, option("N", "How many starting points to try.  [default: 1, or 8 with --states]")
    ] = None,
    joint_bins: Annotated[int | None, option("N", "Then learn dependence within states, with so many bins.")] = None,
    personal: Annotated[
        bool, typer.Option("--personal", help="Then fit each user, shrunk to the pooled model.")
    ] = False,
    parameters: Annotated[
        Path | None, option("FILE", "Also write the estimates: with standard errors, or by user.")
    ] = None,
    max_iterations: Annotated[int, option("N", "The most passes over the data.")] = 1000,
    seed: Seed = 0,
    labels: LabelsFile = None,
    trust: Trust = 1.0,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Fit a model to the logs, and save it for --model."""
    with running():
        from hsmm_jax import Fit, discover, read_table, save_model, write_table
        from latent_core.files import check_outputs, table_format

        if (states is not None and model) or (states is None and variable):
            raise InputError("give either --model, or --states with any --variable")
        if parameters is not None:
            table_format(parameters)
            check_outputs([logs, model, labels], [parameters, out])
        reading: dict[str, Any] = {"subject": subject, "time": time, "labels": labels, "trust": trust}
        shared: dict[str, Any] = reading | {"free": free or "*", "fixed": fixed or (), "max_iterations": max_iterations}
        pooled: dict[str, Any] = shared | {
            "prior": prior,
            "method": fitter and fitter.value,
            "batch_size": batch_size,
            "seed": seed,
        }
        first: dict[str, Any] = pooled | ({} if starts is None else {"starts": starts})
        families = {name: family or None for name, _, family in (own.partition("=") for own in variable or ())}
        fits: list[Fit] = []

        def job() -> Fit:
            table = read_table(logs)
            stages: list[Callable[[], Fit]] = [
                lambda: (
                    open_model(model).fit(table, **first)
                    if states is None
                    else discover(table, states, variables=families or None, **first)
                )
            ]
            if joint_bins is not None:
                stages.append(
                    lambda: fits[-1].model.with_joint_table(table, bins=joint_bins, **reading).fit(table, **pooled)
                )
            if personal:
                stages.append(lambda: fits[-1].model.personalise(table, **shared))
            for stage in stages:
                result, failures = partly(stage)
                fits.append(result)
            if failures is not None:
                raise SubjectsFailedError(failures, result)
            return result

        def write(result: Fit) -> None:
            save_model(result.model, out)
            typer.echo("\n".join(map(repr, [result.model, *fits])))
            if parameters is not None:
                write_table(result.parameters if result.personal is None else result.personal, parameters)

        write_by_subject([logs, model, labels], out, job, write)
        if unsettled := [result.message for result in fits if not result.converged]:
            typer.echo(f"error: the fit is saved, but has {unsettled[0]}", err=True)
            raise typer.Exit(PARTLY_DONE)
