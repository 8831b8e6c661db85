"""The format of PyTorch before 1.6, which `pickle.dumps` still uses for a tensor's storage.

It is five pickles (a magic number, a version, facts about the machine, the object, the storages'
keys), and then each storage as a count of elements and their bytes. So tensors are made first and
filled afterwards.
"""

from __future__ import annotations

import io
import pickletools
from collections.abc import Callable
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.serialization._safe_unpickler import SafeUnpickler
from oneflow.serialization._tensors import TensorBuilder, _as_dtype, _is_count, _StorageClass
from oneflow.serialization._zip_reader import damaged

# The first pickle's only value, 0x1950a86a20f9469cfc6c, as an instruction.
MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_VERSION = 1001
_COUNT_BYTES = 8


class _UnfilledBuilder(TensorBuilder):
    def __init__(self, map_location: Any, length: int) -> None:
        self._map_location = map_location
        self._bytes_left = length
        self.storages: dict[str, Tensor] = {}

    def storage(self, reference: Any) -> Tensor:
        match reference:
            case ("storage", _StorageClass(dtype), str(key), str(location), count, None) if (
                _is_count(count)
            ):
                pass
            case _:
                raise damaged("a reference to a storage is malformed")
        if key not in self.storages:
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0:
                raise damaged("its storages are larger than the file")
            blank = _C.zeros(count * dtype.itemsize, dtype=_C.uint8, device="cpu")
            self.storages[key] = self._placed(blank, location).view(dtype)
        return _as_dtype(self.storages[key].view(_C.uint8), dtype)


def _next_pickle(file: io.BytesIO) -> bytes:
    start = file.tell()
    try:
        for _ in pickletools.genops(file):
            pass
    except ValueError as error:
        raise damaged(f"a pickle is malformed: {str(error)[:200]}") from None
    return bytes(file.getbuffer()[start : file.tell()])


def read_legacy(
    data: bytes, map_location: Any, unpickle: Callable[[bytes, TensorBuilder], Any]
) -> Any:
    file = io.BytesIO(data)
    tensors = _UnfilledBuilder(map_location, len(data))
    _, version, machine = (SafeUnpickler(_next_pickle(file), tensors).load() for _ in range(3))
    if version != _VERSION or not isinstance(machine, dict) or not machine.get("little_endian"):
        raise RuntimeError("load: this old checkpoint is big-endian, or of an unknown version")
    result = unpickle(_next_pickle(file), tensors)
    keys = SafeUnpickler(_next_pickle(file), tensors).load()
    if (
        type(keys) is not list
        or sorted(k for k in keys if type(k) is str) != sorted(tensors.storages)
        or len(keys) != len(tensors.storages)
    ):
        raise damaged("its list of storages does not match its tensors")
    for key in keys:
        storage = tensors.storages[key]
        count = file.read(_COUNT_BYTES)
        contents = file.read(storage.nbytes)
        if (
            count != storage.numel().to_bytes(_COUNT_BYTES, "little")
            or len(contents) != storage.nbytes
        ):
            raise damaged(f"the storage {key[:50]!r} does not have the size that was stated")
        if contents:
            storage.data.view(_C.uint8).copy_(_C._copy_of_data(memoryview(contents), _C.uint8))
    return result
