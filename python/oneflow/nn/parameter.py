"""Tensor subclasses that tell a module how to register an attribute."""

from __future__ import annotations

import copy
from typing import Any, Self, TypeGuard

from oneflow import _C
from oneflow._C import Tensor
from oneflow._printing import format_tensor
from oneflow.overrides import _disabled_torch_function_impl, _note_subclass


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

    def __setstate__(self, state: Any) -> None:
        match state:
            case (Tensor() as data, _, _, requires_grad, _):
                # What PyTorch saved before 0.4, with the gradient, the hooks and `volatile`.
                self.data = data
                self.requires_grad_(bool(requires_grad))
            case _:
                vars(self).update(dict.items(state))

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


# What a tensor that has no shape yet can do.
_SHAPELESS_OPS = """bfloat16 cpu cuda detach double float get_device half is_floating_point
    requires_grad_ to"""


class UninitializedTensorMixin(Tensor):
    """A tensor with a dtype and a device, which gets its shape from `materialize`."""

    cls_to_become: type[Tensor]
    __torch_function__: Any = staticmethod(_disabled_torch_function_impl)

    @classmethod
    def _make(cls, requires_grad: bool, device: Any, dtype: _C.dtype | None) -> Self:
        if not cls._overrides_ops:
            # Only now, because from here on every op has to look for such tensors.
            cls.__torch_function__ = classmethod(_refuse_until_materialized)
            _note_subclass(cls)
        return Tensor._make_subclass(cls, _C.empty(0, device=device, dtype=dtype), requires_grad)

    def materialize(self, shape: Any, device: Any = None, dtype: _C.dtype | None = None) -> None:
        """Turns this very object into an ordinary, uninitialised tensor of that shape."""
        device = self.device if device is None else device
        self.data = _C.empty(shape, device=device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become  # type: ignore[assignment]

    @property
    def shape(self) -> _C.Size:  # type: ignore[override]
        raise RuntimeError(f"an {type(self).__name__} has no shape. Call its module first")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, self.device, self.dtype)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        return self._make(self.requires_grad, self.device, self.dtype)


def _refuse_until_materialized(
    cls: type[UninitializedTensorMixin], func: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    if func.__name__ not in _SHAPELESS_OPS.split():
        raise ValueError(
            f"{func.__name__}: an {cls.__name__} has no values. Call its module once first"
        )
    result = _disabled_torch_function_impl(func, types, args, kwargs)
    if type(result) is not Tensor:
        return result
    return cls._make(False, result.device, result.dtype)


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter of a lazy module, before its first call."""

    cls_to_become = Parameter

    def __new__(
        cls, requires_grad: bool = True, device: Any = None, dtype: _C.dtype | None = None
    ) -> Self:
        return cls._make(requires_grad, device, dtype)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A buffer of a lazy module, before its first call."""

    cls_to_become = Buffer

    def __new__(
        cls,
        requires_grad: bool = False,
        device: Any = None,
        dtype: _C.dtype | None = None,
        persistent: bool = True,
    ) -> Self:
        buffer = cls._make(requires_grad, device, dtype)
        if not persistent:
            buffer.persistent = False
        return buffer


def is_lazy(param: object) -> TypeGuard[UninitializedTensorMixin]:
    """Whether it is a parameter or a buffer that has no shape yet."""
    return isinstance(param, UninitializedTensorMixin)
