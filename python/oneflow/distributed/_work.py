"""The handle of a call that may still be running."""

import time
from datetime import timedelta
from typing import Protocol

from oneflow._C import Tensor

_POLL_SECONDS = 0.001


class Pending(Protocol):
    """A call that has been started. `order` puts later ops after it, and `wait` the host too."""

    def order(self) -> None: ...
    def wait(self) -> None: ...
    def is_completed(self) -> bool: ...


class Work:
    """What `isend`, `irecv` and the collectives with `async_op=True` return."""

    def __init__(self, *parts: Pending, on_gpu: bool) -> None:
        self._parts = parts
        self._on_gpu = on_gpu

    def is_completed(self) -> bool:
        """Whether the call has ended. Raises its error if it failed."""
        return all(part.is_completed() for part in self._parts)

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Makes the result ready for use, and raises the call's error if it failed.

        Later ops on a GPU are ordered after the call anyway, so for CUDA tensors the host only
        waits if there is a `timeout`. Running past that is an error, but does not cancel the call.
        """
        if timeout:
            deadline = time.monotonic() + timeout.total_seconds()
            while not self.is_completed():
                if time.monotonic() > deadline:
                    raise RuntimeError(f"Work.wait: the call is not complete after {timeout}")
                time.sleep(_POLL_SECONDS)
        for part in self._parts:
            if self._on_gpu:
                part.order()
            else:
                part.wait()
        return True


def conclude(tensor: Tensor, async_op: bool, *parts: Pending) -> Work | None:
    """Ends a collective on `tensor`'s device in the way that `async_op` asks for."""
    work = Work(*parts, on_gpu=tensor.is_cuda)
    if async_op:
        return work
    work.wait()
    return None
