"""Building a module without filling its parameters."""

from __future__ import annotations

from typing import Any, TypeVar

from oneflow.nn.modules.module import Module

_M = TypeVar("_M", bound=Module)


def skip_init(module_cls: type[_M], *args: Any, device: Any = "cpu", **kwargs: Any) -> _M:
    """A module with uninitialised tensors. Its class must take the argument `device`."""
    if not issubclass(module_cls, Module):
        raise RuntimeError(f"skip_init: {module_cls} is not a Module")
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)
