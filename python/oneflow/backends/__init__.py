"""Switches for the libraries behind the kernels, and for the passes."""

import sys
from types import ModuleType

from oneflow.backends import _precision, cpu, cuda, mps, passes
from oneflow.backends._cudnn import cudnn

__all__ = ["cpu", "cuda", "cudnn", "mps", "passes"]


class _Backends(ModuleType):
    fp32_precision = _precision.Follows(_precision.everything)


sys.modules[__name__].__class__ = _Backends
