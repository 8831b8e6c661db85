"""Registration of hooks in ordered tables, shared by modules and optimizers."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

Hook = Callable[..., Any]
HookTable = OrderedDict[int, Any]

_ids = itertools.count()


class RemovableHandle:
    """Undoes one hook registration, on `remove()` or at the end of a `with` block."""

    def __init__(self, key: int, tables: Sequence[HookTable]) -> None:
        self.id = key
        # Weak, so that a forgotten handle keeps no hook, and nothing a hook captured, alive.
        self._tables = [weakref.ref(table) for table in tables]

    def _live_tables(self) -> list[HookTable]:
        return [table for ref in self._tables if (table := ref()) is not None]

    def remove(self) -> None:
        for table in self._live_tables():
            table.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __reduce__(self) -> tuple[Any, ...]:
        # A handle copied along with its module must point at the copy's tables.
        return type(self), (self.id, self._live_tables())


def unused_key(table: HookTable) -> int:
    # An unpickled table holds keys that another process handed out.
    return next(key for key in _ids if key not in table)


def add_hook(
    table: HookTable, hook: Hook, prepend: bool = False, marks: Sequence[HookTable] = ()
) -> RemovableHandle:
    """Adds `hook` to `table`, and its key to each of the option tables in `marks`."""
    if not callable(hook):
        raise TypeError(f"a hook must be callable, but got {type(hook).__name__}")
    key = unused_key(table)
    table[key] = hook
    if prepend:
        table.move_to_end(key, last=False)
    for mark in marks:
        mark[key] = True
    return RemovableHandle(key, [table, *marks])
