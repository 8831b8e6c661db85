"""Launches the project's own CUDA kernels on awkward sizes, for compute-sanitizer to watch.

    ONEFLOW_DEBUG_NO_MEMORY_CACHE=1 compute-sanitizer --kernel-name kns=oneflow \\
        --tool memcheck python tools/exercise_kernels.py [PART...]

It needs no PyTorch, which is slow to start under the sanitizer. The tests check the values.

Run racecheck without --kernel-name. With it, the tool crashes in cuBLASLt's bfloat16 kernels, as it
does under PyTorch. It then also reports on the libraries' kernels, whose names lack "oneflow".
Guards in graphs need a second run of the part "guards", without ONEFLOW_DEBUG_NO_MEMORY_CACHE.
"""

import contextlib
import sys
import tempfile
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

    for dtype in (flow.float32, flow.bfloat16):
        stem = F.conv2d(
            sample(3, 3, 121, 119, dtype=dtype), sample(64, 3, 7, 7, dtype=dtype), None, 2, 3
        )
        stem.sum().backward()


def layers() -> None:
    images = sample(3, 24, 13, 11)
    packed = images.contiguous(memory_format=flow.channels_last)
    results = [
        F.conv2d(packed, sample(24, 1, window, window), None, stride, 1, groups=24)
        for window, stride in ((3, 1), (5, 2))
    ]
    results += [F.interpolate(images, (7, 19), mode="bilinear"), images.softmax(3)]
    results += [kind(5, 13).cuda()(sample(4, 3, 5))[0] for kind in (nn.LSTM, nn.GRU)]
    keys = sample(2, 3, 77, 40)
    results += [
        F.scaled_dot_product_attention(sample(2, 3, 69, 40), keys, keys, None, dropout, causal)
        for dropout, causal in ((0.0, True), (0.1, False))
    ]
    lengths = flow.tensor([2, 0, 5]).cuda()
    results.append(flow.segment_reduce(sample(7, 3), "max", lengths=lengths, initial=0))
    flow.stack([result.square().sum() for result in results]).sum().backward()


def guards() -> None:
    table = sample(3, 37)
    total = flow.zeros(37, device="cuda")
    # Enough checks follow a failed one for its slot to be cleared.
    for index in (3, *[0] * 130):
        with contextlib.suppress(IndexError):
            row = table.detach()[flow.tensor([index]).cuda()]
            for _ in range(3):
                total += row.cumsum(1).sum(0)
            total.cpu()


def buckets() -> None:
    with tempfile.TemporaryDirectory() as folder:
        flow.distributed.init_process_group("nccl", f"file://{folder}/job", rank=0, world_size=1)
        layers = nn.Sequential(nn.Conv2d(5, 7, 3), nn.Flatten(), nn.Linear(7 * 16, 1031))
        model = nn.parallel.DistributedDataParallel(layers.cuda())
        train(model, lambda: model(sample(2, 5, 6, 6)).sum(), flow.optim.Adam, half=False)
        flow.distributed.destroy_process_group()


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
    "layers": [layers],
    "guards": [guards],
    "buckets": [buckets],
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"unknown parts {sorted(unknown)}; there are {list(PARTS)}")
    for name in sys.argv[1:] or PARTS:
        for number, part in enumerate(PARTS[name], 1):
            part()
            flow.cuda.synchronize()
            print(f"{name} {number} of {len(PARTS[name])} ran", flush=True)
