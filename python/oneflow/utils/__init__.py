"""Tools around the core API."""

from oneflow.utils import checkpoint, data, dlpack

__all__ = ["checkpoint", "data", "dlpack"]
