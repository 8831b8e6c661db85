"""ResNet, ResNeXt and Wide ResNet. State dicts are interchangeable with torchvision's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oneflow import nn
from oneflow._C import Tensor

NormLayer = Callable[[int], nn.Module]


def _conv(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2d:
    """A convolution that keeps the resolution at stride 1. The norm after it supplies the bias."""
    padding = dilation * (size // 2)
    return nn.Conv2d(inputs, outputs, size, stride, padding, dilation, groups, bias=False)


class BasicBlock(nn.Module):
    """Two 3x3 convolutions beside a shortcut."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: NormLayer | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width) != (1, 64):
            raise ValueError(
                f"BasicBlock: needs groups=1 and base_width=64, but got {groups} and {base_width}"
            )
        if dilation != 1:
            raise NotImplementedError(f"BasicBlock: needs dilation=1, but got {dilation}")
        norm = norm_layer or nn.BatchNorm2d
        self.conv1 = _conv(inplanes, planes, 3, stride)
        self.bn1 = norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = _conv(planes, planes, 3)
        self.bn2 = norm(planes)
        self.downsample = downsample
        self.stride = stride

    def forward(self, x: Tensor) -> Any:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.bn2(self.conv2(y))
        y += x if self.downsample is None else self.downsample(x)
        return self.relu(y)


class Bottleneck(nn.Module):
    """1x1, 3x3 and 1x1 convolutions beside a shortcut. The 3x3 one strides ("ResNet v1.5")."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: NormLayer | None = None,
    ) -> None:
        super().__init__()
        norm = norm_layer or nn.BatchNorm2d
        inner, outputs = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1 = _conv(inplanes, inner, 1)
        self.bn1 = norm(inner)
        self.conv2 = _conv(inner, inner, 3, stride, groups, dilation)
        self.bn2 = norm(inner)
        self.conv3 = _conv(inner, outputs, 1)
        self.bn3 = norm(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = downsample
        self.stride = stride

    def forward(self, x: Tensor) -> Any:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.relu(self.bn2(self.conv2(y)))
        y = self.bn3(self.conv3(y))
        y += x if self.downsample is None else self.downsample(x)
        return self.relu(y)


Block = type[BasicBlock] | type[Bottleneck]


class ResNet(nn.Module):
    """A stem, four stages of `layers[i]` blocks each, and a linear classifier.

    `replace_stride_with_dilation` has a flag for each of the last three stages, which then keeps
    its resolution. `zero_init_residual` makes every block start as its shortcut.
    """

    def __init__(
        self,
        block: Block,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: NormLayer | None = None,
    ) -> None:
        super().__init__()
        dilate = replace_stride_with_dilation
        if dilate is None:
            dilate = (False, False, False)
        if len(layers) != 4 or len(dilate) != 3:
            raise ValueError(
                "ResNet: layers needs 4 entries and replace_stride_with_dilation 3, but they are "
                f"{list(layers)} and {list(dilate)}"
            )
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.groups = groups
        self.base_width = width_per_group
        # The channels and the dilation at the end of what has been built so far.
        self.inplanes = 64
        self.dilation = 1

        self.conv1 = _conv(3, self.inplanes, 7, stride=2)
        self.bn1 = self._norm_layer(self.inplanes)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = self._make_layer(block, 64, layers[0])
        self.layer2 = self._make_layer(block, 128, layers[1], 2, dilate[0])
        self.layer3 = self._make_layer(block, 256, layers[2], 2, dilate[1])
        self.layer4 = self._make_layer(block, 512, layers[3], 2, dilate[2])
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(self.inplanes, num_classes)

        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, BasicBlock | Bottleneck):
                last_norm = module.bn3 if isinstance(module, Bottleneck) else module.bn2
                if last_norm.weight is not None:
                    nn.init.zeros_(last_norm.weight)

    def _make_layer(
        self, block: Block, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        norm, outputs = self._norm_layer, planes * block.expansion
        growth, stride = (stride, 1) if dilate else (1, stride)
        shortcut = None
        if stride != 1 or self.inplanes != outputs:
            shortcut = nn.Sequential(_conv(self.inplanes, outputs, 1, stride), norm(outputs))
        width = (self.groups, self.base_width)
        first = block(self.inplanes, planes, stride, shortcut, *width, self.dilation, norm)
        self.inplanes = outputs
        self.dilation *= growth
        rest = [
            block(outputs, planes, 1, None, *width, self.dilation, norm) for _ in range(blocks - 1)
        ]
        return nn.Sequential(first, *rest)

    def forward(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


def _build(
    name: str,
    block: Block,
    layers: Sequence[int],
    weights: object,
    options: dict[str, Any],
    **fixed: int,
) -> ResNet:
    # `pretrained` is the older spelling of `weights`. `progress` concerns only a download.
    options.pop("progress", None)
    if options.pop("pretrained", False) or weights is not None:
        raise NotImplementedError(
            f"{name}: pretrained weights are not downloaded. Pass weights=None, then call "
            "model.load_state_dict(oneflow.load(path)) with a torchvision weights file"
        )
    for option, value in fixed.items():
        if options.setdefault(option, value) != value:
            raise ValueError(f"{name}: {option} is {value} in this model, not {options[option]}")
    return ResNet(block, layers, **options)


def resnet18(*, weights: None = None, **kwargs: Any) -> ResNet:
    """ResNet-18. The keywords are ResNet's."""
    return _build("resnet18", BasicBlock, (2, 2, 2, 2), weights, kwargs)


