"""Switches for the libraries behind the kernels."""

from oneflow.backends import cuda
from oneflow.backends._cudnn import cudnn

__all__ = ["cuda", "cudnn"]
