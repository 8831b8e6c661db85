"""Streams for programs that order their own GPU work.

The VM already orders every op after those that it depends on, and overlaps copies and collectives
with kernels. So choosing a stream is a speed hint, and every wait between streams already holds.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator

from oneflow import _C
from oneflow.cuda._devices import DeviceLike, as_gpu, current_device, device, synchronize
from oneflow.cuda._event import Event


def _index_of(gpu: DeviceLike) -> int:
    index = as_gpu(gpu).index
    return current_device() if index is None else index


class Stream:
    """A name for a line of work on one GPU. All of a GPU's kernels run in program order."""

    def __init__(self, device: DeviceLike = None, priority: int = 0) -> None:
        self.device = _C.device("cuda", _index_of(device))
        self.priority = priority
        self._entered: list[contextlib.AbstractContextManager[None]] = []

    def wait_stream(self, stream: Stream) -> None:
        """Later work comes after what `stream` has been given so far."""

    def wait_event(self, event: Event) -> None:
        """Later work comes after what preceded `event`."""

    def record_event(self, event: Event | None = None) -> Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def query(self) -> bool:
        """Waits for the GPU's work, and so returns True."""
        self.synchronize()
        return True

    def synchronize(self) -> None:
        synchronize(self.device)

    def __enter__(self) -> Stream:
        context = stream(self)
        context.__enter__()
        self._entered.append(context)
        return self

    def __exit__(self, *error: object) -> None:
        self._entered.pop().__exit__(None, None, None)


class _Chosen(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}


_chosen = _Chosen()
_default_stream = functools.cache(Stream)


def default_stream(device: DeviceLike = None) -> Stream:
    return _default_stream(_index_of(device))


def current_stream(device: DeviceLike = None) -> Stream:
    return _chosen.streams.get(_index_of(device)) or default_stream(device)


def set_stream(stream: Stream) -> None:
    _chosen.streams[_index_of(stream.device)] = stream


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """Makes a stream and its GPU the current ones. None changes nothing."""
    if stream is None:
        yield
        return
    with device(stream.device), contextlib.ExitStack() as stack:
        stack.callback(set_stream, current_stream(stream.device))
        set_stream(stream)
        yield


def is_current_stream_capturing() -> bool:
    """Always False: only the VM captures graphs."""
    return False
