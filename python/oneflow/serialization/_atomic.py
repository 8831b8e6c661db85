"""Writing a file so that a failure leaves the old contents.

The new contents go to a draft first. Renaming that over the path also survives a crash, but makes
another file of it. Where somebody could tell, the draft is copied into the old file instead.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from typing import IO

from oneflow import _C
from oneflow.serialization._holders import is_awaited

_OPEN_FILES = "/proc/self/fd"
# How a directory or a mount refuses a new name, although the file in it may be written.
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)


def _open_unnamed(directory: int) -> int | None:
    """A file that vanishes if the process is killed, where the file system has such files."""
    if os.path.isdir(_OPEN_FILES):
        with contextlib.suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_RDWR, 0o666, dir_fd=directory)
    return None


class _Draft:
    """A new file in a directory."""

    def __init__(self, parent: str, cleanup: contextlib.ExitStack) -> None:
        self._name = f".checkpoint-{os.urandom(8).hex()}.tmp"
        self._directory = os.open(parent, os.O_PATH | os.O_DIRECTORY)
        cleanup.callback(os.close, self._directory)
        cleanup.callback(self._remove)
        descriptor = _open_unnamed(self._directory)
        self._is_named = descriptor is None
        if descriptor is None:
            flags = os.O_CREAT | os.O_EXCL | os.O_RDWR
            descriptor = os.open(self._name, flags, 0o666, dir_fd=self._directory)
        self.file = cleanup.enter_context(open(descriptor, "r+b"))  # noqa: SIM115

    def _remove(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._name, dir_fd=self._directory)

    def imitate(self, path: str, old: os.stat_result) -> bool:
        """Takes the old file's owner, mode, ACL and other attributes. Says whether it could."""
        descriptor = self.file.fileno()
        # Some file systems have no modes to set.
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
        own = os.fstat(descriptor)
        try:
            if (own.st_uid, own.st_gid) != (old.st_uid, old.st_gid):
                os.fchown(descriptor, old.st_uid, old.st_gid)
            wanted = os.listxattr(path)
            for name in set(os.listxattr(descriptor)) - set(wanted):
                os.removexattr(descriptor, name)
            for name in wanted:
                os.setxattr(descriptor, name, os.getxattr(path, name))
        except OSError as error:
            return error.errno == errno.ENOTSUP
        return True

    def persist(self) -> None:
        """From here on a crash leaves the whole draft behind."""
        self.file.flush()
        os.fsync(self.file.fileno())
        if not self._is_named:
            os.link(f"{_OPEN_FILES}/{self.file.fileno()}", self._name, dst_dir_fd=self._directory)
        # Or another process that saves to this path could take this one for a holder.
        self.file.close()

    def reopened(self) -> IO[bytes]:
        return open(os.open(self._name, os.O_RDONLY, dir_fd=self._directory), "rb")

    def rename(self, name: str) -> None:
        os.replace(self._name, name, src_dir_fd=self._directory, dst_dir_fd=self._directory)
        # The rename has happened, and not every directory can be synced.
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            readable = os.open(".", os.O_RDONLY, dir_fd=self._directory)
            stack.callback(os.close, readable)
            os.fsync(readable)


def _overwrite(path: str, draft: IO[bytes]) -> None:
    size = draft.seek(0, os.SEEK_END)
    with open(os.open(path, os.O_WRONLY), "wb") as file:
        _C._leave_file(file.fileno())
        # A full disk must show before the old contents are touched.
        if size > (old_size := os.fstat(file.fileno()).st_size):
            try:
                os.posix_fallocate(file.fileno(), old_size, size - old_size)
            except OSError as error:
                file.truncate(old_size)
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise

        def copy() -> None:
            draft.seek(0)
            file.seek(0)
            shutil.copyfileobj(draft, file)
            file.truncate()
            os.fsync(file.fileno())

        try:
            copy()
        except BaseException:
            # After Ctrl-C the file would hold parts of both.
            copy()
            raise


@contextlib.contextmanager
def atomic_write(path: str) -> Iterator[IO[bytes]]:
    """Yields a file whose contents become those of `path` if the block ends without an error."""
    old = os.stat(path) if os.path.exists(path) else None
    if old is not None and not stat.S_ISREG(old.st_mode):
        # A pipe or a device must be written to, not replaced.
        with open(path, "wb") as file:
            yield file
        return
    if old is not None and not os.access(path, os.W_OK, effective_ids=True):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    # Resolved, so that a symbolic link keeps pointing at the checkpoint.
    resolved = os.path.realpath(path)
    parent, name = os.path.split(resolved)
    if old is None and not os.path.isdir(parent):
        raise RuntimeError(f"save: the directory {parent} does not exist")

    with contextlib.ExitStack() as cleanup:
        # A file that is reached through a descriptor may have no name, and so no directory.
        beside = old is None or (
            os.path.exists(resolved) and os.access(parent, os.W_OK, effective_ids=True)
        )
        try:
            draft = _Draft(parent if beside else tempfile.gettempdir(), cleanup)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        looks_alike = old is None or draft.imitate(path, old)
        yield draft.file
        # Without this, a power cut could keep the rename and lose the data.
        draft.persist()
        if old is None or (
            beside
            and looks_alike
            and old.st_nlink == 1
            and not is_awaited(resolved, not old.st_size)
        ):
            try:
                draft.rename(name)
                return
            except OSError as error:
                if old is None or error.errno not in _REFUSALS:
                    raise
        _overwrite(path, cleanup.enter_context(draft.reopened()))
