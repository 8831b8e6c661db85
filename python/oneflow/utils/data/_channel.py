"""The connection between the main process and a worker, and what is said on it."""

import contextlib
import pickle
import socket
import struct
import traceback
from dataclasses import dataclass
from typing import Any, NamedTuple

from oneflow.utils.data._shared_memory import Returned

_HEADER = struct.Struct("Q")


class Task(NamedTuple):
    """Asks for one batch. A worker answers in order, with a Packed, a Failure or an End."""

    epoch: int
    indices: Any
    returned: list[Returned]


class End:
    """The worker's copy of an iterable dataset has run out."""


class _Verbatim(str):
    """KeyError prints the repr of its argument, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


@dataclass
class Failure:
    """An exception as text, because not every exception survives pickling."""

    pickled_class: bytes
    message: str

    @staticmethod
    def of(error: Exception, place: str) -> "Failure":
        try:
            pickled_class = pickle.dumps(type(error))
        except Exception:
            pickled_class = pickle.dumps(RuntimeError)
        trace = "".join(traceback.format_exception(error))
        return Failure(
            pickled_class, f"Caught {type(error).__name__} in {place}.\nOriginal {trace}"
        )

    def as_exception(self) -> Exception:
        """Of the same class, if that can be made from a message and then shows it."""
        with contextlib.suppress(Exception):
            kind = pickle.loads(self.pickled_class)
            error: Exception = kind(_Verbatim(self.message))
            if self.message in str(error) and not isinstance(error, StopIteration):
                return error
        return RuntimeError(self.message)


class Channel:
    """Pickled messages over a socket, each with at most one file descriptor."""

    def __init__(self, endpoint: socket.socket) -> None:
        self.endpoint = endpoint

    def send(self, message: object, descriptor: int | None = None) -> None:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        header = _HEADER.pack(len(body))
        if descriptor is None:
            self.endpoint.sendall(header + body, socket.MSG_NOSIGNAL)
        else:
            socket.send_fds(self.endpoint, [header], [descriptor])
            self.endpoint.sendall(body, socket.MSG_NOSIGNAL)

    def receive(self) -> tuple[Any, int | None]:
        """Raises EOFError or ConnectionError if the other side has gone."""
        start, descriptors, flags, _ = socket.recv_fds(self.endpoint, _HEADER.size, 1)
        if flags & socket.MSG_CTRUNC:
            raise OSError("the DataLoader has run out of file descriptors. Raise `ulimit -n`")
        (size,) = _HEADER.unpack(start + self._read(_HEADER.size - len(start)))
        return pickle.loads(self._read(size)), descriptors[0] if descriptors else None

    def hang_up(self) -> None:
        """Unlike closing, this reaches the other side though forked processes hold copies."""
        with contextlib.suppress(OSError):
            self.endpoint.shutdown(socket.SHUT_RDWR)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.endpoint.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += more
        return data
