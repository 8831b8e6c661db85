"""Folds a batch norm's running statistics into the layer before it, for inference."""

from __future__ import annotations

import copy
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.nn.parameter import Parameter


def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """The weight and bias of one convolution that does the work of both."""
    gain = _C.rsqrt(bn_rv + bn_eps) * (1 if bn_w is None else bn_w)
    bias = gain * ((0 if conv_b is None else conv_b) - bn_rm) + (0 if bn_b is None else bn_b)
    weight = conv_w * gain.view(-1, *[1] * (conv_w.ndim - 1 - transpose))
    tracked = conv_b is not None and conv_b.requires_grad
    return (
        Parameter(weight.to(conv_w.dtype), conv_w.requires_grad),
        Parameter(bias.to(conv_w.dtype if conv_b is None else conv_b.dtype), tracked),
    )


def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    """A copy of `conv` that also does the work of `bn`. Both must be in evaluation mode."""
    if conv.training or bn.training or bn.running_mean is None:
        raise AssertionError("fusing a batch norm needs evaluation mode and running statistics")
    fused = copy.deepcopy(conv)
    statistics = bn.running_mean, bn.running_var, bn.eps
    fused.weight, fused.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, *statistics, bn.weight, bn.bias, transpose
    )
    return fused
