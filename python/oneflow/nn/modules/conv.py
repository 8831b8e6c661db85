"""Convolution and transposed convolution layers in one to three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from oneflow import _C
from oneflow._C import Tensor
from oneflow.nn.modules._settings import settings
from oneflow.nn.modules.linear import reset_affine
from oneflow.nn.modules.module import Module
from oneflow.nn.modules.utils import _ntuple
from oneflow.nn.parameter import Parameter

Sizes = int | Sequence[int]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    """The settings and parameters of every convolution layer."""

    _rank: ClassVar[int]
    _op: ClassVar[staticmethod[..., Tensor]]
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        transposed: bool,
        output_padding: Sizes,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: _C.dtype | None = None,
    ) -> None:
        super().__init__()
        expand = _ntuple(self._rank)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = expand(kernel_size)
        self.stride = expand(stride)
        self.padding: Any = padding if isinstance(padding, str) else expand(padding)
        self.dilation = expand(dilation)
        self.transposed = transposed
        self.output_padding = expand(output_padding)
        self.groups = groups
        self.padding_mode = padding_mode
        self._check_settings()

        rows, columns = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        shape = (rows, columns // groups, *self.kernel_size)
        self.weight = Parameter(_C.empty(shape, device=device, dtype=dtype))
        self.register_parameter(
            "bias", Parameter(_C.empty(out_channels, device=device, dtype=dtype)) if bias else None
        )
        self.reset_parameters()

    def _check_settings(self) -> None:
        name = type(self).__name__
        if self.groups <= 0 or self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"{name}: groups ({self.groups}) must be positive and divide both in_channels "
                f"({self.in_channels}) and out_channels ({self.out_channels})"
            )
        modes = _PADDING_MODES[:1] if self.transposed else _PADDING_MODES
        if self.padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode {self.padding_mode!r} is not one of {modes}")
        if isinstance(self.padding, str):
            if self.transposed or self.padding not in ("same", "valid"):
                allowed = "sizes" if self.transposed else "sizes, 'same' or 'valid'"
                raise ValueError(f"{name}: padding must be {allowed}, but is {self.padding!r}")
            if self.padding == "same" and set(self.stride) != {1}:
                raise ValueError(f"{name}: padding='same' needs stride 1, but it is {self.stride}")

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)

    def extra_repr(self) -> str:
        defaults = {
            "padding": (0,) * self._rank,
            "dilation": (1,) * self._rank,
            "output_padding": (0,) * self._rank,
            "groups": 1,
        }
        changed = [name for name, default in defaults.items() if getattr(self, name) != default]
        text = f"{self.in_channels}, {self.out_channels}, "
        text += settings(self, "kernel_size", "stride", *changed)
        if self.bias is None:
            text += ", bias=False"
        if self.padding_mode != "zeros":
            text += f", padding_mode={self.padding_mode}"
        return text


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: _C.dtype | None = None,
    ) -> None:
        geometry = (kernel_size, stride, padding, dilation)
        super().__init__(
            in_channels,
            out_channels,
            *geometry,
            False,
            0,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    @property
    def _reversed_padding_repeated_twice(self) -> list[int]:
        """The padding as `pad` takes it: before and after, last dimension first."""
        widths = []
        for dim in reversed(range(self._rank)):
            if self.padding == "same":
                total = self.dilation[dim] * (self.kernel_size[dim] - 1)
            else:
                total = 0 if self.padding == "valid" else 2 * self.padding[dim]
            widths += [total // 2, total - total // 2]
        return widths

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = _C.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = 0
        return self._op(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """Convolution over (N, C, L) or (C, L)."""

    _rank = 1
    _op = staticmethod(_C.conv1d)


class Conv2d(_Conv):
    """Convolution over (N, C, H, W) or (C, H, W)."""

    _rank = 2
    _op = staticmethod(_C.conv2d)


class Conv3d(_Conv):
    """Convolution over (N, C, D, H, W) or (C, D, H, W)."""

    _rank = 3
    _op = staticmethod(_C.conv3d)


class _ConvTransposeNd(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: _C.dtype | None = None,
    ) -> None:
        geometry = (kernel_size, stride, padding, dilation, True, output_padding)
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype
        )

    def _padding_to_reach(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        name, rank = type(self).__name__, self._rank
        if len(output_size) not in (rank, input.dim()):
            raise ValueError(
                f"{name}: output_size {list(output_size)} must have {rank} or {input.dim()} entries"
            )
        extra = []
        for dim in range(-rank, 0):
            reach = self.dilation[dim] * (self.kernel_size[dim] - 1) + 1
            least = (input.shape[dim] - 1) * self.stride[dim] + reach - 2 * self.padding[dim]
            if not least <= output_size[dim] < least + self.stride[dim]:
                raise ValueError(
                    f"{name}: an input of shape {list(input.shape)} gives a size from {least} to "
                    f"{least + self.stride[dim] - 1} in dimension {dim}, but output_size asks "
                    f"for {output_size[dim]}"
                )
            extra.append(output_size[dim] - least)
        return tuple(extra)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            extra = self._padding_to_reach(input, output_size)
        weight, bias = self.weight, self.bias
        return self._op(
            input, weight, bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTransposeNd):
    """The adjoint of Conv1d."""

    _rank = 1
    _op = staticmethod(_C.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    """The adjoint of Conv2d."""

    _rank = 2
    _op = staticmethod(_C.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    """The adjoint of Conv3d."""

    _rank = 3
    _op = staticmethod(_C.conv_transpose3d)
