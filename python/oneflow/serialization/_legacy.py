"""The format of PyTorch before 1.6, which `pickle.dumps` still uses for a tensor's storage.

It is five pickles (a magic number, a version, facts about the machine, the object, the storages'
keys), and then each storage as a count of elements and their bytes. So tensors are made first and
filled afterwards.
"""

from __future__ import annotations

import io
import pickletools
from typing import IO, Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.serialization._safe_unpickler import SafeUnpickler
from oneflow.serialization._tensors import (
    TensorBuilder,
    Unpickle,
    _as_dtype,
    _is_count,
    _StorageClass,
)
from oneflow.serialization._zip_reader import damaged, fill

# The first pickle's only value, 0x1950a86a20f9469cfc6c, as an instruction.
MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_VERSION = 1001
_COUNT_BYTES = 8


class Stream:
    """Pickles and raw data, one after another, in the next `length` bytes of a file."""

    def __init__(self, file: IO[bytes], length: int) -> None:
        self._file = file
        self.left = length
        self._seen = bytearray()

    def _claim(self, count: int) -> None:
        if count > self.left:
            raise damaged(
                "it is truncated, or something in it does not have the size that was stated"
            )
        self.left -= count

    def read(self, count: int) -> bytes:
        self._claim(count)
        data = bytearray(count)
        fill(self._file, memoryview(data))
        self._seen += data
        return bytes(data)

    def readline(self) -> bytes:
        line = self.read(1)
        start = len(self._seen) - 1
        while line != b"\n":
            line = self.read(1)
        return bytes(self._seen[start:])

    def next_pickle(self) -> bytes:
        self._seen.clear()
        try:
            for _ in pickletools.genops(self):  # type: ignore[arg-type]
                pass
        except ValueError as error:
            raise damaged(f"a pickle is malformed: {str(error)[:200]}") from None
        return bytes(self._seen)

    def next_value(self, tensors: TensorBuilder) -> Any:
        """A pickle that belongs to the format, and so holds plain data."""
        return SafeUnpickler(self.next_pickle(), tensors).load()

    def next_count(self) -> int:
        return int.from_bytes(self.read(_COUNT_BYTES), "little")

    def read_into(self, data: Tensor) -> None:
        """`data` is a vector of bytes."""
        self._claim(len(data))
        on_host = data if data.is_cpu else _C.empty(len(data), dtype=_C.uint8, device="cpu")
        fill(self._file, memoryview(on_host.numpy()))
        if on_host is not data:
            data.data.copy_(on_host)


class _UnfilledBuilder(TensorBuilder):
    def __init__(self, map_location: Any, length: int) -> None:
        super().__init__(map_location)
        self._bytes_left = length
        self.storages: dict[str, Tensor] = {}

    def storage(self, reference: Any) -> Any:
        match reference:
            case ("module", type() as kind, _, _):
                # The rest is the class's source, as it was then.
                return kind
            case ("storage", _StorageClass(dtype), str(key), str(location), count, view) if (
                _is_count(count)
            ):
                pass
            case _:
                raise damaged("a reference to a storage is malformed")
        if key not in self.storages:
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0:
                raise damaged("it is truncated: its storages are larger than the file")
            blank = _C.empty(count * dtype.itemsize, dtype=_C.uint8, device="cpu")
            self.storages[key] = self._placed(blank, location).view(dtype)
        whole = _as_dtype(self.storages[key].view(_C.uint8), dtype)
        return whole if view is None else storage_view(whole, view)


def storage_view(whole: Tensor, description: Any) -> Tensor:
    """The first releases had storages that were a part of another."""
    match description:
        case (*_, offset, count) if (
            _is_count(offset) and _is_count(count) and offset + count <= len(whole)
        ):
            return whole[offset : offset + count]
    raise damaged("a view of a storage is malformed")


def read_legacy(file: IO[bytes], map_location: Any, unpickle: Unpickle) -> Any:
    """Leaves the file at the checkpoint's end, where another may follow."""
    start = file.tell()
    file.seek(0, io.SEEK_END)
    stream = Stream(file, file.tell() - start)
    file.seek(start)
    tensors = _UnfilledBuilder(map_location, stream.left)
    _, version, machine = (stream.next_value(tensors) for _ in range(3))
    if version != _VERSION or not isinstance(machine, dict) or not machine.get("little_endian"):
        raise RuntimeError("load: this old checkpoint is big-endian, or of an unknown version")
    result = unpickle(stream.next_pickle(), tensors)
    keys = stream.next_value(tensors)
    if (
        type(keys) is not list
        or sorted(k for k in keys if type(k) is str) != sorted(tensors.storages)
        or len(keys) != len(tensors.storages)
    ):
        raise damaged("its list of storages does not match its tensors")
    for key in keys:
        storage = tensors.storages[key]
        if stream.next_count() != storage.numel():
            raise damaged(f"the storage {key[:50]!r} does not have the size that was stated")
        stream.read_into(storage.view(_C.uint8))
    return result
