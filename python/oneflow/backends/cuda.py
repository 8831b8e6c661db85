"""The switches for matrix products on the GPU."""

from oneflow import _C
from oneflow.backends._setting import Setting


class _Matmul:
    __slots__ = ()
    allow_tf32 = Setting("matmul_allow_tf32")


matmul = _Matmul()
_reduced_precision = "high"


def is_built() -> bool:
    """Whether this copy of the package has a CUDA back end, usable here or not."""
    return _C._cuda_is_built()


def set_float32_matmul_precision(precision: str) -> None:
    """Lets float32 matrix products use TF32 ("high" or "medium"), or not ("highest")."""
    global _reduced_precision
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"the precision must be 'highest', 'high' or 'medium', not {precision!r}")
    matmul.allow_tf32 = precision != "highest"
    _reduced_precision = "medium" if precision == "medium" else "high"


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` or `matmul.allow_tf32` last chose."""
    return _reduced_precision if matmul.allow_tf32 else "highest"
