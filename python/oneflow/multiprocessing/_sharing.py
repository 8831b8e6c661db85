"""Tensors in shared memory, which `multiprocessing` passes by descriptor and not by value."""

from __future__ import annotations

import pickle
import weakref
from multiprocessing import reduction
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow._tensor import _over_bytes
from oneflow.nn.parameter import Parameter

_STRATEGIES = ("file_descriptor", "file_system")
_strategy = _STRATEGIES[0]


class _Segment:
    """A storage's bytes on their way. Its tensors use one object, so that it is sent once."""

    def __init__(self, tensor: Tensor) -> None:
        self._bytes = _C.storage_bytes(tensor.detach())

    def __reduce__(self) -> tuple[Any, ...]:
        handle = reduction.DupFd(_C._shared_descriptor(self._bytes))
        return _attach, (handle, len(self._bytes))


_travelling: weakref.WeakValueDictionary[int, _Segment] = weakref.WeakValueDictionary()


def _attach(handle: Any, size: int) -> Tensor:
    return _C._map_shared(handle.detach(), size)


def _rebuild(data: Tensor, like: tuple[Any, ...], cls: type[Tensor], requires_grad: bool) -> Tensor:
    pass_by_descriptor(cls)
    return _over_bytes(data, like, cls, requires_grad)


def _reduce(tensor: Tensor) -> Any:
    if not tensor.is_shared():
        return tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    segment = _travelling.setdefault(_C.storage_id(tensor), _Segment(tensor))
    like = (tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
    return _rebuild, (segment, like, type(tensor), tensor.requires_grad), vars(tensor) or None


def pass_by_descriptor(cls: type[Tensor]) -> None:
    """The pickler looks for a value's exact class, so each subclass has to be named to it."""
    for each in (Tensor, Parameter, cls):
        reduction.ForkingPickler.register(each, _reduce)


def get_all_sharing_strategies() -> set[str]:
    """The names that `set_sharing_strategy` takes."""
    return set(_STRATEGIES)


def get_sharing_strategy() -> str:
    """What `set_sharing_strategy` last chose."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """A hint that changes nothing: a loader needs few descriptors, however many batches live."""
    global _strategy
    if new_strategy not in _STRATEGIES:
        raise ValueError(f"the sharing strategy must be one of {_STRATEGIES}, not {new_strategy!r}")
    _strategy = new_strategy
