"""Dtypes that libraries list in their tables. No tensor has one, and every op refuses them."""

from typing import Any

import oneflow


class AbsentDType:
    def __init__(self, name: str, itemsize: int) -> None:
        self.name = name
        self.itemsize = itemsize
        self.is_floating_point = name.startswith("float")
        self.is_complex = name.startswith("complex")
        self.is_signed = not name.startswith("uint")

    def __repr__(self) -> str:
        return f"torch.{self.name}"


# The bits of the fraction, the smallest normal number and the largest number.
_FLOAT8 = {"float8_e4m3fn": (3, 2.0**-6, 448.0), "float8_e5m2": (2, 2.0**-14, 57344.0)}
_SIZES = {"uint16": 2, "uint32": 4, "uint64": 8, "complex64": 8} | dict.fromkeys(_FLOAT8, 1)

ABSENT = {name: AbsentDType(name, size) for name, size in _SIZES.items()}


class finfo(oneflow.finfo):
    """The range and precision of a floating-point dtype; by default, of the default one."""

    def __init__(self, type: Any = None) -> None:
        if not (isinstance(type, AbsentDType) and type.name in _FLOAT8):
            super().__init__(type)
            return
        fraction, self.tiny, self.max = _FLOAT8[type.name]
        self.dtype = type.name
        self.bits = 8
        self.eps = 2.0**-fraction
        self.min = -self.max
        self.smallest_normal = self.tiny
        self.resolution = 1.0
