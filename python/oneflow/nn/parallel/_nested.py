"""Moving the tensors inside a forward pass's arguments."""

import copy
from typing import Any

from oneflow import _C
from oneflow._C import Tensor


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