def resnet34(*, weights: None = None, **kwargs: Any) -> ResNet:
    """ResNet-34. The keywords are ResNet's."""
    return _build("resnet34", BasicBlock, (3, 4, 6, 3), weights, kwargs)


def resnet50(*, weights: None = None, **kwargs: Any) -> ResNet:
    """ResNet-50. The keywords are ResNet's."""
    return _build("resnet50", Bottleneck, (3, 4, 6, 3), weights, kwargs)


def resnet101(*, weights: None = None, **kwargs: Any) -> ResNet:
    """ResNet-101. The keywords are ResNet's."""
    return _build("resnet101", Bottleneck, (3, 4, 23, 3), weights, kwargs)


def resnet152(*, weights: None = None, **kwargs: Any) -> ResNet:
    """ResNet-152. The keywords are ResNet's."""
    return _build("resnet152", Bottleneck, (3, 8, 36, 3), weights, kwargs)


def resnext50_32x4d(*, weights: None = None, **kwargs: Any) -> ResNet:
    """ResNeXt-50 with 32 groups of width 4. The keywords are ResNet's."""
    return _build(
        "resnext50_32x4d", Bottleneck, (3, 4, 6, 3), weights, kwargs, groups=32, width_per_group=4
    )


def resnext101_32x8d(*, weights: None = None, **kwargs: Any) -> ResNet:
    """ResNeXt-101 with 32 groups of width 8. The keywords are ResNet's."""
    return _build(
        "resnext101_32x8d", Bottleneck, (3, 4, 23, 3), weights, kwargs, groups=32, width_per_group=8
    )


def resnext101_64x4d(*, weights: None = None, **kwargs: Any) -> ResNet:
    """ResNeXt-101 with 64 groups of width 4. The keywords are ResNet's."""
    return _build(
        "resnext101_64x4d", Bottleneck, (3, 4, 23, 3), weights, kwargs, groups=64, width_per_group=4
    )


def wide_resnet50_2(*, weights: None = None, **kwargs: Any) -> ResNet:
    """ResNet-50 with bottlenecks twice as wide. The keywords are ResNet's."""
    return _build("wide_resnet50_2", Bottleneck, (3, 4, 6, 3), weights, kwargs, width_per_group=128)


def wide_resnet101_2(*, weights: None = None, **kwargs: Any) -> ResNet:
    """ResNet-101 with bottlenecks twice as wide. The keywords are ResNet's."""
    return _build(
        "wide_resnet101_2", Bottleneck, (3, 4, 23, 3), weights, kwargs, width_per_group=128
    )
