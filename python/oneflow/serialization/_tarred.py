"""The tar format of PyTorch's first releases, in which the best-known ResNet weights still travel.

The member "storages" is a count, and for each a pickle (key, device, class), a count of elements
and their bytes; then a list of views. "tensors" is a count, and for each a pickle (key, storage's
key, class), the rank, the sizes, the strides and the offset. "pickle" names both by their keys.
"""

from __future__ import annotations

import io
import struct
import tarfile
from typing import IO, Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.serialization._foreign import not_a_checkpoint_archive
from oneflow.serialization._legacy import Stream, storage_view
from oneflow.serialization._tensors import TensorBuilder, Unpickle, _old_tensor, _StorageClass
from oneflow.serialization._zip_reader import damaged

_MEMBERS = ("storages", "tensors", "pickle")


def is_tar(head: bytes) -> bool:
    return head.startswith(b"ustar", 257)


class _KeyedBuilder(TensorBuilder):
    def __init__(self, map_location: Any) -> None:
        super().__init__(map_location)
        self._made: dict[int, Tensor] = {}

    def storage(self, reference: Any) -> Any:
        match reference:
            case (type() as kind, _, _):
                return kind
            case str() if reference.isdecimal() and int(reference) in self._made:
                return self._made[int(reference)]
            case int() if reference in self._made:
                return self._made[reference]
        raise damaged("a reference to a tensor is malformed")

    def _repeat(self, stream: Stream) -> range:
        if type(count := stream.next_value(self)) is not int:
            raise damaged("a count is malformed")
        return range(count)

    def read_storages(self, stream: Stream) -> None:
        for _ in self._repeat(stream):
            match stream.next_value(self):
                case (int(key), str(location), _StorageClass(dtype)):
                    size = stream.next_count() * dtype.itemsize
                case _:
                    raise damaged("a storage is malformed")
            if size > stream.left:
                raise damaged("it is truncated: its storages are larger than the file")
            data = _C.empty(size, dtype=_C.uint8, device="cpu")
            stream.read_into(data)
            self._made[key] = self._placed(data, location).view(dtype)
        views = stream.next_value(self)
        for view in views if type(views) is list else [views]:
            match view:
                case (int(key), whole, _, _):
                    self._made[key] = storage_view(self.storage(whole), view)
                case _:
                    raise damaged("a view of a storage is malformed")

    def read_tensors(self, stream: Stream) -> None:
        for _ in self._repeat(stream):
            match stream.next_value(self):
                case (int(key), int(storage), _):
                    rank = stream.next_count() & 0xFFFFFFFF
                case _:
                    raise damaged("a tensor is malformed")
            data = stream.read(8 * (2 * rank + 1))
            *numbers, offset = struct.unpack(f"<{2 * rank + 1}q", data)
            self._made[key] = _old_tensor(
                self.storage(storage), offset, numbers[:rank], numbers[rank:]
            )


def read_tarred(file: IO[bytes], map_location: Any, unpickle: Unpickle) -> Any:
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            members = {member.name: member for member in archive if member.isfile()}
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise damaged(f"it is truncated, or no valid tar file: {str(error)[:200]}") from None
    if not all(name in members for name in _MEMBERS):
        raise not_a_checkpoint_archive("tar", list(members))
    file.seek(0, io.SEEK_END)
    end = file.tell()

    def stream(name: str) -> Stream:
        member = members[name]
        file.seek(member.offset_data)
        return Stream(file, min(member.size, end - member.offset_data))

    tensors = _KeyedBuilder(map_location)
    tensors.read_storages(stream("storages"))
    tensors.read_tensors(stream("tensors"))
    return unpickle(stream("pickle").next_pickle(), tensors)
