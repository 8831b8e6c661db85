"""Reads zip records straight into the caller's memory, believing no size that the file states.

Every record must lie inside the file and apart from the others, and compressed ones may expand
only so far. So the memory that a file can ask for is bounded by its own length.
"""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from oneflow.serialization import _zip_layout as layout

# Trained weights hardly compress; the allowance is for small files full of zeros.
_MAX_EXPANSION = 100
_EXPANSION_ALLOWANCE = 64 << 20
_MAX_COMMENT = 0xFFFF


def damaged(problem: str) -> RuntimeError:
    return RuntimeError(f"load: the checkpoint is damaged: {problem}")


def fill(file: Any, target: memoryview) -> None:
    """Reads exactly as many bytes as `target` has."""
    while target:
        if hasattr(file, "readinto"):
            count = file.readinto(target[: layout.CHUNK])
        else:
            data = file.read(min(len(target), layout.CHUNK))
            count = len(data)
            target[:count] = data
        if not count:
            raise damaged("it is truncated: the file ended while it was being read")
        target = target[count:]


class _Record(NamedTuple):
    method: int
    crc: int
    packed_size: int
    size: int
    header_offset: int


def _widen(values: list[int], extra: bytes) -> list[int]:
    """Replaces the values that overflowed 32 bits with those in the zip64 extra field."""
    while len(extra) >= layout.EXTRA_HEADER.size:
        tag, length = layout.EXTRA_HEADER.unpack_from(extra)
        body, extra = extra[4 : 4 + length], extra[4 + length :]
        if tag == layout.ZIP64_TAG:
            wide = list(struct.unpack_from(f"<{values.count(layout.SEE_ZIP64)}Q", body))
            return [wide.pop(0) if value == layout.SEE_ZIP64 else value for value in values]
    return values


