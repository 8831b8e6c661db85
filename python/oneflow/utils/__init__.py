"""Tools around the core API."""

from oneflow.utils import dlpack

__all__ = ["dlpack"]
