"""Names for use in type annotations."""

import builtins
from typing import TypeAlias

from oneflow import _C

_int: TypeAlias = builtins.int
_float: TypeAlias = builtins.float
_bool: TypeAlias = builtins.bool
_dtype: TypeAlias = _C.dtype
_device: TypeAlias = _C.device
_size: TypeAlias = _C.Size | list[int] | tuple[int, ...]

Number: TypeAlias = int | float | bool
Device: TypeAlias = _C.device | str | int | None
