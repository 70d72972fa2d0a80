"""What the two commands share. It imports nothing heavy, so that `--help` answers at once."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from latent_core.errors import PhenostateError, SubjectsFailedError, partly

REFUSED, PARTLY_DONE = 2, 1


def new_command(help: str) -> typer.Typer:
    # Rich tracebacks can print local variables, and those hold health records.
    return typer.Typer(
        help=help, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )


@contextmanager
def running() -> Iterator[None]:
    """Run a command's work with compiled code kept between runs, and a refusal as one message."""
    _keep_compiled_code()
    try:
        yield
    except PhenostateError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(REFUSED) from None


def write_by_subject(
    inputs: list[Path | None], out: Path, job: Callable[[], Any], write: Callable[[Any], None]
) -> None:
    """Write a job's result to `out`. If it fails for some subjects, write the rest, and list those beside it."""
    from latent_core.files import check_outputs, write_table

    listing = out.with_name(f"{out.name}.failures.csv")
    check_outputs(inputs, [out, listing])
    result, failures = partly(job)
    write(result)
    if failures is not None:
        write_table(failures, listing)
        first = SubjectsFailedError(failures, result)
        typer.echo(f"error: {first}. The failures are listed in {listing}, and the rest is in {out}", err=True)
        raise typer.Exit(PARTLY_DONE)
    listing.unlink(missing_ok=True)  # An earlier run's list no longer describes this output.


def _keep_compiled_code() -> None:
    """The cache holds code, never data. Others must not write to it, since that code is run."""
    import jax
    from platformdirs import user_cache_dir

    folder = os.environ.get("PHENOSTATE_CACHE", user_cache_dir("phenostate"))
    if not folder:
        return
    compiled = Path(folder) / "compiled"
    try:
        compiled.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = compiled.stat()
    except OSError:
        return  # A read-only home only costs time.
    if os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022):
        jax.config.update("jax_compilation_cache_dir", str(compiled))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
