"""What runs in a worker process."""

import contextlib
import ctypes
import fcntl
import gc
import multiprocessing
import os
import queue
import random
import signal
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oneflow import _C
from oneflow.random import manual_seed
from oneflow.utils.data._channel import Channel, End, Failure, Task
from oneflow.utils.data._collate import batch_memory
from oneflow.utils.data._fetch import Exhausted, Fetcher, Recipe
from oneflow.utils.data._packing import Packed, pack
from oneflow.utils.data._shared_memory import SlabWriter


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any = field(repr=False)


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a worker: its `id`, `num_workers`, `seed` and copy of the `dataset`. Otherwise None."""
    return _info


def _tie_to_parent() -> None:
    """Leaves Ctrl-C to the main process, and has the kernel end this one if that is killed."""
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    # The sentinel is a pipe that becomes readable when the parent is gone. A signal on that works
    # even if the dataset is stuck in native code.
    parent = multiprocessing.parent_process()
    assert parent is not None
    with contextlib.suppress(OSError):
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
    if not parent.is_alive():
        os._exit(1)


def _keep_freed_memory() -> None:
    """glibc returns each batch's freed samples to the system, and the next faults them in again.

    For a NumPy dataset, that can cost more than its arithmetic.
    """
    trim_threshold, mmap_threshold = -1, -3
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt and not any(name.startswith(("MALLOC_TRIM", "MALLOC_MMAP")) for name in os.environ):
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 1 << 30)


def _seed_everything(seed: int, worker: int) -> None:
    random.seed(seed)
    manual_seed(seed)
    # Hashed, because NumPy's global generator is of the same kind as `random`'s.
    high, low = divmod(seed - worker, 1 << 32)
    np.random.seed(np.random.SeedSequence([worker, low, high, 0]).generate_state(4))


class _Inbox:
    """Reads tasks as they come, so that the main process never waits to send a long one."""

    def __init__(self, channel: Channel) -> None:
        self._tasks: queue.SimpleQueue[Task | Exception] = queue.SimpleQueue()
        self._hung_up = False
        threading.Thread(target=self._fill, args=(channel,), daemon=True).start()

    def take(self) -> Task | None:
        task = self._tasks.get()
        if self._hung_up:
            return None
        if isinstance(task, Exception):
            raise task
        return task

    def _fill(self, channel: Channel) -> None:
        try:
            while True:
                self._tasks.put(channel.receive()[0])
        except Exception as error:
            self._hung_up = isinstance(error, EOFError | ConnectionError)
            self._tasks.put(error)


class _BatchMaker:
    def __init__(self, recipe: Recipe, slabs: SlabWriter) -> None:
        self._recipe = recipe
        self._slabs = slabs
        self._epoch: int | None = None
        self._fetcher: Fetcher | None = None

    def make(self, task: Task) -> Packed:
        if task.epoch != self._epoch:
            self._epoch, self._fetcher = task.epoch, None
            self._fetcher = Fetcher(self._recipe)
        if self._fetcher is None:  # starting this epoch failed, and that has been reported
            raise Exhausted
        samples = self._fetcher.samples(task.indices)
        token = batch_memory.set(self._slabs.allocate)
        try:
            batch = self._recipe.collate(samples)
        finally:
            batch_memory.reset(token)
        return pack(batch, self._slabs)


def _answer(channel: Channel, reply: Packed | Failure | End, slabs: SlabWriter) -> None:
    if not isinstance(reply, Packed):
        slabs.abandon()
    slab = slabs.hand_over()
    if slab is not None and slab.must_be_sent:
        slab.must_be_sent = False
        channel.send(reply, slab.file.fileno())
    else:
        channel.send(reply)


def run_worker(
    endpoint: socket.socket, recipe: Recipe, info: WorkerInfo, init: Callable[[int], None] | None
) -> None:
    global _info
    _info = info
    _tie_to_parent()
    gc.freeze()  # a collection would touch, and so copy, every object inherited from the parent
    _keep_freed_memory()
    _C.set_num_threads(1)
    _seed_everything(info.seed, info.id)
    place = f"DataLoader worker process {info.id}"
    endpoint.setblocking(True)
    channel, slabs = Channel(endpoint), SlabWriter()
    inbox, maker = _Inbox(channel), _BatchMaker(recipe, slabs)

    init_failure = None
    try:
        if init is not None:
            init(info.id)
    except Exception as error:
        init_failure = Failure.of(error, place)

    with endpoint, contextlib.suppress(ConnectionError):
        while (task := inbox.take()) is not None:
            slabs.take_back(task.returned)
            reply: Packed | Failure | End
            try:
                reply = init_failure or maker.make(task)
            except Exhausted:
                reply = End()
            except Exception as error:
                reply = Failure.of(error, place)
            _answer(channel, reply, slabs)
