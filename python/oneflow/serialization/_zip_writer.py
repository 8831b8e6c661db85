"""Writes uncompressed, aligned zip records in one pass, so the file need not be seekable."""

from __future__ import annotations

import io
import struct
import zlib
from typing import IO

from oneflow.serialization import _zip_layout as layout

# Lets a reader map the file and use tensors in place.
ALIGNMENT = 64

# Sizes and offsets from here up need zip64 fields.
_ZIP64_FROM = layout.SEE_ZIP64
_PADDING_TAG = 0x4246
_VERSION = 45
_UTF8_NAMES = 0x800
# 1980-01-01, the earliest date there is: equal contents give equal files.
_DATE = 0x21


def _narrow(value: int) -> int:
    return value if value < _ZIP64_FROM else layout.SEE_ZIP64


def _zip64_extra(*values: int) -> bytes:
    wide = [value for value in values if value >= _ZIP64_FROM]
    if not wide:
        return b""
    return struct.pack(f"<2H{len(wide)}Q", layout.ZIP64_TAG, 8 * len(wide), *wide)


class ZipWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offset = 0
        self._directory: list[bytes] = []

    def _write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        self._offset += len(rest)
        while rest:
            piece = rest[: layout.CHUNK]
            written: int | None = self._file.write(piece)
            # Only an unbuffered file may take less than it is given.
            if not isinstance(self._file, io.RawIOBase):
                written = len(piece)
            elif not written:
                raise OSError("save: the file accepts no more data")
            rest = rest[written:]

    def add(self, name: str, data: bytes | memoryview) -> None:
        path, size, start = name.encode(), len(data), self._offset
        fields = [_VERSION, _UTF8_NAMES, layout.STORED, 0, _DATE, zlib.crc32(data)]
        fields += [_narrow(size), _narrow(size), len(path)]

        extra = _zip64_extra(size, size)
        used = start + layout.LOCAL_HEADER.size + len(path) + len(extra) + layout.EXTRA_HEADER.size
        padding = -used % ALIGNMENT
        extra += layout.EXTRA_HEADER.pack(_PADDING_TAG, padding) + bytes(padding)
        header = layout.LOCAL_HEADER.pack(layout.LOCAL_SIGNATURE, *fields, len(extra))
        self._write(header + path + extra)
        self._write(data)

        extra = _zip64_extra(size, size, start)
        entry = layout.DIRECTORY_ENTRY.pack(
            layout.DIRECTORY_SIGNATURE, _VERSION, *fields, len(extra), 0, 0, 0, 0, _narrow(start)
        )
        self._directory.append(entry + path + extra)

    def finish(self) -> None:
        """Writes the directory, without which the file is not a zip file."""
        start, count = self._offset, len(self._directory)
        self._write(b"".join(self._directory))
        end = self._offset
        size = end - start
        if end >= _ZIP64_FROM or count >= 0xFFFF:
            versions = (layout.END64.size - 12, _VERSION, _VERSION)
            self._write(
                layout.END64.pack(
                    layout.END64_SIGNATURE, *versions, 0, 0, count, count, size, start
                )
            )
            self._write(layout.LOCATOR64.pack(layout.LOCATOR64_SIGNATURE, 0, end, 1))
        count = min(count, 0xFFFF)
        self._write(
            layout.END.pack(
                layout.END_SIGNATURE, 0, 0, count, count, _narrow(size), _narrow(start), 0
            )
        )
