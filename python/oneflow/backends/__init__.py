"""Switches for the libraries behind the kernels, and for the passes."""

from oneflow.backends import cuda, passes
from oneflow.backends._cudnn import cudnn

__all__ = ["cuda", "cudnn", "passes"]
