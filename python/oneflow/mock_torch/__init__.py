"""Makes `import torch` give oneflow. docs/mock-torch.md is the guide."""

import importlib.util
import os
import sys
from pathlib import Path

from oneflow.mock_torch._importer import TorchImporter

__all__ = ["enable", "is_enabled"]

_IMPORTER = TorchImporter()
_STARTUP_FOLDER = str(Path(__file__).with_name("_startup"))
# These cannot be imported without libtorch, and libraries import them unasked if they find them.
_NEED_LIBTORCH = ("flash_attn", "torchao", "torchaudio", "torchcodec", "torchtext", "xformers")


def is_enabled() -> bool:
    """Whether `import torch` gives oneflow."""
    return _IMPORTER in sys.meta_path


def enable() -> None:
    """Makes `import torch` give oneflow, here and in the Python processes started from here.

    Call it before anything imports PyTorch.
    """
    if is_enabled():
        return
    if sys.modules.get("torch") is not None:
        raise RuntimeError(
            "mock_torch.enable: PyTorch has been imported already, and the modules that use it "
            "would go on doing so. Call enable() first, or run `python -m oneflow.mock_torch`"
        )
    sys.modules.pop("torch", None)
    sys.meta_path.insert(0, _IMPORTER)
    for name in _NEED_LIBTORCH:
        if name not in sys.modules and importlib.util.find_spec(name) is not None:
            sys.modules[name] = None  # type: ignore[assignment]

    os.environ["ONEFLOW_MOCK_TORCH"] = "1"
    inherited = os.environ.get("PYTHONPATH", "")
    if _STARTUP_FOLDER not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (_STARTUP_FOLDER, inherited)))


# The process was started from one that had it enabled.
if os.environ.get("ONEFLOW_MOCK_TORCH") == "1" and "torch" not in sys.modules:
    enable()
