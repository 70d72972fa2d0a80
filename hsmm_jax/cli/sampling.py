"""From logs to the posterior of a model's parameters."""

from pathlib import Path
from typing import Annotated, Any

from hsmm_jax.cli.common import (
    ExcludeFile,
    LabelsFile,
    LogsFile,
    ModelFile,
    Seed,
    Subject,
    Time,
    Trust,
    open_model,
    option,
)
from latent_core import sample_command as shared
from latent_core.commands import running
from latent_core.errors import InputError, SubjectsFailedError


def sample(
    logs: LogsFile,
    out: shared.OutFolder,
    model: ModelFile = None,
    free: Annotated[
        list[str] | None, option("NAME", "Sample only the parameters whose names begin so; repeat it.")
    ] = None,
    fixed: Annotated[list[str] | None, option("NAME", "Keep these, such as sojourns; repeat it.")] = None,
    prior: shared.Prior = None,
    method: shared.Method = shared.Sampler.nuts,
    chains: shared.Chains = 4,
    warmup: shared.Warmup = 200,
    draws: shared.Draws = None,
    probabilities: Annotated[
        Path | None, option("FILE", "Also write each day's state probabilities, averaged over the draws.")
    ] = None,
    seed: Seed = 0,
    labels: LabelsFile = None,
    trust: Trust = 1.0,
    exclude: ExcludeFile = None,
    subject: Subject = "user",
    time: Time = None,
) -> None:
    """Write the posterior of a fitted model's parameters: summary.json, parameters.csv and posterior.nc."""
    with running():
        from latent_core.files import check_outputs, table_format, write_table

        if probabilities:
            table_format(probabilities)
        check_outputs(
            [logs, model, labels, exclude], [*(out / name for name in shared.FILES), *filter(None, [probabilities])]
        )
        reading: dict[str, Any] = {
            "subject": subject,
            "time": time,
            "labels": labels,
            "trust": trust,
            "exclude": exclude,
        }
        options: dict[str, Any] = {
            "method": method.value,
            "chains": chains,
            "warmup": warmup,
            "draws": draws,
            "seed": seed,
        }
        try:
            posterior = open_model(model).sample(
                logs, free=free or "*", fixed=fixed or (), priors=shared.read_priors(prior), **options, **reading
            )
        except SubjectsFailedError as error:
            raise InputError(f"{error}; a posterior needs every log, so mend or remove those") from None
        if probabilities:
            write_table(posterior.state_probabilities(logs, **reading), probabilities)
        shared.report(posterior, out)
