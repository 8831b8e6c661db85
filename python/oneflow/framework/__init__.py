"""The paths by which programs written for OneFlow 1.0, such as flowvision, reach a few names."""

from oneflow import _oneflow_internal  # noqa: F401 (importing it has the effect)
from oneflow.framework import dtype, tensor

__all__ = ["dtype", "tensor"]
