"""The import hook.

`torch.nn` is the very module `oneflow.nn`, and so on, so that a class has one identity under both
names. Only `torch` itself and the stand-ins are modules of their own.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import oneflow
from oneflow.mock_torch import _stand_ins
from oneflow.mock_torch._version import VERSION

_RENAMED = {
    "torch.cuda.amp.autocast_mode": "oneflow.cuda.amp",
    "torch.cuda.amp.grad_scaler": "oneflow.cuda.amp",
    "torch.distributed.distributed_c10d": "oneflow.distributed",
    "torch.distributed.run": "oneflow.distributed.launch",
    "torch.functional": "oneflow",
    "torch.nn.utils.stateless": "oneflow.func",
    "torch.utils.data._utils.collate": "oneflow.utils.data._collate",
}


def _our_name(name: str) -> str:
    return _RENAMED.get(name, "oneflow" + name.removeprefix("torch"))


def _exists(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def _fill(module: ModuleType, base: ModuleType | None, members: dict[str, Any]) -> None:
    """Gives `module` what `base` has, then `members`, and its submodules on demand."""

    def find(name: str) -> Any:
        child = f"{module.__name__}.{name}"
        if not name.startswith("__") and name.isidentifier() and _exists(child):
            return importlib.import_module(child)
        raise AttributeError(
            f"module {module.__name__!r} has no attribute {name!r}: oneflow does not provide it"
        )

    # A package that holds stand-ins is left to `find`, since importing it attaches them.
    imported = {*_stand_ins.MODULES, *(name.rpartition(".")[0] for name in _stand_ins.MODULES)}
    for name, value in vars(base).items() if base else ():
        if not name.startswith("__") and f"{module.__name__}.{name}" not in imported:
            setattr(module, name, value)
    vars(module).update({"__getattr__": find, "__file__": oneflow.__file__} | members)


class _Distribution(importlib.metadata.Distribution):
    """What `importlib.metadata.version("torch")` reads, with or without PyTorch installed."""

    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: torch\nVersion: {VERSION}\n"
        return {"METADATA": fields, "top_level.txt": "torch\n"}.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return Path(oneflow.__file__).parents[1] / path


class _Alias(Loader):
    def __init__(self, target: str) -> None:
        self._target = target

    def exec_module(self, module: ModuleType) -> None:
        # The import system returns whatever it finds under the name afterwards.
        sys.modules[module.__name__] = importlib.import_module(self._target)
        # PyTorch's packages import these themselves, so programs reach them as attributes.
        for name in _stand_ins.MODULES:
            if name.rpartition(".")[0] == module.__name__:
                importlib.import_module(name)

    def get_code(self, name: str) -> Any:
        """For `python -m`."""
        spec: Any = importlib.util.find_spec(self._target)
        return spec.loader.get_code(self._target)


class _StandIn(Loader):
    def exec_module(self, module: ModuleType) -> None:
        ours = _our_name(module.__name__)
        base = importlib.import_module(ours) if _exists(ours) else None
        _fill(module, base, _stand_ins.members_of(module.__name__))


class TorchImporter:
    """An entry for `sys.meta_path`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "torch":
            return None
        if name in _stand_ins.MODULES:
            return ModuleSpec(name, _StandIn(), origin=oneflow.__file__, is_package=True)
        ours = _our_name(name)
        return ModuleSpec(name, _Alias(ours)) if _exists(ours) else None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if getattr(context, "name", None) == "torch":
            yield _Distribution()
