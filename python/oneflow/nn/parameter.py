"""Tensor subclasses that tell a module how to register an attribute."""

from __future__ import annotations

import copy
from typing import Any, Self

from oneflow import _C
from oneflow._C import Tensor
from oneflow._printing import format_tensor
from oneflow.overrides import _disabled_torch_function_impl


def _wrap(cls: type[Any], data: Tensor | None, requires_grad: bool) -> Any:
    if data is None:
        data = _C.empty(0)
    elif not isinstance(data, Tensor):
        raise TypeError(f"{cls.__name__}: data must be a Tensor, but is {type(data).__name__}")
    return Tensor._make_subclass(cls, data, requires_grad)


class Parameter(Tensor):
    """A leaf tensor that a module lists in `parameters()`. It shares memory with `data`."""

    __torch_function__ = staticmethod(_disabled_torch_function_impl)

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        parameter: Self = _wrap(cls, data, requires_grad)
        return parameter

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        """Unlike a plain tensor's, the copy has memory of its own and no gradient."""
        result: Self = _wrap(type(self), self.detach().clone(), self.requires_grad)
        memo[id(self)] = result
        vars(result).update(copy.deepcopy(vars(self), memo))
        return result

    def __repr__(self) -> str:
        name = "tensor" if type(self) is Parameter else None
        return "Parameter containing:\n" + format_tensor(self, name)


class Buffer(Tensor):
    """A tensor that a module lists in `buffers()`, and in `state_dict()` if `persistent`."""

    persistent = True
    __torch_function__ = staticmethod(_disabled_torch_function_impl)

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer: Self = _wrap(cls, data, isinstance(data, Tensor) and data.requires_grad)
        if not persistent:
            buffer.persistent = False
        return buffer

    def __repr__(self) -> str:
        return format_tensor(self, "tensor")
