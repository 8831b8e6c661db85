"""NumPy's counterparts of the dtypes."""

from typing import Any

from oneflow import _C


def convert_oneflow_dtype_to_numpy_dtype(oneflow_dtype: _C.dtype) -> Any:
    """The class of NumPy's scalars of that type."""
    return _C.empty(0, dtype=oneflow_dtype, device="cpu").numpy().dtype.type
