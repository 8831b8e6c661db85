"""Switches for whether this thread's ops are recorded."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from oneflow._C import _set_grad_enabled, _set_inference_enabled

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _resume_in_mode(mode: "_GradMode", steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Passes everything through to a generator, whose own code alone runs in the mode."""
    resume: Callable[[Any], Any] = steps.send
    message: Any = None
    while True:
        try:
            value = mode._call(resume, message)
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

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # It keeps no state in `self`, because several threads may be inside a decorated function.
        previous = _set_grad_enabled(self._enabled)
        try:
            return function(*args, **kwargs)
        finally:
            _set_grad_enabled(previous)

    def __call__(self, function: _Function) -> _Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            return self._call(function, *args, **kwargs)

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

    _enabled = False


class enable_grad(_FixedMode):
    """Ops are recorded, even inside `no_grad`."""

    _enabled = True


class inference_mode(_FixedMode):
    """As `no_grad`, and `enable_grad` does not undo it. A `mode` of False undoes both.

    Tensors made in it are inference tensors. Outside it they can be read and cloned, but not
    changed in place or saved for backward.
    """

    def __new__(cls, mode: bool | Callable[..., Any] = True) -> Any:
        return super().__new__(cls, mode if callable(mode) else None)

    def __init__(self, mode: bool | Callable[..., Any] = True) -> None:
        super().__init__()
        self.mode = bool(mode)
        self._enabled = not mode
        self._previous_inference: list[bool] = []

    def __enter__(self) -> None:
        super().__enter__()
        self._previous_inference.append(_set_inference_enabled(self.mode))

    def __exit__(self, *error: object) -> None:
        _set_inference_enabled(self._previous_inference.pop())
        super().__exit__()

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        previous = _set_inference_enabled(self.mode)
        try:
            return super()._call(function, *args, **kwargs)
        finally:
            _set_inference_enabled(previous)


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
