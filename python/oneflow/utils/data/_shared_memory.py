"""The memory through which a worker hands batches to the main process.

Note [Slabs]
A worker writes each batch into one slab: a file in /dev/shm that has no name, and so cannot outlive
the processes. The main process is sent its descriptor once, and lends the memory to the batch's
tensors. When those are gone, the slab's number goes back with the next task, and the worker writes
over it. So nothing is mapped or faulted in again after the first few batches.

A program may keep any number of batches. Only MAX_LENT of a worker's slabs are lent at a time, and
further batches are copied out, so a worker has at most prefetch_factor + MAX_LENT slabs.
"""

import errno
import math
import mmap
import os
import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FOLDER = "/dev/shm"
MAX_LENT = 2
# Anything up to this size travels in the message.
SMALL_BYTES = 32 << 10

_ALIGNMENT = 64

Bytes = NDArray[np.uint8]


class Returned(NamedTuple):
    """A slab that the main process is done with."""

    number: int
    reusable: bool


def _shortage(wanted: int) -> RuntimeError:
    return RuntimeError(
        f"{FOLDER} is too small for the DataLoader's shared memory: its "
        f"{shutil.disk_usage(FOLDER).total / 2**20:.0f} MiB ran out when a batch needed "
        f"{wanted / 2**20:.1f} MiB more. Each worker keeps up to prefetch_factor + {MAX_LENT} "
        "batches there. Enlarge it (docker run --shm-size=8g), or lower num_workers, "
        "prefetch_factor or batch_size. num_workers=0 needs none"
    )


class Slab:
    """The worker's side of one."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.file = tempfile.TemporaryFile(dir=FOLDER, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.must_be_sent = True
        self._mappings: list[mmap.mmap] = []  # of the whole file, as it has grown
        self._users: list[weakref.ref[Bytes]] = []
        self._used = 0
        self._backed = 0

    def rewind(self) -> bool:
        """Makes it empty, unless the dataset or the collate function has kept some of it."""
        if any(user() is not None for user in self._users):
            return False
        del self._mappings[:-1]
        self._users.clear()
        self._used = 0
        return True

    def allocate(self, size: int) -> Bytes:
        start = -(-self._used // _ALIGNMENT) * _ALIGNMENT
        end = start + size
        if not self._mappings or end > len(self._mappings[-1]):
            self.file.truncate(2 * end)  # the spare half takes no memory
            self._mappings.append(mmap.mmap(self.file.fileno(), 0))
            self.must_be_sent = True
        if end > self._backed:
            self._back(end)
        self._used = end
        block = np.frombuffer(self._mappings[-1], np.uint8, size, start)
        self._users.append(weakref.ref(block))
        return block

    def offset_of(self, array: NDArray[Any]) -> int | None:
        """Where a contiguous array lies in the file, if it does."""
        for mapping in self._mappings:
            offset = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
            if 0 <= offset < len(mapping):
                return offset
        return None

    def _back(self, end: int) -> None:
        # Writing to a page that the file system has no room for would end the process with SIGBUS.
        try:
            os.posix_fallocate(self.file.fileno(), self._backed, end - self._backed)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise _shortage(end - self._backed) from None
        self._backed = end


class SlabWriter:
    """A worker's slabs. A batch takes one when it first needs memory."""

    def __init__(self) -> None:
        self.current: Slab | None = None
        self._sent: dict[int, Slab] = {}
        self._free: list[Slab] = []

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        if self.current is None:
            self.current = self._free.pop() if self._free else self._create()
            if not self.current.rewind():
                self.current = Slab(self.current.number)
        return self.current.allocate(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

    def hand_over(self) -> Slab | None:
        """Ends a batch. Its slab is the main process's until that returns it."""
        slab, self.current = self.current, None
        if slab is not None:
            self._sent[slab.number] = slab
        return slab

    def abandon(self) -> None:
        """Ends a batch that failed."""
        if self.current is not None:
            self._free.append(self.current)
        self.current = None

    def take_back(self, returned: Iterable[Returned]) -> None:
        for number, reusable in returned:
            slab = self._sent.pop(number)
            if reusable:
                self._free.append(slab)

    def _create(self) -> Slab:
        return Slab(min(set(range(len(self._sent) + 1)) - self._sent.keys()))


_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


class SlabReader:
    """The main process's side of a worker's slabs."""

    def __init__(self) -> None:
        self._mappings: dict[int, mmap.mmap] = {}
        self._lent: set[int] = set()
        self._returned: deque[Returned] = deque()

    def attach(self, number: int, descriptor: int) -> None:
        try:
            self._mappings[number] = mmap.mmap(descriptor, 0)
        finally:
            os.close(descriptor)

    def can_lend(self) -> bool:
        return len(self._lent) < MAX_LENT

    def lend(self, number: int) -> Bytes:
        """The slab's memory. It is returned once this array and its views are gone."""
        memory = np.frombuffer(self._mappings[number], np.uint8)
        self._lent.add(number)
        weakref.finalize(memory, self._end_loan, number, _forks).atexit = False
        return memory

    def give_back(self, number: int) -> None:
        self._returned.append(Returned(number, reusable=True))

    def collect_returned(self) -> list[Returned]:
        return [self._returned.popleft() for _ in range(len(self._returned))]

    def close(self) -> None:
        """A lent slab stays mapped for as long as its tensors live."""
        self._mappings.clear()

    def _end_loan(self, number: int, forks_before: int) -> None:
        # A process that was forked meanwhile still has the tensors, and shares this memory.
        self._returned.append(Returned(number, reusable=_forks == forks_before))
        self._lent.discard(number)
