"""Importing what only an extra installs."""

from importlib import import_module
from types import ModuleType


def need(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}, from fastregion[{extra}]. In the source folder: pip install '.[{extra}]'"
        ) from None
