"""Ops whose gradient the user writes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.autograd.grad_mode import no_grad


class FunctionCtx:
    """Carries what `forward` keeps for `backward`. Any attribute may be set on it."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: tuple[Tensor | None, ...] = ()
        self._saved: tuple[Tensor | None, ...] | None = None
        self._dirty: tuple[Tensor, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for `saved_tensors`. Changing one in place afterwards is then noticed."""
        self._to_save = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """The tensors that `forward` saved."""
        if self._saved is None:
            raise RuntimeError("saved_tensors can only be read during backward")
        return self._saved

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declares the inputs that `forward` changed in place. It must also return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declares outputs that have no gradient."""
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether an output that got no gradient is given zeros (the default) or None."""
        self._materialize = bool(value)


class Function:
    """Subclass it with static `forward(ctx, *inputs)` and `backward(ctx, *grads)`; call `apply`.

    A subclass that defines `setup_context(ctx, inputs, output)` has a `forward` without `ctx`.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("an autograd.Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("this autograd.Function's forward takes the context itself")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("an autograd.Function must define backward to be differentiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward`, and records `backward` as its gradient."""
        separate_setup = cls.setup_context is not Function.setup_context
        if separate_setup:
            bound = inspect.signature(cls.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise TypeError(f"{cls.__name__}.apply() takes no keyword arguments")

        ctx = FunctionCtx(tuple(isinstance(arg, Tensor) and arg.requires_grad for arg in args))
        with no_grad():
            if separate_setup:
                result = cls.forward(*args)
                cls.setup_context(ctx, args, result)
            else:
                result = cls.forward(ctx, *args)
        if not (_C.is_grad_enabled() and any(ctx.needs_input_grad)):
            return result

        outputs = result if isinstance(result, tuple) else (result,)
        # The node owns the context, so the context must not keep the node's outputs alive.
        marked = ctx._dirty, ctx._non_differentiable, ctx._to_save
        ctx._dirty = ctx._non_differentiable = ctx._to_save = ()
        backward = functools.partial(cls._run_backward, ctx, [isinstance(a, Tensor) for a in args])
        recorded = _C._record_function(
            f"{cls.__name__}Backward", args, outputs, *marked, ctx._materialize, backward
        )
        merged = tuple(
            old if new is None else new for old, new in zip(outputs, recorded, strict=True)
        )
        return merged if isinstance(result, tuple) else merged[0]

    @classmethod
    def _run_backward(
        cls, ctx: FunctionCtx, is_tensor: list[bool], saved: tuple[Any, ...], grads: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        outer, ctx._saved = ctx._saved, saved
        try:
            returned = cls.backward(ctx, *grads)
        finally:
            ctx._saved = outer
        results = returned if isinstance(returned, tuple) else (returned,)
        count = len(is_tensor)
        if len(results) < count or any(extra is not None for extra in results[count:]):
            raise RuntimeError(
                f"{cls.__name__}.backward returned an incorrect number of gradients "
                f"(expected {count}, got {len(results)})"
            )
        for position, result in enumerate(results[:count]):
            if result is not None and not isinstance(result, Tensor):
                raise RuntimeError(
                    f"{cls.__name__}.backward returned a {type(result).__name__} for input "
                    f"{position}, but a gradient is a tensor or None"
                )
            if result is not None and not is_tensor[position]:
                raise RuntimeError(
                    f"{cls.__name__}.backward returned a gradient for input {position}, "
                    "which is not a tensor"
                )
        return results[:count]


class _NotDifferentiable(Function):
    @staticmethod
    def forward(ctx: Any, results: tuple[Any, ...], *sources: Any) -> Any:
        return results

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise RuntimeError("trying to differentiate twice a function marked once_differentiable")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `backward` whose own gradient is not needed; asking for that is an error."""

    @functools.wraps(backward)
    def wrapper(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            returned = backward(ctx, *grads)
        results = returned if isinstance(returned, tuple) else (returned,)
        return _NotDifferentiable.apply(results, *grads, *ctx.saved_tensors)

    return wrapper
