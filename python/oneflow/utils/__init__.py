"""Tools around the core API."""

from oneflow.utils import data, dlpack

__all__ = ["data", "dlpack"]
