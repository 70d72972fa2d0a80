"""Tables from and to files. Outputs appear whole or not at all."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from latent_core.errors import InputError

if TYPE_CHECKING:
    import duckdb
    from matplotlib.figure import Figure

FilePath = str | os.PathLike[str]

_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
# Only the separator is left to DuckDB. Its other guesses (an apostrophe as the quote, lines to skip) lose rows.
_CSV: dict[str, Any] = {
    "header": False,
    "all_varchar": True,
    "quotechar": '"',
    "escapechar": '"',
    "comment": "",
    "skiprows": 0,
    "hive_partitioning": False,
}
_WELL_FORMED = "It must be UTF-8, with one kind of line ending and as many cells in every line as in the header."
# Text that a spreadsheet would run as a formula is written behind an apostrophe, and read without it.
_FORMULA = r"^(?![+-][\d.]+$)('*[=+\-@\t\r])"


def read_table(path: FilePath) -> pd.DataFrame:
    """Read CSV, TSV or Parquet. Text cells stay text, so `007` and `None` are kept as typed."""
    import duckdb

    path = Path(path)
    is_parquet = table_format(path) == ".parquet"
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    try:
        if is_parquet:
            return index_as_columns(pd.read_parquet(path))
        literal = re.sub(r"([*?\[])", r"[\1]", str(path.resolve()))  # DuckDB expands patterns.
        with _database() as database:
            cells = database.read_csv(literal, **_CSV).to_arrow_table()
    except (duckdb.Error, OSError, ValueError) as error:
        cause = " ".join(str(error).split("\n\n")[0].split("Possible ")[0].split("The search space")[0].split())
        raise InputError(f"cannot read {path}: {cause} {'' if is_parquet else _WELL_FORMED}") from error
    table = cells.to_pandas().dropna(how="all")
    if table.empty:
        raise InputError(f"{path} is empty")
    if table.shape[1] == 1:
        raise InputError(f"cannot split {path} into columns. {_WELL_FORMED}")
    header = int((table.head(20).count(axis=1) > 1).argmax())  # A title above it fills one cell only.
    table.columns = pd.Index(table.iloc[header].fillna("").tolist())
    return _replace_text(table.iloc[header + 1 :].reset_index(drop=True), "^'" + _FORMULA[1:], r"\1")


def write_table(table: pd.DataFrame, path: FilePath) -> None:
    """Write CSV, TSV or Parquet, by the extension. Missing values are empty cells."""
    import duckdb

    path, table = Path(path), index_as_columns(table)
    extension = table_format(path)
    with writing(path) as scratch:
        if extension == ".parquet":
            table.to_parquet(scratch, index=False)
            return
        cells = _replace_text(table, _FORMULA, r"'\1")
        for index, (_, column) in enumerate(list(cells.items())):
            if column.dtype.kind == "M":  # As pandas writes them: whole dates have no clock, and zones are kept.
                codes, times = pd.factorize(column)
                cells.isetitem(index, pd.Categorical.from_codes(codes, times.astype(str)))
        with _database() as database:
            try:
                compression = _COMPRESSIONS.get(path.suffix.lower(), "none")
                database.from_df(cells).write_csv(str(scratch), sep=_SEPARATORS[extension], compression=compression)
            except duckdb.IOException as error:
                raise OSError(str(error)) from error


def index_as_columns(table: pd.DataFrame) -> pd.DataFrame:
    """The named levels of an index are data too."""
    levels = [name for name in table.index.names if name is not None and name not in table.columns]
    return table.reset_index(levels) if levels else table


def table_format(path: Path) -> str:
    """The extension that names a table's format, behind any compression's."""
    compressed = path.suffix.lower() in _COMPRESSIONS
    extension = (Path(path.stem) if compressed else path).suffix.lower()
    if extension in _SEPARATORS or (extension == ".parquet" and not compressed):
        return extension
    raise InputError(
        f"{path}: a table's name must end in .parquet, or in .csv, .tsv or .txt with or without .gz or .zst"
    )


def picture_format(path: Path) -> str:
    if (extension := path.suffix.lower()) not in (".png", ".pdf", ".svg"):
        raise InputError(f"{path}: a picture's name must end in .png, .pdf or .svg")
    return extension[1:]


def write_picture(figure: "Figure", path: Path) -> None:
    with writing(path) as scratch:
        figure.savefig(scratch, format=picture_format(path))


def read_text(path: FilePath) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def write_text(text: str, path: FilePath) -> None:
    with writing(Path(path)) as scratch:
        scratch.write_text(text, encoding="utf-8")


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` if the block finishes."""
    scratch = path.absolute().with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            if path.is_file():  # A file that its owner made private stays so.
                scratch.chmod(path.stat().st_mode)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def check_outputs(inputs: Iterable[Path | None], outputs: Sequence[Path]) -> None:
    """Refuse a bad destination before the work is done."""
    sources = [path for path in inputs if path is not None and path.exists()]
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise InputError("two outputs have the same name")
    for output in outputs:
        if output.is_dir() or any(folder.is_file() for folder in output.parents):
            raise InputError(f"cannot write {output}: it is a folder, or a part of its path is a file")
        if output.exists() and any(output.samefile(source) for source in sources):
            raise InputError(f"{output} is an input, so it will not be overwritten; choose another --out")


def _database() -> "duckdb.DuckDBPyConnection":
    import duckdb

    # Left to itself, DuckDB would fetch extensions from the network and spill rows to disk.
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
    }
    return duckdb.connect(config=settings)


def _replace_text(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    """Substitute in the header and in every text cell, looking at each distinct value once."""
    regex = re.compile(pattern)
    table = table.rename(columns=lambda name: regex.sub(replacement, str(name)))
    for index, (_, column) in enumerate(list(table.items())):
        if column.dtype.kind not in "biufM":
            texts = [text for text in column.unique().tolist() if isinstance(text, str) and regex.match(text)]
            if texts:
                changes = {text: regex.sub(replacement, text) for text in texts}
                table.isetitem(index, column.astype(object).replace(changes))
    return table
