"""Watching the Python attributes that a recorded step may depend on."""

from __future__ import annotations

import dataclasses
import warnings
from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from operator import is_
from types import SimpleNamespace
from typing import Any

from oneflow.nn.graph.graph_block import SETTINGS
from oneflow.nn.modules import Module
from oneflow.nn.modules._call_hooks import CALL_TABLES, global_tables

# An attribute, as its owner's id and its name.
Place = tuple[int, str]

_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")


def _names(table: dict[str, Any]) -> Iterator[str]:
    """Also the attributes whose appearance matters. Looking at a state dict makes hook tables."""
    yield from (name for name in table if "state_dict" not in name)
    yield from (SETTINGS, "_may_have_hooks", "forward")
    if table.get("_may_have_hooks"):
        yield from CALL_TABLES


def _same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)


def _all_same(a: list[Any], b: list[Any]) -> bool:
    # `map` keeps the loops out of the interpreter.
    return all(map(is_, a, b)) or all(map(_same, a, b))


def _parts_of(value: object) -> list[Collection[Any]]:
    """Live views of what a container, a bag of options or a module holds."""
    if isinstance(value, Namespace | SimpleNamespace | Module) or dataclasses.is_dataclass(value):
        value = getattr(value, "__dict__", None)
    if isinstance(value, dict):
        return [value.keys(), value.values()]
    return [value] if isinstance(value, list | tuple | set) else []


class _Contents:
    """What some values hold, at any depth, short of the owners."""

    def __init__(self, values: Iterable[object], owners: Collection[int]) -> None:
        self._parts: list[Collection[Any]] = []
        pending, seen = list(values), set()
        while pending:
            value = pending.pop()
            if id(value) in seen or id(value) in owners:
                continue
            seen.add(id(value))
            for part in _parts_of(value):
                self._parts.append(part)
                pending += part
        self._lengths = list(map(len, self._parts))
        self._filled = list(filter(len, self._parts))
        self._items = list(chain.from_iterable(self._filled))

    def are_unchanged(self) -> bool:
        return list(map(len, self._parts)) == self._lengths and _all_same(
            list(chain.from_iterable(self._filled)), self._items
        )


class Guard:
    """Tells whether the owners' attributes, and what those hold, are as they were."""

    def __init__(self, owners: dict[str, object], ignored: set[Place]) -> None:
        self._tables: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._members: list[Any] = []
        for owner in owners.values():
            table = vars(owner)
            for name in chain(_names(table), _options_of(type(owner))):
                if (id(owner), name) in ignored:
                    continue
                if name in _MEMBER_TABLES:
                    self._members.append(table[name])
                else:
                    self._tables.append(table)
                    self._names.append(name)
        self._counts = list(map(len, self._members))
        self._values = self._current_values()
        self._contents = _Contents(
            [*self._values, *global_tables.values()], set(map(id, owners.values()))
        )

    def _current_values(self) -> list[Any]:
        return list(map(dict.get, self._tables, self._names))

    def holds(self) -> bool:
        return (
            list(map(len, self._members)) == self._counts
            and _all_same(self._current_values(), self._values)
            and self._contents.are_unchanged()
        )


def _options_of(kind: type) -> Iterator[str]:
    """The class's defaults, which an attribute of the instance would hide."""
    for base in kind.__mro__[: kind.__mro__.index(Module) if issubclass(kind, Module) else -1]:
        for name, value in vars(base).items():
            if not name.startswith("__") and isinstance(value, int | float | str | None):
                yield name


class Snapshot:
    """The owners' attributes before `build` runs."""

    def __init__(self, owners: dict[str, object]) -> None:
        self._owners = owners
        self._attributes = {path: dict(vars(owner)) for path, owner in owners.items()}
        values = {
            (path, name): value
            for path, attributes in self._attributes.items()
            for name, value in attributes.items()
        }
        self._copies = {
            place: (dict(value) if isinstance(value, dict) else list(value))
            for place, value in values.items()
            if isinstance(value, list | dict)
        }
        ids = set(map(id, owners.values()))
        self._contents = {
            place: _Contents([value], ids) for place, value in values.items() if _parts_of(value)
        }

    def _changes(self) -> Iterator[tuple[str, str]]:
        for path, before in self._attributes.items():
            now = vars(self._owners[path])
            for name in [*before, *(now.keys() - before.keys())]:
                contents = self._contents.get((path, name))
                if not _same(now.get(name), before.get(name)) or (
                    contents is not None and not contents.are_unchanged()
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
        for (path, name), contents in self._copies.items():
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
