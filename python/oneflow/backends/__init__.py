"""Switches for the libraries behind the kernels, and for the passes."""

from oneflow.backends import cpu, cuda, mps, passes
from oneflow.backends._cudnn import cudnn

__all__ = ["cpu", "cuda", "cudnn", "mps", "passes"]
