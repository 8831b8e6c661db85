"""`torch.library` and `torch.ops`, for operators that are written in Python."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from oneflow._C import Tensor
from oneflow.autograd import Function
from oneflow.mock_torch import _absent

_Callable = Callable[..., Any]
_operators: dict[str, CustomOp] = {}


class CustomOp:
    """A function that autograd does not look into: it uses the registered gradient."""

    def __init__(self, name: str, function: _Callable, mutated: Iterable[str]) -> None:
        self._name = name
        self._function = function
        self._signature = inspect.signature(function)
        self._mutated = tuple(mutated)
        self._backward: _Callable | None = None
        self._setup_context: _Callable | None = None
        self.default = self

    def register_fake(self, fn: _Callable, /) -> _Callable:
        """Only tracing would call `fn`."""
        return fn

    def register_autograd(
        self, backward: _Callable, /, *, setup_context: _Callable | None = None
    ) -> None:
        if self._mutated:
            raise RuntimeError(f"{self._name} changes its arguments, so it cannot have a gradient")
        self._backward, self._setup_context = backward, setup_context

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for value in bound.args:
            items = value if isinstance(value, list | tuple) else ()
            if any(isinstance(item, Tensor) and item.requires_grad for item in items):
                raise NotImplementedError(f"{self._name}: no gradient reaches a list of tensors")
        op, keywords = self, bound.kwargs

        class Call(Function):
            @staticmethod
            def forward(ctx: Any, *inputs: Any) -> Any:
                output = op._function(*inputs, **keywords)
                if op._setup_context is not None:
                    extra = {"keyword_only_inputs": keywords} if keywords else {}
                    op._setup_context(ctx=ctx, inputs=inputs, output=output, **extra)
                return output

            @staticmethod
            def backward(ctx: Any, *grads: Any) -> Any:
                if op._backward is None:
                    raise RuntimeError(f"{op._name} has no gradient. Use register_autograd")
                return op._backward(ctx, *grads)

        return Call.apply(*bound.args)


def custom_op(
    name: str,
    fn: _Callable | None = None,
    /,
    *,
    mutates_args: Iterable[str],
    device_types: Any = None,
    schema: str | None = None,
) -> Any:
    """Makes `fn` the operator "namespace::name". The signature of `fn` stands for the schema."""
    if fn is None:
        return functools.partial(
            custom_op, name, mutates_args=mutates_args, device_types=device_types
        )
    op = _operators[name] = CustomOp(name, _only_on(device_types, name, fn), mutates_args)
    return op


def _only_on(device_types: Any, name: str, fn: _Callable) -> _Callable:
    allowed = [device_types] if isinstance(device_types, str) else device_types

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        first = next((value for value in args if isinstance(value, Tensor)), None)
        if allowed and first is not None and first.device.type not in allowed:
            raise NotImplementedError(f"{name} does not run on {first.device.type}")
        return fn(*args, **kwargs)

    return call


def register_fake(op: Any, func: Any = None, /, **options: Any) -> Any:
    """Only tracing would call `func`."""
    return functools.partial(register_fake, op) if func is None else func


def register_autograd(
    op: str | CustomOp, backward: _Callable, /, *, setup_context: _Callable | None = None
) -> None:
    if isinstance(op, str) and op not in _operators:
        raise RuntimeError(f"register_autograd: there is no operator {op}")
    found = _operators[op] if isinstance(op, str) else op
    found.register_autograd(backward, setup_context=setup_context)


def load_library(path: str) -> NoReturn:
    raise OSError(f"{path} is an extension of libtorch, which oneflow cannot load")


class _Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if (op := _operators.get(f"{self._name}::{name}")) is not None:
            return op
        if name.startswith("__"):
            raise AttributeError(name)
        path = f"torch.ops.{self._name}.{name}"
        _absent.refuse_probe(path, sys._getframe(1))
        return _absent.stand_in(path, "function")


def namespace(name: str) -> _Namespace:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Namespace(name)
