"""The CPU's counterparts of `oneflow.cuda`'s modules."""

from oneflow.cpu import amp

__all__ = ["amp"]
