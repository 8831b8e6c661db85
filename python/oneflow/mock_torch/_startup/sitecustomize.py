"""Carries `mock_torch` into a new Python process, which finds this folder on PYTHONPATH.

oneflow is loaded only once the process asks for torch, so other programs start as fast as ever.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterable
from typing import Any


class _FirstImport:
    def _importer(self) -> Any:
        # Another interpreter may have no oneflow.
        if "oneflow" not in sys.modules and importlib.util.find_spec("oneflow") is None:
            return None
        from oneflow import mock_torch

        mock_torch.enable()
        return mock_torch._IMPORTER

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        importer = self._importer() if name == "torch" else None
        return importer.find_spec(name) if importer else None

    def find_distributions(self, context: object = None) -> Iterable[object]:
        importer = self._importer() if getattr(context, "name", None) == "torch" else None
        return importer.find_distributions(context) if importer else ()


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if os.environ.get("ONEFLOW_MOCK_TORCH") == "1":
    sys.meta_path.insert(0, _FirstImport())
_run_the_hidden_sitecustomize()
