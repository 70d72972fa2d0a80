"""From logs to a saved model."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hsmm_jax.cli.common import (
    ExcludeFile,
    LabelsFile,
    LogsFile,
    Method,
    ModelFile,
    Seed,
    Subject,
    Time,
    Trust,
    method_for,
    open_model,
    option,
)
from latent_core.commands import PARTLY_DONE, running, write_by_subject
from latent_core.errors import InputError, SubjectsFailedError, partly


class Fitter(StrEnum):
    em = "em"
    gradient = "gradient"


def fit(
    logs: LogsFile,
    out: Annotated[Path, option("MODEL", "Where to save the fitted model, as JSON.")],
    model: ModelFile = None,
    method: Annotated[
        Method | None,
        typer.Option(
            help="coupled fits along the states that this method finds, and plain maximises the model's likelihood.  "
            "[default: coupled, or plain for other models]"
        ),
    ] = None,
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
    shrinkage: Annotated[
        float, option("WEIGHT", "With --personal: the pooled model counts as so many observations.")
    ] = 10.0,
    parameters: Annotated[
        Path | None, option("FILE", "Also write the estimates: with standard errors, or by user.")
    ] = None,
    max_iterations: Annotated[int, option("N", "The most passes over the data.")] = 1000,
    seed: Seed = 0,
    labels: LabelsFile = None,
    trust: Trust = 1.0,
    exclude: ExcludeFile = None,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Fit a model to the logs, and save it for --model."""
    with running():
        from hsmm_jax import Fit, discover, reproductive, save_model, write_table
        from latent_core.files import check_outputs, table_format

        if (states is not None and model) or (states is None and variable):
            raise InputError("give either --model, or --states with any --variable")
        if parameters is not None:
            table_format(parameters)
            check_outputs([logs, model, labels, exclude], [parameters, out])
        if method == Method.hierarchical or (states is not None and method == Method.coupled):
            raise InputError(f"--method {method} cannot be used for this fit")
        reading: dict[str, Any] = {
            "subject": subject,
            "time": time,
            "labels": labels,
            "trust": trust,
            "exclude": exclude,
        }
        shared: dict[str, Any] = {"free": free or "*", "fixed": fixed or (), "max_iterations": max_iterations}
        pooled: dict[str, Any] = shared | {
            "prior": prior,
            "method": fitter and fitter.value,
            "batch_size": batch_size,
            "seed": seed,
        }
        fits: list[Fit] = []

        def first_fit() -> Fit:
            options: dict[str, Any] = pooled | reading | ({} if starts is None else {"starts": starts})
            if states is not None:
                families = {name: family or None for name, _, family in (own.partition("=") for own in variable or ())}
                return discover(logs, states, variables=families or None, **options)
            start = open_model(model)
            if method_for(start, method) == "plain":
                return start.fit(logs, **options)
            return reproductive.fit(logs, model=start, **options)

        def job() -> Fit:
            result, failures = partly(first_fit)
            fits.append(result)
            if result.drawn_states is not None:
                reading.update(labels=result.drawn_states, trust=1.0)
            if joint_bins is not None:
                pooled["free"] = [*(free or "*"), "joint"]
                joint = fits[-1].model.with_joint_table(logs, bins=joint_bins, **reading)
                fits.append(partly(lambda: joint.fit(logs, **pooled, **reading))[0])
            if personal:
                fits.append(partly(lambda: fits[-1].model.personalise(logs, prior=shrinkage, **shared, **reading))[0])
            fits[-1] = replace(fits[-1], drawn_states=result.drawn_states)
            if failures is not None:
                raise SubjectsFailedError(failures, fits[-1])
            return fits[-1]

        def write(result: Fit) -> None:
            save_model(result.model, out)
            typer.echo("\n".join(map(repr, [result.model, *fits])))
            if parameters is not None:
                write_table(result.parameters if result.personal is None else result.personal, parameters)

        write_by_subject([logs, model, labels, exclude], out, job, write)
        if unsettled := [result.message for result in fits if not result.converged]:
            typer.echo(f"error: the fit is saved, but has {unsettled[0]}", err=True)
            raise typer.Exit(PARTLY_DONE)
