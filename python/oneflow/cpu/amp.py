"""The older spellings of `oneflow.amp` for the CPU."""

from oneflow import _C, amp

__all__ = ["autocast"]


class autocast(amp.autocast):
    """`oneflow.autocast("cpu", ...)`."""

    def __init__(
        self, enabled: bool = True, dtype: _C.dtype = _C.bfloat16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)
