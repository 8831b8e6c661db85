"""Chooses how `functional.scaled_dot_product_attention` is computed."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from oneflow.backends.cuda import sdp_kernel

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """`MATH` is the composition of simple ops. The three after it allow cuDNN's flash kernels."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(
    backends: SDPBackend | Iterable[SDPBackend], set_priority: bool = False
) -> Iterator[None]:
    """Allows only these back ends for a while. With `set_priority` their order is a preference."""
    allowed = list(backends) if isinstance(backends, list | tuple | set) else [backends]
    if not all(isinstance(backend, SDPBackend) for backend in allowed):
        raise AssertionError(f"sdpa_kernel: expected an SDPBackend or a list, not {backends!r}")
    if set_priority and SDPBackend.MATH in allowed:
        # It takes every problem, so those after it would never get a turn.
        del allowed[allowed.index(SDPBackend.MATH) + 1 :]
    with sdp_kernel(
        enable_flash=SDPBackend.FLASH_ATTENTION in allowed,
        enable_math=SDPBackend.MATH in allowed,
        enable_mem_efficient=SDPBackend.EFFICIENT_ATTENTION in allowed,
        enable_cudnn=SDPBackend.CUDNN_ATTENTION in allowed,
    ):
        yield
