"""Replacing a file so that a crash at any moment leaves the old contents or the new."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import IO

_OPEN_FILES = "/proc/self/fd"


def _open_unnamed(directory: int) -> int | None:
    """A file that vanishes if the process is killed, where the file system has such files."""
    if os.path.isdir(_OPEN_FILES):
        with contextlib.suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=directory)
    return None


@contextlib.contextmanager
def _replacement(directory: int, name: str, mode: int | None) -> Iterator[IO[bytes]]:
    temporary = f".checkpoint-{os.urandom(8).hex()}.tmp"
    unnamed = descriptor = _open_unnamed(directory)
    if descriptor is None:
        flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY
        descriptor = os.open(temporary, flags, 0o666, dir_fd=directory)
    try:
        with open(descriptor, "wb") as file:
            if mode is not None:
                # Some file systems have no modes to set.
                with contextlib.suppress(OSError):
                    os.fchmod(descriptor, stat.S_IMODE(mode))
            yield file
            file.flush()
            # Without this, a power cut could keep the rename and lose the data.
            os.fsync(descriptor)
            if unnamed is not None:
                os.link(f"{_OPEN_FILES}/{descriptor}", temporary, dst_dir_fd=directory)
        os.replace(temporary, name, src_dir_fd=directory, dst_dir_fd=directory)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=directory)
        raise
    # The rename has happened, and not every file system can sync a directory.
    with contextlib.suppress(OSError):
        os.fsync(directory)


@contextlib.contextmanager
def atomic_write(path: str) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` if the block ends without an error."""
    mode = os.stat(path).st_mode if os.path.exists(path) else None
    if mode is not None and not stat.S_ISREG(mode):
        # A pipe or a device must be written to, not replaced.
        with open(path, "wb") as file:
            yield file
        return
    if mode is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    # Resolved, so that a symbolic link keeps pointing at the checkpoint.
    parent, name = os.path.split(os.path.realpath(path))
    if not os.path.isdir(parent):
        raise RuntimeError(f"save: the directory {parent} does not exist")
    directory = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with _replacement(directory, name, mode) as file:
            yield file
    finally:
        os.close(directory)
