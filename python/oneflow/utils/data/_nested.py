"""Rebuilding the containers that samples and batches are made of."""

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any


def is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """The items in a mapping of the model's class, or in a dict if that cannot be made."""
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(items)  # type: ignore[call-arg]
        result = copy.copy(model)  # keeps attributes, such as a defaultdict's factory
        result.update(items)
        return result
    except TypeError:
        return items


def sequence_like(model: Sequence[Any], items: list[Any]) -> Any:
    """The same for a sequence. As in PyTorch, a plain tuple becomes a list."""
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    try:
        if not isinstance(model, MutableSequence):
            return type(model)(items)  # type: ignore[call-arg]
        result = copy.copy(model)
        for place, item in enumerate(items):
            result[place] = item
        return result
    except TypeError:
        return items


def map_members(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies the function to each member of a container. Anything else is returned as it is."""
    if isinstance(value, Mapping):
        return mapping_like(value, {key: function(value[key]) for key in value})
    if is_sequence(value):
        return sequence_like(value, [function(member) for member in value])
    return value
