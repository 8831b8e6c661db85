"""What only NVIDIA's driver knows about a GPU."""

import contextlib
import ctypes
from typing import Any

from oneflow.cuda._devices import DeviceLike, get_device_properties, index_of


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """A GPU's free and total bytes. Those in any process's cache do not count as free."""
    get_device_properties(device)  # explains a missing GPU or driver
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(driver, name)(*arguments):
            raise RuntimeError(f"mem_get_info: {name} failed with CUDA error {status}")

    handle, context = ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call("cuDeviceGet", ctypes.byref(handle), index_of(device))
    with contextlib.ExitStack() as stack:
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)
        stack.callback(call, "cuDevicePrimaryCtxRelease_v2", handle)
        call("cuCtxPushCurrent_v2", context)
        stack.callback(call, "cuCtxPopCurrent_v2", ctypes.byref(context))
        call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value, total.value
