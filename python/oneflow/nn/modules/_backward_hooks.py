"""Runs a module's backward hooks from identity nodes placed around its forward call."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow._hooks import Hook
from oneflow.autograd import Function

Gradients = tuple[Tensor | None, ...]


class BackwardHookFunction(Function):
    """The identity, whose backward passes all the gradients through a callback at once."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[[Gradients], Gradients], *tensors: Tensor) -> Any:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        return (None, *ctx.callback(gradients))


def _tap(values: tuple[Any, ...], callback: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """Makes backward call `callback` with one gradient per value, None where there is none.

    Returns `values` itself when none of them takes a gradient.
    """
    places = [i for i, v in enumerate(values) if isinstance(v, Tensor) and v.requires_grad]
    if not places or not _C.is_grad_enabled():
        return values
    count = len(values)

    def spread(gradients: Gradients) -> Gradients:
        by_place = dict(zip(places, gradients, strict=True))
        result = callback(tuple(by_place.get(i) for i in range(count)))
        return tuple(result[i] for i in places)

    outputs = BackwardHookFunction.apply(spread, *(values[i] for i in places))
    tapped = dict(zip(places, outputs, strict=True))
    return tuple(tapped.get(i, value) for i, value in enumerate(values))


def _replace(kind: str, gradients: Gradients, result: Any) -> Gradients:
    if result is None:
        return gradients
    if len(result) != len(gradients):
        raise RuntimeError(
            f"a {kind} returned {len(result)} gradients, but it was given {len(gradients)}"
        )
    return tuple(result)


def hook_last_op(module: object, output: Any, hook: Hook) -> None:
    """Hooks the node that made the first tensor in `output`."""
    if isinstance(output, dict):
        output = next((value for value in output.values() if isinstance(value, Tensor)), None)
    if isinstance(output, tuple | list) and output:
        hook_last_op(module, output[0], hook)
    elif isinstance(output, Tensor) and output.grad_fn is not None:
        output.grad_fn.register_hook(partial(hook, module))


class BackwardHooks:
    """The backward hooks of one call of a module."""

    def __init__(self, module: object, pre_hooks: list[Hook], hooks: list[Hook]) -> None:
        self._module = module
        self._pre_hooks = pre_hooks
        self._hooks = hooks
        self._input_count = 0
        self._inputs_tapped = False
        self._grad_output: Gradients | None = None

    def tap_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tap(args, self._on_grad_input)
        self._input_count = len(args)
        self._inputs_tapped = tapped is not args
        return tapped

    def tap_output(self, output: Any) -> Any:
        if isinstance(output, Tensor):
            return _tap((output,), self._on_grad_output)[0]
        if not isinstance(output, tuple):
            warnings.warn(
                f"the backward hooks of {type(self._module).__name__} will not run: it returned "
                f"a {type(output).__name__}, not a tensor or a tuple",
                stacklevel=4,
            )
            return output
        tapped = _tap(output, self._on_grad_output)
        if tapped is output or type(output) is tuple:
            return tapped
        return type(output)(*tapped) if hasattr(output, "_fields") else type(output)(tapped)

    def _on_grad_output(self, grad_output: Gradients) -> Gradients:
        for hook in self._pre_hooks:
            result = hook(self._module, grad_output)
            grad_output = _replace("backward pre-hook", grad_output, result)
        self._grad_output = grad_output
        # With no input to differentiate, this is the last that backward sees of the module.
        if not self._inputs_tapped:
            grad_input = self._on_grad_input((None,) * self._input_count)
            if any(gradient is not None for gradient in grad_input):
                raise RuntimeError(
                    f"a backward hook of {type(self._module).__name__} returned a gradient, but "
                    "no input of the module requires one"
                )
        return grad_output

    def _on_grad_input(self, grad_input: Gradients) -> Gradients:
        grad_output, self._grad_output = self._grad_output, None
        if grad_output is not None:
            for hook in self._hooks:
                result = hook(self._module, grad_input, grad_output)
                grad_input = _replace("backward hook", grad_input, result)
        return grad_input
