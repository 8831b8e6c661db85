"""The GPU, under names that do not say which make it is."""

from types import ModuleType

from oneflow import _C, cpu, cuda
from oneflow.cuda import (
    current_stream,
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
    set_stream,
    synchronize,
)

__all__ = [
    "current_accelerator",
    "current_device_idx",
    "current_device_index",
    "current_stream",
    "device_count",
    "device_index",
    "empty_cache",
    "get_memory_info",
    "is_available",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
    "set_device_idx",
    "set_device_index",
    "set_stream",
    "synchronize",
]

get_memory_info = cuda.mem_get_info
current_device_index = current_device_idx = cuda.current_device
set_device_index = set_device_idx = cuda.set_device
device_index = cuda.device


def current_accelerator(check_available: bool = False) -> _C.device | None:
    """The "cuda" device if this build has it, and with `check_available` if a GPU is there too."""
    present = is_available() if check_available else _C._cuda_is_built()
    return _C.device("cuda") if present else None


def get_device_module(device: _C.device | str | None = None) -> ModuleType:
    """`oneflow.cuda` or `oneflow.cpu`; by default the first if there is a GPU."""
    kind = ("cuda" if is_available() else "cpu") if device is None else _C.device(device).type
    if kind not in ("cpu", "cuda"):
        raise RuntimeError(f"get_device_module: the device {kind} has no module")
    return cuda if kind == "cuda" else cpu
