"""Finds NVIDIA's libraries in NVIDIA's wheels, where the system's loader does not look."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path


def load(pattern: str) -> bool:
    """Loads a library from the wheels, unless the process has one of that name. True if it has."""
    with contextlib.suppress(OSError):
        ctypes.CDLL(pattern, os.RTLD_NOLOAD)
        return True
    for entry in sys.path:
        for path in Path(entry).glob(f"nvidia/*/lib/{pattern}"):
            # If none loads, loading the back end reports which library is missing.
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(path))
                return True
    return False


def preload(cuda_version: int) -> None:
    """Loads what the back end links to. The system's copy serves for any that is not found."""
    for pattern in (
        f"libcudart.so.{cuda_version}",
        f"libnvrtc-builtins.so.{cuda_version}.*",
        f"libnvrtc.so.{cuda_version}",
        f"libcublasLt.so.{cuda_version}",
        "libcudnn.so.9",
    ):
        load(pattern)
