"""The tensors inside a forward pass's arguments and results."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from oneflow import _C
from oneflow._C import Tensor


def tensors_in(value: object) -> Iterator[Tensor]:
    """Looks through lists, tuples, mappings and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, Mapping):
        yield from tensors_in(list(value.values()))
    elif dataclasses.is_dataclass(value):
        yield from tensors_in([getattr(value, f.name, None) for f in dataclasses.fields(value)])


def moved(value: Any, device: _C.device) -> Any:
    """`value` with its tensors on `device`. A list, tuple or dict is copied only if one moves."""
    if isinstance(value, Tensor):
        return value.to(device)
    if not isinstance(value, list | tuple | dict):
        return value
    items = value.items() if isinstance(value, dict) else enumerate(value)
    changes = {key: new for key, old in items if (new := moved(old, device)) is not old}
    if not changes:
        return value
    if isinstance(value, tuple):
        merged = [changes.get(index, old) for index, old in enumerate(value)]
        return getattr(value, "_make", type(value))(merged)
    result = copy.copy(value)
    for key, new in changes.items():
        result[key] = new
    return result
