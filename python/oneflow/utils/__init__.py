"""Tools around the core API."""

from oneflow.utils import checkpoint, data, dlpack, global_view, hooks

__all__ = ["checkpoint", "data", "dlpack", "global_view", "hooks"]
