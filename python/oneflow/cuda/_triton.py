"""Lets Triton launch kernels in a process that has no PyTorch, which its own driver asks.

Triton is never imported from here. When the program imports it, its NVIDIA back end is given a
driver that asks oneflow instead.
"""

import dataclasses
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from oneflow import _C
from oneflow.cuda import _devices, _stream

_BACK_ENDS = "triton.backends"
# What Triton's benchmarks overwrite to empty the GPU's cache.
_CACHE_BYTES = 256 << 20


def _handle_for(hardware_index: int) -> int:
    """Triton counts GPUs as the hardware does, where ours may be logical."""
    current = _devices.current_device()
    is_current = hardware_index == _C._cuda_hardware_index(current)
    return _stream.handle_for_one_launch(current if is_current else hardware_index)


def _beside_pytorch(driver: Any) -> Any:
    """It launches on PyTorch's stream, by default the legacy one, with which ours are ordered."""
    pytorchs_stream = driver.get_current_stream

    def stream(index: int) -> Any:
        # The kernel may follow addresses to tensors that are not among its arguments.
        if _devices.is_initialized():
            _handle_for(index)
        return pytorchs_stream(index)

    driver.get_current_stream = stream
    return driver


def _driver_class(theirs: Any) -> type:
    class Driver(theirs):  # type: ignore[misc]
        def __new__(cls) -> Any:
            uses_pytorch = getattr(sys.modules.get("torch"), "Tensor", _C.Tensor) is not _C.Tensor
            return _beside_pytorch(theirs()) if uses_pytorch else super().__new__(cls)

        def __init__(self) -> None:
            nvidia = sys.modules[theirs.__module__]
            self.utils, self.launcher_cls = nvidia.CudaUtils(), nvidia.CudaLauncher

        is_active = staticmethod(_devices.is_available)
        set_current_device = staticmethod(_devices.set_device)
        get_device_capability = staticmethod(_devices.get_device_capability)

        def get_current_device(self) -> int:
            return _C._cuda_hardware_index(_devices.current_device())

        def get_current_stream(self, index: int) -> int:
            return _handle_for(index)

        def get_active_torch_device(self) -> _C.device:
            return _C.device("cuda", _devices.current_device())

        def get_device_interface(self) -> ModuleType:
            return sys.modules[__package__]

        def get_empty_cache_for_benchmark(self) -> _C.Tensor:
            return _C.empty(_CACHE_BYTES // 4, dtype=_C.int32, device="cuda")

    return Driver


def _equip(module: ModuleType) -> None:
    if (nvidia := module.backends.get("nvidia")) is not None:
        module.backends["nvidia"] = dataclasses.replace(nvidia, driver=_driver_class(nvidia.driver))


class _Watcher:
    """An entry for `sys.meta_path`."""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == _BACK_ENDS else None
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_equip(module: ModuleType) -> None:
                run(module)
                _equip(module)

            spec.loader.exec_module = run_and_equip
        return spec  # type: ignore[no-any-return]


def serve_triton() -> None:
    if hasattr(sys.modules.get(_BACK_ENDS), "backends"):
        _equip(sys.modules[_BACK_ENDS])
    else:
        sys.meta_path.insert(0, _Watcher())
