"""A fit's saved form: plain JSON, with a format version."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from latent_core.documents import load_document, save_document
from latent_core.errors import InputError
from latent_core.files import FilePath

KIND, VERSION = "mrss-jax fit", 1
_TABLES = "parameters", "covariance", "robust_covariance", "samples"


def save_fit(fields: Mapping[str, Any], path: FilePath) -> None:
    def plain(table: pd.DataFrame) -> dict[str, Any]:
        # JSON has no NaN or infinity, so those are written as text.
        cells = [[cell if np.isfinite(cell) else str(cell) for cell in row] for row in table.to_numpy(float).tolist()]
        return {"index": list(table.index), "columns": list(table.columns), "data": cells}

    tables = {name: plain(fields[name]) for name in _TABLES if fields[name] is not None}
    save_document(KIND, VERSION, {**fields, **tables, "model": fields["model"].settings()}, path)


def saved_fields(path: FilePath) -> dict[str, Any]:
    """With the model as its settings."""
    saved = load_document(KIND, VERSION, path)
    try:
        tables = {
            name: pd.DataFrame(**saved[name]).astype(float).rename_axis("name")
            for name in _TABLES
            if name != "samples" or saved.get(name)
        }
        tables = {
            name: own.astype({"fixed": bool}) if name == "parameters" else own.rename_axis(columns="name")
            for name, own in tables.items()
        }
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
    return saved | tables
