"""The classes and functions that the user lets a file use, although `weights_only` is on."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from oneflow.nn import functional

# Each is a class or function, or a pair of one and the name that files have for it.
_allowed: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Lets files call these, and set any attributes on instances of the classes among them."""
    _allowed.extend([entry for entry in safe_globals if entry not in _allowed])


def get_safe_globals() -> list[Any]:
    return list(_allowed)


def clear_safe_globals() -> None:
    _allowed.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, until the end of a `with` block."""
    added = [entry for entry in safe_globals if entry not in _allowed]
    add_safe_globals(added)
    try:
        yield
    finally:
        _allowed[:] = [entry for entry in _allowed if entry not in added]


def allowed_by_name() -> dict[str, Any]:
    """Our own classes go by PyTorch's names too."""
    from oneflow.serialization._modules import pytorch_name

    found = {}
    for entry in _allowed:
        if isinstance(entry, tuple):
            found[entry[1]] = entry[0]
            continue
        short = entry.__qualname__
        name = f"{entry.__module__}.{short}"
        found[name] = entry
        if name.startswith("oneflow."):
            found["torch" + name.removeprefix("oneflow")] = entry
        if known := pytorch_name(entry):
            found[known] = entry
        if getattr(functional, short, None) is entry:
            found[f"torch.nn.functional.{short}"] = found[f"torch._C._nn.{short}"] = entry
    return found
