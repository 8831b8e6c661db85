"""The losses that are compositions of ops. `oneflow.nn.functional` exports them.

Under autocast they are computed in float32.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

from oneflow import _C
from oneflow._C import Tensor, _autocast_float
from oneflow._ops._composing import Formula, in_blocks, rounded_once
from oneflow._ops._forms import as_floating, floating_result_type, required


def resolve_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """Lets the two older flags, where given, override `reduction`."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        reduction = "none"
    else:
        reduction = "mean" if size_average is None or size_average else "sum"
    warnings.warn(f"size_average and reduce are deprecated; pass {reduction=}", stacklevel=3)
    return reduction


def checked_reduction(op: str, reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{op}: reduction must be 'mean', 'sum' or 'none', but is {reduction!r}")
    return reduction


def reduce_loss(op: str, loss: Tensor, reduction: str) -> Tensor:
    if checked_reduction(op, reduction) == "none":
        return loss
    return loss.mean() if reduction == "mean" else loss.sum()


def loss_of(
    op: str, formula: Formula, reduction: str, *tensors: Tensor | None, whole: Sequence[int] = ()
) -> Tensor:
    """For the losses after which PyTorch lets a program change the inputs in place."""
    reduction = checked_reduction(op, reduction)
    return in_blocks(formula, *tensors, whole=whole, reduction=reduction, recompute=False)


def dtype_of(like: Tensor) -> _C.dtype | None:
    """For the losses whose result follows one operand, and not the promotion of all."""
    return like.dtype if like.is_floating_point() else None


def _check_shape(op: str, input: Tensor, name: str, other: Tensor) -> None:
    if other.shape != input.shape:
        raise ValueError(
            f"{op}: the {name} has shape {list(other.shape)}, but the input has {list(input.shape)}"
        )


def _pair(op: str, input: Tensor, target: Tensor, *, wraps: bool = False) -> tuple[Tensor, Tensor]:
    """Ready to subtract. Only with `wraps` do two uint8 tensors stay so, as in PyTorch's L1."""
    if input.shape != target.shape:
        warnings.warn(
            f"{op}: the input {list(input.shape)} and the target {list(target.shape)} differ in "
            "shape, so they are broadcast, which is rarely what was meant",
            stacklevel=3,
        )
    input, target = _autocast_float(input), _autocast_float(target)
    if _C.bool in (input.dtype, target.dtype):
        dtype = _C.result_type(input, target)
        input, target = input.to(dtype), target.to(dtype)
    if input.dtype is _C.uint8 and target.dtype is _C.uint8 and not wraps:
        input = as_floating(input)
    return input, target


def _weighted(
    op: str, formula: Formula, reduction: str, pair: tuple[Tensor, Tensor], weight: Tensor
) -> Tensor:
    def weighted(input: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        loss: Tensor = formula(input, target)
        _check_shape(op, loss, "weight", weight)
        if reduction == "mean":
            return (loss * weight).sum() / weight.sum()
        return reduce_loss(op, loss * weight, reduction)

    return rounded_once(weighted, *pair, weight)


def _distance(input: Tensor, target: Tensor) -> Tensor:
    return (input - target).abs()


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """|input - target|. With `weight`, "mean" is the weighted mean."""
    pair = _pair("l1_loss", input, target, wraps=True)
    reduction = resolve_reduction(size_average, reduce, reduction)
    if weight is not None:
        return _weighted("l1_loss", _distance, reduction, pair, weight)
    return loss_of("l1_loss", _distance, reduction, *pair)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """(input - target) squared. With `weight`, "mean" is the weighted mean."""
    pair = _pair("mse_loss", input, target)
    reduction = checked_reduction("mse_loss", resolve_reduction(size_average, reduce, reduction))
    if weight is not None:
        return _weighted("mse_loss", _C._squared_gap, reduction, pair, weight)
    return in_blocks(_C._squared_gap, *pair, reduction=reduction, lean=True)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The Huber loss with `delta=beta`, divided by `beta`; the L1 loss when `beta` is 0."""
    if not beta >= 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, but is {beta}")
    op = "smooth_l1_loss"
    pair = _pair(op, input, target, wraps=not beta)
    reduction = checked_reduction(op, resolve_reduction(size_average, reduce, reduction))
    if not beta:
        return loss_of(op, _distance, reduction, *pair)
    return in_blocks(lambda x, y: _C._smooth_l1(x, y, beta), *pair, reduction=reduction, lean=True)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared difference below `delta`, and linear with slope `delta` above."""
    if not delta > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, but is {delta}")
    dtype = dtype_of(_autocast_float(input))
    pair, reduction = _pair("huber_loss", input, target), checked_reduction("huber_loss", reduction)
    if weight is not None:
        _check_shape("huber_loss", input, "weight", weight)
        dtype = dtype and _C.promote_types(dtype, weight.dtype)

    def formula(x: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
        loss = _C._huber(x, y, delta)
        return loss if weight is None else loss * weight

    return in_blocks(formula, *pair, weight, reduction=reduction, dtype=dtype, lean=weight is None)


def _check_probabilities(op: str, name: str, low: Tensor, high: Tensor) -> Tensor | int:
    complaint = f"the {name} must be between 0 and 1"
    if not low.is_cpu:
        return required(op, (low >= 0) & (high <= 1), complaint)
    if not 0 <= low.item() <= high.item() <= 1:
        raise RuntimeError(f"{op}: {complaint}, but ranges from {low.item()} to {high.item()}")
    return 1


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Cross-entropy of probabilities, with each logarithm clamped at -100.

    A value outside [0, 1] is an error, which on a GPU comes late.
    """
    op = "binary_cross_entropy"
    _check_shape(op, input, "target", target)
    if input.is_cuda and _C._autocast_enabled("cuda"):
        raise RuntimeError(
            f"{op} and BCELoss are unsafe to autocast, because the gradient overflows 16 bits. "
            "Give the logits to binary_cross_entropy_with_logits or BCEWithLogitsLoss instead"
        )
    input, target = _autocast_float(input), _autocast_float(target)
    reduction = checked_reduction(op, resolve_reduction(size_average, reduce, reduction))
    # They come before the loss and their checks after it, so that all read the inputs in one pass.
    named = {"input": input.detach(), "target": target.detach()} if input.numel() else {}
    ranges = [(name, values.amin(), values.amax()) for name, values in named.items()]

    def formula(p: Tensor, goal: Tensor, weight: Tensor | None) -> Tensor:
        loss = _C._log_loss(p, goal)
        return loss if weight is None else loss * weight

    dtype = floating_result_type(input, target)
    tensors = input.to(dtype), target.to(dtype), None if weight is None else weight.expand_as(input)
    loss = in_blocks(formula, *tensors, reduction=reduction, dtype=dtype)
    checked = math.prod(_check_probabilities(op, *each) for each in ranges)
    return loss * checked if input.is_cuda else loss


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Cross-entropy of `sigmoid(input)`, without overflow."""
    op = "binary_cross_entropy_with_logits"
    _check_shape(op, input, "target", target)
    input, target, pos_weight = (
        _autocast_float(input),
        _autocast_float(target),
        _autocast_float(pos_weight),
    )

    def formula(x: Tensor, goal: Tensor, weight: Tensor | None, boost: Tensor | None) -> Tensor:
        log_yes = _C.logsigmoid(x)
        if boost is not None:
            log_yes = log_yes * (1 + (boost - 1) * goal)
        loss = (1 - goal) * x - log_yes
        return loss if weight is None else loss * weight

    reduction = checked_reduction(op, resolve_reduction(size_average, reduce, reduction))
    factors = (each if each is None else each.expand_as(target) for each in (weight, pos_weight))
    return in_blocks(formula, input, target, *factors, reduction=reduction, dtype=dtype_of(target))


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target * (log(target) - input). The reduction "batchmean" gives the true divergence."""
    reduction = resolve_reduction(size_average, reduce, reduction)

    def formula(x: Tensor, goal: Tensor) -> Tensor:
        return goal.exp() * (goal - x) if log_target else goal.xlogy(goal) - goal * x

    pair = _autocast_float(input), _autocast_float(target)
    if reduction != "batchmean":
        return loss_of("kl_div", formula, reduction, *pair)
    dtype = floating_result_type(*pair)
    wide = _C.promote_types(dtype, _C.float32)
    total = in_blocks(formula, *pair, reduction="sum", dtype=wide, recompute=False)
    return (total / (input.shape[0] if input.dim() else 1)).to(dtype)
