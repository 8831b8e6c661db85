"""Reads a pickled dict of arrays and plain values, which may be damaged or hostile.

NumPy believes a pickle's description of an array, down to which bytes are pointers. So the pickle
builds inert records here, and the arrays are made from those afterwards.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np

# Hashing nested tuples recurses in C, and takes twice as long with each level. An array needs five.
_MAX_TUPLES = 24


class _Record:
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def as_array(self) -> Any:
        if hasattr(self, "state"):
            _, shape, dtype, is_fortran, data = self.state
            order: Any = "F" if is_fortran else "C"
        else:
            data, dtype, shape, order = self.arguments
        name = f"{dtype.state[1]}{dtype.arguments[0]}"
        if not re.fullmatch(r"[<>|][iuf][1248]", name):
            raise pickle.UnpicklingError(f"it has an array of {name}")
        data = data.encode("latin1") if isinstance(data, str) else data
        return np.frombuffer(data, name).reshape(shape, order=order)


_RECORDED = (
    *("numpy.ndarray", "numpy.dtype"),
    *("numpy.core.multiarray._reconstruct", "numpy.core.numeric._frombuffer"),
)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}".replace("._core.", ".core.")
        if full_name == "_codecs.encode":
            return lambda text, encoding: text
        if full_name not in _RECORDED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        # Not the class itself, whose attributes the pickle could then set.
        return lambda *arguments: _Record(*arguments)


def load_arrays(data: bytes) -> dict[Any, Any]:
    tuples = 0
    # The unpickler allocates for a stated length or memo index before it checks them.
    for opcode, argument, _ in pickletools.genops(data):
        tuples += opcode.name.startswith("TUPLE")
        is_size = opcode.name.endswith("PUT") or opcode.name == "FRAME"
        if tuples > _MAX_TUPLES or (is_size and int(argument or 0) > len(data)):
            raise pickle.UnpicklingError("it asks for more than its length can justify")
    content = _Unpickler(io.BytesIO(data), encoding="latin1").load()
    return {k: v.as_array() if isinstance(v, _Record) else v for k, v in content.items()}
