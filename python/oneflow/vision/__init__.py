"""Computer vision."""

import importlib
from typing import TYPE_CHECKING, Any

from oneflow.vision import models

if TYPE_CHECKING:
    from oneflow.vision import datasets, io, ops, transforms, utils

__all__ = ["datasets", "io", "models", "ops", "transforms", "utils"]


def __getattr__(name: str) -> Any:
    # These import Pillow, which the models do without.
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
