"""Batch normalization by the statistics of all ranks' batches together.

The passes over the input are all made by the fused batch-norm kernels. Its training form measures
the local batch, and its evaluation form applies the merged statistics. That form's gradient treats
the statistics as constants; `_StatisticsGradient` adds what flows through them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from oneflow import _C
from oneflow._C import Tensor, batch_norm
from oneflow.autograd.function import Function, once_differentiable
from oneflow.nn.modules.batchnorm import _BatchNorm
from oneflow.nn.modules.module import Module

if TYPE_CHECKING:
    from oneflow.distributed._groups import GroupLike
    from oneflow.distributed._process_group import ProcessGroup


def _merged_statistics(input: Tensor, count: int, group: ProcessGroup) -> tuple[Tensor, ...]:
    """Per channel, over all ranks: the count, the mean, and the squared deviations from it."""
    dtype = _C.promote_types(input.dtype, _C.float32)
    local = input.new_zeros((3, input.size(1)), dtype=dtype)
    local_count, local_mean, local_variance = local.unbind()
    local_count.fill_(count)
    if count > 1:
        # With a momentum of 1, the running statistics become the batch's.
        batch_norm(input, local_mean, local_variance, None, None, True, 1.0)
    elif count == 1:
        local_mean.copy_(input.reshape(-1))
    gathered = local.new_empty((group.size(), *local.shape))
    group.core.all_gather("SyncBatchNorm's forward", gathered, local)

    counts, means, variances = gathered.unbind(1)
    total = counts.sum(0)
    mean = (means * counts).sum(0) / total
    # Spread within the ranks plus spread between them: no large squares are subtracted.
    squares = (variances * (counts - 1)).addcmul_((means - mean).square_(), counts).sum(0)
    return total, mean, squares


class _StatisticsGradient(Function):
    """Passes the weight and bias on, to see their gradients on the way back.

    Those are the local sums of grad * normalized and of grad. Summed over the ranks, they are all
    that the input's gradient needs to account for the mean and variance depending on the input.
    """

    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        weight: Tensor,
        bias: Tensor,
        statistics: tuple[Tensor, Tensor, Tensor],
        eps: float,
        group: ProcessGroup,
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(input, weight, *statistics)
        ctx.eps, ctx.group = eps, group
        dtype = statistics[0].dtype
        return weight.to(dtype, copy=True), bias.to(dtype, copy=True)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weight_grad: Tensor, bias_grad: Tensor) -> tuple[Tensor | None, ...]:
        input, weight, total, mean, variance = ctx.saved_tensors
        sums = _C.stack([weight_grad, bias_grad])
        ctx.group.core.all_reduce("SyncBatchNorm's backward", sums, "sum")
        slope, offset = sums.mul_((variance + ctx.eps).rsqrt_().mul_(weight).div_(total).neg_())
        input_grad = batch_norm(input, mean, variance, slope, offset, False, 0.0, ctx.eps)
        return input_grad, weight_grad, bias_grad, None, None, None


class SyncBatchNorm(_BatchNorm):
    """Batch normalization of (N, C, ...) that, in training, treats the ranks' batches as one.

    Every rank of `process_group` (all, by default) must run each pass, though its batch may be of
    any size, or empty. In evaluation, and outside a job, it is ordinary batch normalization.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: GroupLike = None,
        device: Any = None,
        dtype: _C.dtype | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(
                f"SyncBatchNorm: expected at least 2D input, but its shape is {list(input.shape)}"
            )

    def _group(self) -> ProcessGroup | None:
        # Imported here, so that `import oneflow` does not load the distributed package.
        from oneflow.distributed._groups import current_world, member_group

        if self.process_group is None:
            return current_world()
        return member_group("SyncBatchNorm", self.process_group)

    def forward(self, input: Tensor) -> Tensor:
        # A global tensor is the whole batch already.
        group = self._group() if self.training and input.is_local else None
        if group is None or group.size() == 1:
            return super().forward(input)
        self._check_input_dim(input)
        if input.size(1) != self.num_features or not input.is_floating_point():
            raise RuntimeError(
                f"SyncBatchNorm: expected floating-point input with {self.num_features} channels, "
                f"but it is {input.dtype} of shape {list(input.shape)}"
            )

        count = input.numel() // self.num_features
        total, mean, squares = _merged_statistics(input.detach(), count, group)
        # Reading the total waits for the device, so only ranks that cannot rule these cases out do.
        if count <= 1 and (known_total := total[0].item()) <= 1:
            if known_total == 0:
                return super().forward(input)
            raise ValueError(
                "SyncBatchNorm: Expected more than 1 value per channel when training, but all "
                "ranks together have 1"
            )
        if self.track_running_stats:
            self._update_running_stats(mean, squares / (total - 1))

        variance = squares / total
        weight: Tensor | None = self.weight
        bias: Tensor | None = self.bias
        if input.requires_grad and _C.is_grad_enabled():
            weight, bias = _StatisticsGradient.apply(
                input,
                _C.ones_like(mean) if weight is None else weight,
                _C.zeros_like(mean) if bias is None else bias,
                (total, mean, variance),
                self.eps,
                group,
            )
        return batch_norm(input, mean, variance, weight, bias, False, 0.0, self.eps)

    def _update_running_stats(self, mean: Tensor, unbiased_variance: Tensor) -> None:
        momentum = self.momentum
        if (batches := self.num_batches_tracked) is not None:
            batches.add_(1)
            if momentum is None:
                momentum = 1 / batches.item()
        for running, newest in ((self.running_mean, mean), (self.running_var, unbiased_variance)):
            if running is not None:
                running.lerp_(newest.to(running.dtype), momentum or 0.0)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: GroupLike = None) -> Module:
        """Replaces each batch-norm layer in `module`, and returns it (or its own replacement).

        The new layers hold the old ones' tensors, so an existing optimizer stays valid.
        """
        converted: dict[Module, Module] = {}

        def convert(old: Module) -> Module:
            if old in converted:
                return converted[old]
            new = old
            if isinstance(old, _BatchNorm):
                options = (old.eps, old.momentum, old.affine, old.track_running_stats)
                new = cls(old.num_features, *options, process_group)
                new.training = old.training
                new._parameters.update(old._parameters)
                new._buffers.update(old._buffers)
                new._non_persistent_buffers_set.update(old._non_persistent_buffers_set)
            converted[old] = new
            for name, child in list(old._modules.items()):
                new._modules[name] = None if child is None else convert(child)
            return new

        return convert(module)
