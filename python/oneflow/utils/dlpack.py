"""Sharing tensors with other frameworks through DLPack capsules."""

from typing import Any

from oneflow import _C
from oneflow._creation import from_dlpack

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: _C.Tensor) -> Any:
    """A capsule that shares the tensor's memory. It can be consumed once."""
    return _C._to_dlpack(tensor, False, False)
