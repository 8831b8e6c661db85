"""The models that a repository offers in its `hubconf.py`. `oneflow.hub` exports these."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

_FILE = "hubconf.py"


@contextlib.contextmanager
def imported(folder: str) -> Iterator[ModuleType]:
    """The folder's own packages can be imported until the block ends."""
    path = os.path.join(folder, _FILE)
    if not os.path.isfile(path):
        raise FileNotFoundError(f"hub: there is no {path}")
    spec = importlib.util.spec_from_file_location("hubconf", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder)
    try:
        spec.loader.exec_module(module)
        needed = getattr(module, "dependencies", None) or ()
        if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
            raise RuntimeError(f"hub: {path} needs {', '.join(missing)}, which cannot be imported")
        yield module
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)


def entry_names(module: ModuleType) -> list[str]:
    members = sorted(vars(module).items())
    return [name for name, value in members if callable(value) and not name.startswith("_")]


def entry(module: ModuleType, name: str) -> Callable[..., Any]:
    if not isinstance(name, str):
        raise ValueError(f"hub: the model must be given by its name, not as {name!r}")
    found: object = getattr(module, name, None)
    if not callable(found):
        raise RuntimeError(
            f"hub: {module.__file__} has no callable {name!r}. It has {entry_names(module)}"
        )
    return found
