"""The types that scripted code is annotated with."""

from typing import Any, Dict, List, Optional, Tuple, TypeAlias, TypeVar, Union  # noqa: UP035

__all__ = [
    "Any",
    "BroadcastingList1",
    "BroadcastingList2",
    "BroadcastingList3",
    "Dict",
    "List",
    "Optional",
    "Tuple",
    "Union",
]

_Item = TypeVar("_Item")

# One value for all of so many dimensions, or one for each.
BroadcastingList1: TypeAlias = _Item | list[_Item]
BroadcastingList2: TypeAlias = BroadcastingList1[_Item]
BroadcastingList3: TypeAlias = BroadcastingList1[_Item]
