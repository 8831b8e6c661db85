"""Collectives that gradients pass through. All ranks must run the backward pass too."""

from __future__ import annotations

from typing import Any

from oneflow import _C, distributed
from oneflow._C import Tensor
from oneflow.autograd import Function
from oneflow.distributed import ReduceOp
from oneflow.distributed._groups import GroupLike

__all__ = ["all_gather", "all_reduce"]


class _AllReduce(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, op: ReduceOp, group: GroupLike) -> Tensor:
        ctx.op, ctx.group = op, group
        result = tensor.clone(memory_format=_C.contiguous_format)
        distributed.all_reduce(result, op, group)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if ctx.op not in (ReduceOp.SUM, ReduceOp.AVG):
            raise NotImplementedError(f"all_reduce: {ctx.op} has no gradient. Use SUM or AVG")
        return all_reduce(grad, ctx.op, ctx.group), None, None


class _AllGather(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: GroupLike) -> tuple[Tensor, ...]:
        ctx.group = group
        parts = [tensor.new_empty(tensor.shape) for _ in range(distributed.get_world_size(group))]
        distributed.all_gather(parts, tensor.contiguous(), group)
        return tuple(parts)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return all_reduce(_C.stack(grads), group=ctx.group)[distributed.get_rank(ctx.group)], None


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: GroupLike = None) -> Tensor:
    """The combination of all ranks' tensors, as a new tensor."""
    result: Tensor = _AllReduce.apply(tensor, op, group)
    return result


def all_gather(tensor: Tensor, group: GroupLike = None) -> tuple[Tensor, ...]:
    """Each rank's tensor. They have one shape."""
    return tuple(_AllGather.apply(tensor, group))
