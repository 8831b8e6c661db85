"""For libraries that keep tables of hooks of their own."""

from __future__ import annotations

from typing import Any

from oneflow import _hooks

__all__ = ["RemovableHandle"]


class RemovableHandle(_hooks.RemovableHandle):
    """Has a new `id` to store a hook under. `remove()` takes that key out of the given tables."""

    def __init__(self, hooks_dict: Any, *, extra_dict: Any = None) -> None:
        if not isinstance(extra_dict, list):
            extra_dict = [] if extra_dict is None else [extra_dict]
        super().__init__(_hooks.unused_key(hooks_dict), [hooks_dict, *extra_dict])

    def __reduce__(self) -> tuple[Any, ...]:
        return _hooks.RemovableHandle, (self.id, self._live_tables())
