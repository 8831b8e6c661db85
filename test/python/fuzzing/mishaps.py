"""A target that misbehaves on purpose, to test the sandbox."""

import ctypes

from .case import Finding
from .sandbox import MEMORY_CAP, announce


def check(name: str, data: bytes, device: str) -> Finding | None:
    announce(name, 0.1, ours=data == b"ours")
    if name == "crash":
        ctypes.string_at(0)
    while name == "spin":
        pass
    try:
        bytes(2 * MEMORY_CAP)
    except MemoryError:
        return Finding("refused", name, "MemoryError")
    return None
