"""Launches the project's own CUDA kernels on awkward sizes, for compute-sanitizer to watch.

    ONEFLOW_DEBUG_NO_MEMORY_CACHE=1 compute-sanitizer --kernel-name kns=oneflow \\
        --tool memcheck python tools/exercise_kernels.py [PART...]

It needs no PyTorch, which is slow to start under the sanitizer. The tests check the values.
memcheck and synccheck run it whole. racecheck stops with an internal error of its own in the three
parts that multiply bfloat16 matrices; the cause is not known.
"""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import oneflow as flow
from oneflow import nn
from oneflow.nn import functional as F

# A sequence of ops is fused from the third time that it comes up.
REPEATS = 4


def sample(*shape: int, dtype: flow.dtype = flow.float32) -> flow.Tensor:
    return flow.randn(*shape, device="cuda", dtype=dtype).requires_grad_()


def train(model: nn.Module, loss_of: Callable[[], flow.Tensor], make: Any, half: bool) -> None:
    optimizer = make(model.parameters())
    scaler = flow.amp.GradScaler(enabled=half)
    for _ in range(REPEATS):
        optimizer.zero_grad()
        with flow.autocast("cuda", flow.bfloat16, enabled=half):
            loss = loss_of()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()


def convolutional(channels: int, batch: int, side: int, half: bool) -> None:
    stem = nn.Sequential(nn.Conv2d(3, channels, 1), nn.BatchNorm2d(channels), nn.ReLU(True))
    branch = nn.Sequential(nn.Conv2d(channels, channels, 1), nn.BatchNorm2d(channels))
    head = nn.Sequential(
        nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 7)
    )
    model = nn.ModuleList([stem, branch, head]).cuda()
    images, labels = sample(batch, 3, side, side), flow.randint(7, (batch,), device="cuda")

    def loss_of() -> flow.Tensor:
        x = stem(images)
        x = F.relu(branch(x) + x)
        return F.cross_entropy(head(x + F.avg_pool2d(x, 3, 1, 1)), labels)

    train(model, loss_of, lambda weights: flow.optim.SGD(weights, 0.1, momentum=0.9), half)


def transformer(width: int, vocabulary: int, half: bool) -> None:
    embed, layer, rms = nn.Embedding(vocabulary, width), nn.LayerNorm(width), nn.RMSNorm(width)
    mix, project = nn.Linear(width, width), nn.Linear(width, vocabulary)
    model = nn.ModuleList([embed, layer, rms, mix, project]).cuda()
    tokens = flow.randint(vocabulary, (3, 11), device="cuda")

    def loss_of() -> flow.Tensor:
        x = embed(tokens)
        x = x + mix(F.gelu(layer(x)))
        x = x + mix(F.dropout(layer(x), 0.1))
        logits: flow.Tensor = project(rms(x)).flatten(0, 1)
        loss = F.cross_entropy(logits, tokens.flatten(), label_smoothing=0.1)
        return loss + logits.softmax(1).square().mean()

    train(model, loss_of, flow.optim.AdamW, half)


def tensor_ops(rows: int, columns: int, dtype: flow.dtype) -> None:
    for _ in range(REPEATS):
        a, b = sample(rows, columns, dtype=dtype), sample(columns, rows, dtype=dtype)
        index = flow.randint(rows, (5,), device="cuda")
        results = [
            ((a * 2 + a[0]).tanh() - a)[:, 1:],
            a + b.t(),
            *(a.sum(axis) for axis in (0, 1)),
            a.max(1).values,
            a.cumsum(1),
            a.sort(1).values,
            a.log_softmax(0),
            a[index],
            flow.cat([a, a], 1) * flow.arange(2 * columns, device="cuda"),
        ]
        flow.stack([result.float().sum() for result in results]).sum().backward()


def rare_paths() -> None:
    table = sample(3, 37)
    F.embedding(flow.randint(3, (1001,), device="cuda"), table).sum().backward()
    nn.utils.clip_grad_value_(table, 0.5)
    sample(1031, 1027, dtype=flow.bfloat16) @ sample(1027, 2051, dtype=flow.bfloat16)

    flow.use_deterministic_algorithms(True)
    table[flow.randint(3, (50,), device="cuda")].sum().backward()
    flow.use_deterministic_algorithms(False)

    # A gradient in the logical layout meets a channels-last weight.
    conv = nn.Conv2d(5, 7, 3).cuda()
    conv(sample(2, 5, 6, 6))
    conv.weight.grad = flow.ones(7 * 5 * 9 + 1, device="cuda")[1:].view(7, 5, 3, 3)
    flow.optim.SGD(conv.parameters(), 0.1).step()

    # Enough checks follow a failed one for its slot to be cleared.
    for index in (3, *[0] * 65):
        with contextlib.suppress(IndexError):
            table[flow.tensor([index]).cuda()].cpu()


PARTS: dict[str, list[Callable[[], None]]] = {
    "convolutional": [
        lambda: convolutional(13, 3, 7, half=False),
        lambda: convolutional(40, 5, 45, half=False),
        lambda: convolutional(40, 5, 45, half=True),
    ],
    "transformer": [
        lambda: transformer(37, 101, half=False),
        lambda: transformer(136, 4099, half=True),
    ],
    "tensor": [
        lambda: tensor_ops(7, 33, flow.float32),
        lambda: tensor_ops(67, 1032, flow.bfloat16),
        rare_paths,
    ],
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"unknown parts {sorted(unknown)}; there are {list(PARTS)}")
    for name in sys.argv[1:] or PARTS:
        for number, part in enumerate(PARTS[name], 1):
            part()
            flow.cuda.synchronize()
            print(f"{name} {number} of {len(PARTS[name])} ran", flush=True)
