"""A package's public names, imported on first use, since JAX and pandas take a second to load."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def exports_of(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package whose names are listed in its `_api` module."""

    def names() -> list[str]:
        return list(importlib.import_module(f"{package}._api").__all__)

    def attribute(name: str) -> Any:
        if name == "__all__":
            return names()
        # Submodules are looked up here before they are imported, perhaps while `_api` itself loads.
        if not name.startswith("_") and name in getattr(importlib.import_module(f"{package}._api"), "__all__", ()):
            return getattr(sys.modules[f"{package}._api"], name)
        raise AttributeError(f"module '{package}' has no attribute '{name}'")

    return attribute, names
