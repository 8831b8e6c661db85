"""Layers that pad the last one, two or three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from oneflow._C import Tensor, pad
from oneflow.nn.modules._settings import settings
from oneflow.nn.modules.module import Module
from oneflow.nn.modules.utils import _ntuple


class _Pad(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        self.padding = _ntuple(2 * self._rank)(padding)

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPad(_Pad):
    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return settings(self, "padding", "value")


class ConstantPad1d(_ConstantPad):
    """Pads the last dimension with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two dimensions with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three dimensions with `value`."""

    _rank = 3


class ZeroPad1d(_Pad):
    """Pads the last dimension with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two dimensions with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three dimensions with zeros."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last dimension with a mirror image."""

    _rank = 1
    _mode = "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions with a mirror image."""

    _rank = 2
    _mode = "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three dimensions with a mirror image."""

    _rank = 3
    _mode = "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last dimension with copies of the edge."""

    _rank = 1
    _mode = "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions with copies of the edge."""

    _rank = 2
    _mode = "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three dimensions with copies of the edge."""

    _rank = 3
    _mode = "replicate"


class CircularPad1d(_Pad):
    """Pads the last dimension with the opposite end."""

    _rank = 1
    _mode = "circular"


class CircularPad2d(_Pad):
    """Pads the last two dimensions with the opposite end."""

    _rank = 2
    _mode = "circular"


class CircularPad3d(_Pad):
    """Pads the last three dimensions with the opposite end."""

    _rank = 3
    _mode = "circular"
