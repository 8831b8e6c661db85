"""Watching the Python attributes that a recorded step may depend on."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from operator import is_
from typing import Any

from oneflow.nn.graph.graph_block import SETTINGS
from oneflow.nn.modules._call_hooks import CALL_TABLES, global_tables

# An attribute, as its owner's id and its name.
Place = tuple[int, str]

_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")


def _names(table: dict[str, Any]) -> Iterator[str]:
    """Also the attributes whose appearance matters. Looking at a state dict makes hook tables."""
    yield from (name for name in table if "state_dict" not in name)
    yield from (SETTINGS, "_may_have_hooks")
    if table.get("_may_have_hooks"):
        yield from CALL_TABLES


class Guard:
    """Tells whether the owners' attributes, and the lengths of their lists, are as they were."""

    def __init__(self, owners: dict[str, object], ignored: set[Place]) -> None:
        self._tables: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []
        self._containers: list[Any] = list(global_tables.values())
        for owner in owners.values():
            table = vars(owner)
            for name in _names(table):
                if (id(owner), name) in ignored:
                    continue
                value = table.get(name)
                if isinstance(value, list | dict):
                    self._containers.append(value)
                if name not in _MEMBER_TABLES:
                    self._tables.append(table)
                    self._names.append(name)
                    self._values.append(value)
        self._lengths = list(map(len, self._containers))

    def holds(self) -> bool:
        # `map` keeps the loops out of the interpreter.
        values = list(map(dict.get, self._tables, self._names))
        if list(map(len, self._containers)) != self._lengths:
            return False
        return all(map(is_, values, self._values)) or all(map(_same, values, self._values))


def _same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)


class Snapshot:
    """The owners' attributes before `build` runs."""

    def __init__(self, owners: dict[str, object]) -> None:
        self._owners = owners
        self._attributes = {path: dict(vars(owner)) for path, owner in owners.items()}
        self._contents = {
            (path, name): (dict(value) if isinstance(value, dict) else list(value))
            for path, attributes in self._attributes.items()
            for name, value in attributes.items()
            if isinstance(value, list | dict)
        }

    def _changes(self) -> Iterator[tuple[str, str]]:
        for path, before in self._attributes.items():
            now = vars(self._owners[path])
            for name in [*before, *(now.keys() - before.keys())]:
                old = self._contents.get((path, name))
                if not _same(now.get(name), before.get(name)) or (
                    old is not None and len(old) != len(now[name])
                ):
                    yield path, name

    def changed_by_build(self) -> set[Place]:
        """Raises an error, or warns, if the changes look like state that each step must update."""
        changed = set()
        for path, name in self._changes():
            owner, old = self._owners[path], self._attributes[path].get(name)
            if all(type(value) in (int, float) for value in (old, vars(owner).get(name))):
                warnings.warn(
                    f"nn.Graph: build changed the number {path}.{name}, but later calls do not "
                    "run build. If the step depends on it, make it a buffer",
                    stacklevel=2,
                )
            changed.add((id(owner), name))
        return changed

    def restore(self) -> None:
        """Takes back what a step that will never run has put in the attributes."""
        for (path, name), contents in self._contents.items():
            container = self._attributes[path][name]
            if isinstance(container, list):
                container[:] = contents
            elif name in _MEMBER_TABLES:
                container.clear()
                container.update(contents)
        for path, attributes in self._attributes.items():
            table = vars(self._owners[path])
            for name in table.keys() - attributes.keys():
                del table[name]
            table.update(attributes)
