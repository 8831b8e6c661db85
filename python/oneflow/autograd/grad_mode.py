"""Switches for whether this thread's ops are recorded."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from oneflow import _C

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _resume_in_mode(mode: "_GradMode", steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Passes everything through to a generator, whose own code alone runs in the mode."""
    resume: Callable[[Any], Any] = steps.send
    message: Any = None
    while True:
        try:
            with mode:
                value = resume(message)
        except StopIteration as end:
            return end.value
        try:
            resume, message = steps.send, (yield value)
        except BaseException as error:
            resume, message = steps.throw, error


class _GradMode:
    """A context manager and a decorator. api/python/mode_blocks.cpp says why it is native."""

    _setting: Any
    _switch: Any = staticmethod(_C._switch_grad)
    __enter__ = _C._open_block
    __exit__ = _C._close_block

    def __call__(self, function: _Function) -> _Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            return (yield from _resume_in_mode(self, function(*args, **kwargs)))

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))


class _FixedMode(_GradMode):
    """A mode that also decorates without parentheses."""

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)


class no_grad(_FixedMode):
    """Ops are not recorded, and their results do not require gradients."""

    _setting = False


class enable_grad(_FixedMode):
    """Ops are recorded, even inside `no_grad`."""

    _setting = True


class inference_mode(_FixedMode):
    """As `no_grad`, and `enable_grad` does not undo it. A `mode` of False undoes both.

    Tensors made in it are inference tensors. Outside it they can be read and cloned, but not
    changed in place or saved for backward.
    """

    _switch = staticmethod(_C._switch_inference)

    def __new__(cls, mode: bool | Callable[..., Any] = True) -> Any:
        return super().__new__(cls, mode if callable(mode) else None)

    def __init__(self, mode: bool | Callable[..., Any] = True) -> None:
        self.mode = bool(mode)

    @property
    def _setting(self) -> tuple[bool, bool]:
        return self.mode, not self.mode


class set_grad_enabled(_GradMode):
    """Sets the mode at once. As a context manager it restores the old mode at the end."""

    __init__ = _C._begin_grad_block

    def __call__(self, function: _Function) -> _Function:
        # A decorator takes back what it has set.
        with self:
            return super().__call__(function)
