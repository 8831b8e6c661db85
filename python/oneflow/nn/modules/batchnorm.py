"""Batch normalization layers."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, ClassVar

from oneflow import _C
from oneflow._C import Tensor, batch_norm
from oneflow.nn import init
from oneflow.nn.modules._settings import settings
from oneflow.nn.modules.module import Module
from oneflow.nn.parameter import Parameter


class _NormBase(Module):
    """The parameters and running statistics of batch and instance norms."""

    # Version 1 has no num_batches_tracked.
    _version = 2
    _input_ranks: ClassVar[tuple[int, ...]] = (2, 3, 4, 5)

    weight: Parameter | None
    bias: Parameter | None
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: _C.dtype | None = None,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats

        def per_channel() -> Tensor:
            return _C.empty(num_features, device=device, dtype=dtype)

        for name in ("weight", "bias"):
            self.register_parameter(name, Parameter(per_channel()) if affine else None)
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, per_channel() if track_running_stats else None)
        count = _C.empty((), device=device, dtype=_C.int64) if track_running_stats else None
        self.register_buffer("num_batches_tracked", count)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        starts = ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0))
        for buffer, start in starts:
            if self.track_running_stats and buffer is not None:
                init.constant_(buffer, start)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() not in self._input_ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._input_ranks)
            raise ValueError(
                f"{type(self).__name__}: expected {ranks} input, but its shape is "
                f"{list(input.shape)}"
            )

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if (local_metadata.get("version") or 1) < 2 and self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def extra_repr(self) -> str:
        options = settings(self, "eps", "momentum", "affine", "track_running_stats")
        return f"{self.num_features}, {options}"


class _BatchNorm(_NormBase):
    """Normalizes each channel: by the batch in training, by running statistics in evaluation.

    `momentum` is the weight of the newest batch in the running statistics; None weighs all
    batches equally. Without `track_running_stats` the batch is used in evaluation too.
    """

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum
        if not self.training:
            use_batch = mean is None and var is None
        else:
            use_batch = True
            if not self.track_running_stats:
                mean = var = None
            elif (count := self.num_batches_tracked) is not None:
                count.add_(1)
                if momentum is None:
                    momentum = 1 / count.item()
        return batch_norm(
            input, mean, var, self.weight, self.bias, use_batch, momentum or 0.0, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """Batch normalization of (N, C) or (N, C, L)."""

    _input_ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch normalization of (N, C, H, W)."""

    _input_ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch normalization of (N, C, D, H, W)."""

    _input_ranks = (5,)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # PyTorch defines it here. Ours derives from this module's classes, in a module of its own.
        if name == "SyncBatchNorm":
            return importlib.import_module("oneflow.nn.modules.sync_batchnorm").SyncBatchNorm
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
