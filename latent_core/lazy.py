"""A package's public names, imported on first use, since JAX and pandas take a second to load."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def exports_of(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package whose public names are those of its `_api` module."""

    def names() -> list[str]:
        return import_module(f"{package}._api").__all__

    def attribute(name: str) -> Any:
        if name.isidentifier() and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        if name == "__all__" or (not name.startswith("_") and name in names()):
            return getattr(import_module(f"{package}._api"), name)
        raise AttributeError(f"module '{package}' has no attribute '{name}'")

    return attribute, names
