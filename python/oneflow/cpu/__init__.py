"""The CPU's counterparts of `oneflow.cuda`."""

from oneflow import _C
from oneflow.cpu import amp

__all__ = ["amp", "current_device", "device_count", "is_available", "set_device", "synchronize"]


def is_available() -> bool:
    """Always True."""
    return True


def device_count() -> int:
    """Always 1."""
    return 1


def current_device() -> str:
    """Always "cpu"."""
    return "cpu"


def set_device(device: object) -> None:
    """There is only one to choose."""


def synchronize(device: object = None) -> None:
    """Waits for the CPU's ops, and raises the error of any that failed."""
    _C._synchronize(_C.device("cpu"))
