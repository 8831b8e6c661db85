"""The softmax functions of `functional`, which unlike the native ops may be given no dimension."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from oneflow import _C
from oneflow._C import Tensor


def _apply(
    op: Callable[..., Tensor], input: Tensor, dim: int | None, level: Any, dtype: _C.dtype | None
) -> Tensor:
    if type(level) is _C.dtype:  # third, as the native ops take it
        level, dtype = 3, level
    if dim is None:
        dim = 0 if input.dim() in (0, 1, 3) else 1
        warnings.warn(f"{op.__name__}: no dim was given, so {dim} is used", stacklevel=level)
    return op(input, dim, dtype)


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _C.dtype | None = None
) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`: by default 0 for ranks 0, 1 and 3, else 1."""
    return _apply(_C.softmax, input, dim, _stacklevel, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _C.dtype | None = None
) -> Tensor:
    """The logarithm of `softmax`, computed without underflow."""
    return _apply(_C.log_softmax, input, dim, _stacklevel, dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _C.dtype | None = None
) -> Tensor:
    """The `softmax` of -input."""
    return _apply(_C.softmax, -input, dim, _stacklevel, dtype)
