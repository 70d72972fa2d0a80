"""The commands that fit a model."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latent_core import sample_command as shared
from latent_core.commands import PARTLY_DONE, running
from latent_core.sample_command import PARAMETERS, SUMMARY, OutFolder
from mrss_jax.cli.common import SAVED_FIT, DataFile, Likelihood, Seed, Starts, WhichLikelihood

if TYPE_CHECKING:
    from mrss_jax.results import Fit


class Optimiser(StrEnum):
    lbfgs = "lbfgs"
    blocks = "blocks"
    em = "em"
    adam = "adam"


def fit(
    data: DataFile,
    model: Annotated[Path, typer.Option(metavar="FILE", help="The model, in TOML.")],
    out: OutFolder,
    likelihood: WhichLikelihood = Likelihood.sampled,
    starts: Starts = 1,
    optimiser: Annotated[Optimiser, typer.Option(help="blocks is the paper's algorithm.")] = Optimiser.lbfgs,
    batch_size: Annotated[int | None, typer.Option(help="Subjects in a minibatch, for adam.")] = None,
    draws: Annotated[
        int | None, typer.Option(help="Importance draws per subject.  [default: as many as needed]")
    ] = None,
    seed: Seed = 0,
    max_iterations: Annotated[int, typer.Option(help="When to give up.")] = 1000,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw the loadings, as PNG, PDF or SVG.")
    ] = None,
) -> None:
    """Write summary.json, parameters.csv and the saved fit.

    If the fit does not converge they are still written, and the exit status is 1.
    """
    with running():
        from latent_core.files import check_outputs, picture_format
        from mrss_jax.model import MRSS

        if plot:
            picture_format(plot)
        check_outputs(
            [data, model], [*(out / name for name in (SUMMARY, PARAMETERS, SAVED_FIT)), *filter(None, [plot])]
        )
        result = MRSS.from_toml(model).fit(
            data,
            likelihood=likelihood.value,
            starts=starts,
            optimiser=optimiser.value,
            batch_size=batch_size,
            draws=draws,
            seed=seed,
            max_iterations=max_iterations,
        )
        _report(result, out, plot)


def sample(
    data: DataFile,
    model: Annotated[Path, typer.Option(metavar="FILE", help="The model, in TOML.")],
    out: OutFolder,
    prior: shared.Prior = None,
    method: shared.Method = shared.Sampler.nuts,
    chains: shared.Chains = 4,
    warmup: shared.Warmup = 200,
    draws: shared.Draws = None,
    seed: Seed = 0,
) -> None:
    """Write the posterior: summary.json, parameters.csv, posterior.nc, and a fit that averages over the draws."""
    with running():
        from latent_core.bayes.priors import as_distribution
        from latent_core.bayes.sampling import Sampling
        from latent_core.files import check_outputs, read_table
        from mrss_jax.model import MRSS

        check_outputs([data, model], [out / name for name in (*shared.FILES, SAVED_FIT)])
        options: dict[str, Any] = {"method": method.value, "chains": chains, "warmup": warmup, "draws": draws}
        priors, specified, table = shared.read_priors(prior), MRSS.from_toml(model), read_table(data)
        Sampling(**options)  # A mistake should not cost a whole fit.
        for name, law in priors.items():
            as_distribution(law, name)
        posterior = specified.fit(table, seed=seed).sample(table, priors=priors, seed=seed, **options)
        posterior.fit.save(out / SAVED_FIT)
        shared.report(posterior, out)


def demo(out: OutFolder = Path("demo/mrss")) -> None:
    """Simulate the paper's study, fit it, and draw the states and the treatment's effects."""
    with running():
        from latent_core.files import write_picture, write_table
        from mrss_jax.examples import paper_data, paper_model
        from mrss_jax.plots import plot_effects, plot_states

        data = paper_data()
        result = paper_model().fit(data, likelihood="laplace")
        write_table(data, out / "simulated_data.csv")
        tables = {
            "states": (result.states(data), plot_states),
            "effects": (result.effects(data, draws=400), plot_effects),
        }
        for name, (table, draw) in tables.items():
            write_table(table, out / f"simulated_{name}.csv")
            write_picture(draw(table), out / f"simulated_{name}.png")
        _report(result, out, out / "loadings.png")
        typer.echo(f"\nThe tables and pictures are in {out}.")


def _report(result: "Fit", out: Path, plot: Path | None) -> None:
    from latent_core.files import write_picture, write_table, write_text

    typer.echo(result.summary())
    result.save(out / SAVED_FIT)
    write_table(result.parameters.reset_index(), out / PARAMETERS)
    write_text(json.dumps(result.facts(), indent=1) + "\n", out / SUMMARY)
    if plot:
        from mrss_jax.plots import plot_loadings

        write_picture(plot_loadings(result), plot)
    if not result.converged:
        typer.echo(f"error: the fit did not converge: {result.message}", err=True)
        raise typer.Exit(PARTLY_DONE)
