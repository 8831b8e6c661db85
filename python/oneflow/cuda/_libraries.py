"""Finds NVIDIA's libraries in NVIDIA's wheels, where the system's loader does not look."""

import contextlib
import ctypes
import sys
from pathlib import Path


def preload(cuda_version: int) -> None:
    """Loads what the back end links to. The system's copy serves for any that is not found."""
    folders = [folder for entry in sys.path for folder in Path(entry).glob("nvidia/*/lib")]
    for pattern in (
        f"libcudart.so.{cuda_version}",
        f"libnvrtc-builtins.so.{cuda_version}.*",
        f"libnvrtc.so.{cuda_version}",
        f"libcublasLt.so.{cuda_version}",
        "libcudnn.so.9",
    ):
        found = next((path for folder in folders for path in folder.glob(pattern)), None)
        if found is not None:
            # If it fails, loading the back end reports which library is missing.
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(found))