class ZipReader:
    """The archive from the file's current position to its end."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._base = file.tell()
        file.seek(0, io.SEEK_END)
        self.length = file.tell() - self._base
        count, size, offset = self._find_directory()
        try:
            self._records = self._parse_directory(self._bytes_at(offset, size), count)
        except struct.error:
            raise damaged("the zip directory is cut short") from None
        self._data_offsets = self._locate_data(offset)
        total = sum(record.size for record in self._records.values())
        if total > _MAX_EXPANSION * self.length + _EXPANSION_ALLOWANCE:
            raise RuntimeError(
                f"load: refusing a file of {self.length} bytes that expands to {total}; if it is "
                "genuine, repack it without compression"
            )
        # PyTorch can be told to skip checksums, and then writes zero for all of them.
        self._has_checksums = any(record.crc for record in self._records.values())

    def _bytes_at(self, offset: int, size: int) -> bytes:
        if offset + size > self.length:
            raise damaged(f"it needs {size} bytes at offset {offset}, but has {self.length} in all")
        data = bytearray(size)
        self._file.seek(self._base + offset)
        fill(self._file, memoryview(data))
        return bytes(data)

    def _find_directory(self) -> tuple[int, int, int]:
        """Returns the number of entries, and the directory's size and offset."""
        window = min(self.length, layout.LOCATOR64.size + layout.END.size + _MAX_COMMENT)
        tail = self._bytes_at(self.length - window, window)
        end = tail.rfind(layout.END_SIGNATURE, 0, max(0, window - layout.END.size + 4))
        if end < 0:
            raise damaged(
                f"it is truncated: its {self.length} bytes end with no zip directory. Its "
                "download, copy or saving did not finish"
            )
        count, size, offset = layout.END.unpack_from(tail, end)[4:7]
        locator = end - layout.LOCATOR64.size
        if locator >= 0 and tail.startswith(layout.LOCATOR64_SIGNATURE, locator):
            place = layout.LOCATOR64.unpack_from(tail, locator)[2]
            fields = layout.END64.unpack(self._bytes_at(place, layout.END64.size))
            if fields[0] != layout.END64_SIGNATURE:
                raise damaged("the zip64 end record is missing")
            count, size, offset = fields[-3:]
        return count, size, offset

    @staticmethod
    def _parse_directory(directory: bytes, count: int) -> dict[str, _Record]:
        records = {}
        position = 0
        for _ in range(count):
            fields = layout.DIRECTORY_ENTRY.unpack_from(directory, position)
            if fields[0] != layout.DIRECTORY_SIGNATURE:
                raise damaged("the zip directory has a malformed entry")
            flags, method = fields[3:5]
            crc, packed_size, size, name_length, extra_length, comment_length = fields[7:13]
            name_at = position + layout.DIRECTORY_ENTRY.size
            extra_at = name_at + name_length
            position = extra_at + extra_length + comment_length
            name = directory[name_at:extra_at].decode(errors="replace")
            extra = directory[extra_at : extra_at + extra_length]
            size, packed_size, offset = _widen([size, packed_size, fields[-1]], extra)
            if flags & 1 or method not in (layout.STORED, layout.DEFLATED):
                raise damaged(f"{name!r} is encrypted or uses an unknown compression ({method})")
            if method == layout.STORED and size != packed_size:
                raise damaged(f"{name!r} claims {size} bytes, but stores {packed_size}")
            if name in records:
                raise damaged(f"there are two records named {name!r}")
            records[name] = _Record(method, crc, packed_size, size, offset)
        return records

    def _locate_data(self, directory_offset: int) -> dict[str, int]:
        offsets = {}
        free_from = 0
        for name, record in sorted(self._records.items(), key=lambda item: item[1].header_offset):
            if record.header_offset < free_from:
                raise damaged(f"{name!r} overlaps another record")
            header = layout.LOCAL_HEADER.unpack(
                self._bytes_at(record.header_offset, layout.LOCAL_HEADER.size)
            )
            if header[0] != layout.LOCAL_SIGNATURE:
                raise damaged(f"{name!r} has no header at offset {record.header_offset}")
            offsets[name] = record.header_offset + layout.LOCAL_HEADER.size + sum(header[-2:])
            free_from = offsets[name] + record.packed_size
            if free_from > directory_offset:
                raise damaged(f"{name!r} claims {record.packed_size} bytes, more than there are")
        return offsets

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __contains__(self, name: str) -> bool:
        return name in self._records

    def size(self, name: str) -> int:
        if name not in self._records:
            raise damaged(f"the record {name[:200]!r} is missing")
        return self._records[name].size

    def offset_in_file(self, name: str) -> int | None:
        """Where the record's bytes lie, unless they are compressed."""
        is_stored = self._records[name].method == layout.STORED
        return self._base + self._data_offsets[name] if is_stored else None

    def read(self, name: str, limit: int) -> bytes:
        if (size := self.size(name)) > limit:
            raise RuntimeError(
                f"load: refusing {name!r}: it has {size} bytes; the limit is {limit}"
            )
        data = bytearray(size)
        self.read_into(name, memoryview(data))
        return bytes(data)

    def read_into(self, name: str, target: memoryview) -> None:
        """Fills `target`, which has the record's size, and verifies the checksum."""
        record = self._records[name]
        if record.method == layout.DEFLATED:
            self._inflate(name, target)
            crc = zlib.crc32(target)
        else:
            crc = 0
            self._file.seek(self._base + self._data_offsets[name])
            for start in range(0, record.size, layout.CHUNK):
                piece = target[start : start + layout.CHUNK]
                fill(self._file, piece)
                crc = zlib.crc32(piece, crc)
        if self._has_checksums and crc != record.crc:
            raise damaged(f"the checksum of {name!r} is {crc:08x}, but should be {record.crc:08x}")

    def _inflate(self, name: str, target: memoryview) -> None:
        record, offset = self._records[name], self._data_offsets[name]
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        for start in range(0, record.packed_size, layout.CHUNK):
            packed = self._bytes_at(offset + start, min(layout.CHUNK, record.packed_size - start))
            try:
                # One byte too many is enough to show that the stated size is false.
                data = inflater.decompress(packed, len(target) + 1)
            except zlib.error as error:
                raise damaged(f"{name!r} can't be decompressed ({error})") from None
            if len(data) > len(target):
                raise damaged(f"{name!r} expands past the {record.size} bytes that it claims")
            target[: len(data)] = data
            target = target[len(data) :]
            if inflater.eof:
                break
        if target:
            raise damaged(f"{name!r} is {len(target)} bytes shorter than it claims")
