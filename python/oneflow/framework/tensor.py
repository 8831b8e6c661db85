"""Where OneFlow 1.0 defines the class of tensors."""

from oneflow._C import Tensor

__all__ = ["Tensor"]
