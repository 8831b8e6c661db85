"""Watching what a recorded step has read from outside its modules: globals, closures and options.

While `build` runs, each function that it calls is searched for paths such as `CONFIG["scale"]` and
`self.options.temperature`. Those that lead to a number, a string or a tensor are checked before
each later call. Following a path runs none of the user's code.
"""

from __future__ import annotations

import contextlib
import dis
import inspect
import itertools
import numbers
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FrameType, MemberDescriptorType
from typing import Any, NamedTuple

from oneflow._C import Tensor

_MISSING = object()
_LIBRARIES = sys.stdlib_module_names | {"oneflow", "numpy"}
_CELL = "cell_contents"

# Attributes' names, and subscripts inside a tuple each.
_Steps = tuple[str | tuple[object], ...]


class _Path(NamedTuple):
    is_global: bool
    variable: str
    steps: _Steps = ()


def _paths_in(code: CodeType) -> set[_Path]:
    found: set[_Path] = set()
    aliases: dict[str, _Path] = {}
    path = None
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for instruction, following in itertools.pairwise(instructions):
        op, value = instruction.opname, instruction.argval
        # Since Python 3.13 one instruction may name two variables.
        names = value if "_FAST" in op and isinstance(value, tuple) else (value,)
        if path and op in ("LOAD_ATTR", "LOAD_METHOD"):
            path = path._replace(steps=(*path.steps, value))
        elif path and op == "LOAD_CONST" and following.opname == "BINARY_SUBSCR":
            path = path._replace(steps=(*path.steps, (value,)))
        elif op != "BINARY_SUBSCR":
            if path:
                found.add(path)
                if op.startswith("STORE_FAST"):
                    aliases[names[0]] = path
            path = None
            if op == "LOAD_GLOBAL":
                path = _Path(True, value)
            elif "LOAD_FAST" in op or op == "LOAD_DEREF":
                path = aliases.get(names[-1], _Path(False, names[-1]))
        if following.opname == "BINARY_SUBSCR" and op != "LOAD_CONST":
            found.update([path] if path else [])
            path = None
    return found | ({path} if path else set())


def _follow(holder: Any, step: str | tuple[object]) -> Any:
    if isinstance(step, tuple):
        (key,) = step
        if isinstance(holder, list | tuple) and isinstance(key, int):
            return holder[key] if -len(holder) <= key < len(holder) else _MISSING
        return dict.get(holder, key, _MISSING) if isinstance(holder, dict) else _MISSING
    value = inspect.getattr_static(holder, step, _MISSING)
    if isinstance(value, MemberDescriptorType) or isinstance(holder, CellType):
        # A slot or a cell may be empty.
        with contextlib.suppress(AttributeError, ValueError):
            return getattr(holder, step)
    # Some dicts offer their keys as attributes.
    return _follow(holder, (step,)) if value is _MISSING else value


def _is_plain(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or isinstance(value, numbers.Number | str)


class _Read(NamedTuple):
    """It keeps no tensor alive, because one that `build` leaves behind is taken for state."""

    root: Callable[[], object]
    steps: _Steps
    value: Any  # plain, or a weak reference to a tensor

    def holds(self) -> bool:
        if (now := self.root()) is None:
            return True
        for step in self.steps:
            now = _follow(now, step)
        if isinstance(self.value, weakref.ref):
            return now is self.value()
        return now is self.value or (
            type(now) is type(self.value) and _is_plain(now) and bool(now == self.value)
        )


class Reads:
    """The owners' own attributes are left to their `Guard`."""

    def __init__(self, owners: dict[str, object]) -> None:
        self._owners = set(map(id, owners.values()))
        self._reads: dict[tuple[int, _Steps], _Read] = {}
        self._paths: dict[CodeType, set[_Path]] = {}
        # A frame has the values of its free variables, but not their cells.
        self._cells: dict[tuple[CodeType, str], CellType] = {}
        for owner in owners.values():
            function = getattr(owner, "build", None) or getattr(owner, "forward", None)
            for place, cell in enumerate(getattr(function, "__closure__", None) or ()):
                code = function.__code__  # type: ignore[union-attr]
                self._cells[code, code.co_freevars[place]] = cell

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        debugger = sys.gettrace()

        def on_call(frame: FrameType, event: Any, argument: object) -> Any:
            if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
                self._search(frame)
            return debugger and debugger(frame, event, argument)

        sys.settrace(on_call)
        try:
            yield
        finally:
            if sys.gettrace() is on_call:
                sys.settrace(debugger)
        # What `build` itself changes, such as a count of its calls, is not something it depends on.
        self._reads = {
            place: read
            for place, read in self._reads.items()
            if read.root() is not None and read.holds()
        }
        self._paths.clear()

    def hold(self) -> bool:
        return all(read.holds() for read in self._reads.values())

    def _search(self, frame: FrameType) -> None:
        code = frame.f_code
        if code not in self._paths:
            self._paths[code] = _paths_in(code)
        variables = frame.f_locals
        for is_global, variable, steps in self._paths[code]:
            if is_global:
                self._note(frame.f_globals, ((variable,), *steps), is_lasting=True)
            elif (cell := self._cells.get((code, variable))) is not None:
                self._note(cell, (_CELL, *steps), is_lasting=True)
            elif variable in variables and not isinstance(variables[variable], Tensor):
                self._note(variables[variable], steps, is_lasting=False)

    def _note(self, root: Any, steps: _Steps, is_lasting: bool) -> None:
        value = root
        for count, step in enumerate(steps, 1):
            holder, value = value, _follow(value, step)
            if not (isinstance(value, Tensor) or _is_plain(value)):
                continue
            # TypeError is for a root that cannot be referred to weakly.
            with contextlib.suppress(TypeError):
                if id(holder) not in self._owners:
                    kept = weakref.ref(value) if isinstance(value, Tensor) else value
                    read = _Read(
                        (lambda: root) if is_lasting else weakref.ref(root), steps[:count], kept
                    )
                    self._reads.setdefault((id(root), read.steps), read)
            return
