"""ResNet-50 with the stride on the 3x3 convolution, written once for both frameworks."""

from framework import flow


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> flow.nn.Sequential:
    return flow.nn.Sequential(
        flow.nn.Conv2d(inputs, outputs, size, stride=stride, padding=size // 2, bias=False),
        flow.nn.BatchNorm2d(outputs),
    )


class Bottleneck(flow.nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * width
        self.narrow = conv_norm(inputs, width, 1)
        self.spatial = conv_norm(width, width, 3, stride)
        self.widen = conv_norm(width, outputs, 1)
        self.project = conv_norm(inputs, outputs, 1, stride) if inputs != outputs else None
        self.relu = flow.nn.ReLU(inplace=True)

    def forward(self, x: flow.Tensor) -> flow.Tensor:
        y = self.widen(self.relu(self.spatial(self.relu(self.narrow(x)))))
        y += x if self.project is None else self.project(x)
        output: flow.Tensor = self.relu(y)
        return output


def resnet50(classes: int) -> flow.nn.Module:
    blocks = []
    channels = 64
    for width, count, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for index in range(count):
            blocks.append(Bottleneck(channels, width, stride if index == 0 else 1))
            channels = 4 * width
    return flow.nn.Sequential(
        conv_norm(3, 64, 7, stride=2),
        flow.nn.ReLU(inplace=True),
        flow.nn.MaxPool2d(3, stride=2, padding=1),
        *blocks,
        flow.nn.AdaptiveAvgPool2d(1),
        flow.nn.Flatten(),
        flow.nn.Linear(channels, classes),
    )
