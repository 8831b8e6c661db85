"""Switches for whether this thread's ops are recorded."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from oneflow._C import _set_grad_enabled

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _call_in_mode(enabled: bool, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    previous = _set_grad_enabled(enabled)
    try:
        return function(*args, **kwargs)
    finally:
        _set_grad_enabled(previous)


def _resume_in_mode(enabled: bool, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Passes everything through to a generator, whose own code alone runs in the mode."""
    resume: Callable[[Any], Any] = steps.send
    message: Any = None
    while True:
        try:
            value = _call_in_mode(enabled, resume, message)
        except StopIteration as end:
            return end.value
        try:
            resume, message = steps.send, (yield value)
        except BaseException as error:
            resume, message = steps.throw, error


class _GradMode:
    """A context manager and a decorator."""

    _enabled: bool

    def __init__(self) -> None:
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(_set_grad_enabled(self._enabled))

    def __exit__(self, *error: object) -> None:
        _set_grad_enabled(self._previous.pop())

    def __call__(self, function: _Function) -> _Function:
        enabled = self._enabled

        def call(*args: Any, **kwargs: Any) -> Any:
            return _call_in_mode(enabled, function, *args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            return (yield from _resume_in_mode(enabled, function(*args, **kwargs)))

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))


class _FixedMode(_GradMode):
    """A mode that also decorates without parentheses."""

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)


class no_grad(_FixedMode):
    """Ops are not recorded, and their results do not require gradients."""

    _enabled = False


class enable_grad(_FixedMode):
    """Ops are recorded, even inside `no_grad`."""

    _enabled = True


class inference_mode(_FixedMode):
    """As `no_grad`, or as `enable_grad` if `mode` is False. Its results are ordinary tensors."""

    def __new__(cls, mode: bool | Callable[..., Any] = True) -> Any:
        return super().__new__(cls, mode if callable(mode) else None)

    def __init__(self, mode: bool | Callable[..., Any] = True) -> None:
        super().__init__()
        self._enabled = not mode


class set_grad_enabled(_GradMode):
    """Sets the mode at once. As a context manager it restores the old mode at the end."""

    def __init__(self, mode: bool) -> None:
        self._enabled = bool(mode)
        self._previous = [_set_grad_enabled(self._enabled)]

    def __enter__(self) -> None:
        previous = _set_grad_enabled(self._enabled)
        if not self._previous:
            self._previous.append(previous)

    def __call__(self, function: _Function) -> _Function:
        if self._previous:
            self.__exit__()
        return super().__call__(function)
