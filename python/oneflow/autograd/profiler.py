"""Labels for oneflow.profiler, at the place where PyTorch defines them."""

import contextlib
import importlib
import json
from typing import TYPE_CHECKING, Any, Self

from oneflow import _C

__all__ = ["emit_nvtx", "profile", "record_function"]


class record_function(contextlib.ContextDecorator):
    """Names a block, or a function that it decorates, in the profile that is being recorded.

    `args` is text that the Chrome trace shows with the block.
    """

    def __init__(self, name: str, args: str | None = None) -> None:
        if not isinstance(name, str) or not isinstance(args, str | None):
            given = name if not isinstance(name, str) else args
            raise TypeError(f"record_function: expected a str, but got {type(given).__name__}")
        self.name = name
        self.args = args
        self._open: list[int] = []

    def _recreate_cm(self) -> Self:
        # Several threads may be inside a decorated function.
        return type(self)(self.name, self.args)

    def __enter__(self) -> Self:
        # As JSON, any text comes back from the core as it was.
        label = json.dumps([self.name, self.args]).encode() if _C._profiler_is_on() else None
        self._open.append(0 if label is None else _C._begin_label(label))
        return self

    def __exit__(self, *exception: object) -> None:
        if self._open and (label := self._open.pop()):
            _C._end_label(label)


class profile:
    """An older spelling: `with` gives a `oneflow.profiler.profile`, or None if not `enabled`."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        **options: Any,
    ) -> None:
        from oneflow import profiler

        kinds = profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if use_cuda or use_device == "cuda" else [kinds.CPU]
        self._context: Any = (
            profiler.profile(activities=activities, **options)
            if enabled
            else contextlib.nullcontext()
        )

    def __enter__(self) -> Any:
        return self._context.__enter__()

    def __exit__(self, *exception: object) -> None:
        self._context.__exit__(*exception)


class emit_nvtx(contextlib.nullcontext[None]):
    """Not supported, unless it is not `enabled`."""

    def __init__(self, enabled: bool = True, record_shapes: bool = False) -> None:
        if enabled:
            raise NotImplementedError("emit_nvtx is not supported. Use oneflow.profiler")
        super().__init__()


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "EventList":
            return importlib.import_module("oneflow.profiler").EventList
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
