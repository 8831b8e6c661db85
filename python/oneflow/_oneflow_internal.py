"""Programs written for OneFlow 1.0 import this. It turns on their habits that PyTorch's API lacks.

`numpy()` then takes any tensor, by detaching it and copying it to the host, and `_C` has the
functions that flowvision's transforms call.
"""

from collections.abc import Sequence
from typing import Any

from oneflow import _C
from oneflow._C import Tensor

__all__ = ["Tensor"]

_numpy, _transpose = Tensor.numpy, _C.transpose


def numpy(self: Tensor, *, force: bool = True) -> Any:
    return _numpy(self, force=force)


def transpose(input: Tensor, *dims: Any, perm: Sequence[int] | None = None, **named: Any) -> Tensor:
    return _transpose(input, *dims, **named) if perm is None else input.permute(perm)


def cast(input: Tensor, dtype: _C.dtype) -> Tensor:
    return input.to(dtype)


Tensor.numpy = numpy  # type: ignore[method-assign]
vars(_C).update(cast=cast, transpose=transpose)
