"""The training loop that resnet50.py measures."""

from framework import flow, joined_job, peak_memory, reset_peak_memory, serve  # isort: split

import gc
import math
import os
import time
from typing import Any

import numpy as np
from resnet50_model import resnet50

CLASSES = 1000
# Consecutive steps see different tensors, as in real training. They are all on the device already,
# so that the step is measured and not the bus.
DISTINCT_BATCHES = 4


def initial_weights() -> dict[str, flow.Tensor]:
    """Weights drawn with NumPy, so that both frameworks start from the same numbers.

    With every batch-norm scale at 1, a 50-layer network multiplies a rounding difference until the
    gradients of two correct runs have little in common. A small scale at the end of each residual
    branch keeps the runs comparable, and changes no kernel's work.
    """
    rng = np.random.default_rng(0)
    weights = {}
    for name, tensor in resnet50(CLASSES).state_dict().items():
        shape = tuple(tensor.shape)
        if len(shape) > 1:
            gain = 2 if len(shape) == 4 else 0.25
            deviation = math.sqrt(gain / math.prod(shape[1:]))
            tensor = flow.from_numpy(rng.standard_normal(shape, np.float32) * deviation)
        elif name.endswith("widen.1.weight"):
            tensor = flow.full(shape, 0.1)
        elif name.endswith("bias"):
            tensor = flow.zeros(shape)
        weights[name] = tensor
    return weights


def make_batches(size: int, device: str, side: int = 224) -> list[tuple[flow.Tensor, flow.Tensor]]:
    rng = np.random.default_rng(size + 1000 * int(os.environ.get("RANK", 0)))
    return [
        (
            flow.from_numpy(rng.standard_normal((size, 3, side, side), np.float32)).to(device),
            flow.from_numpy(rng.integers(0, CLASSES, size)).to(device),
        )
        for _ in range(DISTINCT_BATCHES)
    ]


def train(
    weights: dict[str, flow.Tensor],
    size: int,
    device: str,
    wrapped: bool,
    warmup: int,
    rounds: int,
    steps: int,
) -> dict[str, Any]:
    model = resnet50(CLASSES)
    model.load_state_dict(weights)
    model.to(device)
    if wrapped:
        model = flow.nn.parallel.DistributedDataParallel(model)
    criterion = flow.nn.CrossEntropyLoss()
    optimizer = flow.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    batches = make_batches(size, device)
    first_weight = next(iter(model.parameters()))
    losses: list[float] = []

    def run(count: int) -> float:
        began = time.perf_counter()
        for _ in range(count):
            images, labels = batches[len(losses) % DISTINCT_BATCHES]
            optimizer.zero_grad()
            loss = criterion(model(images), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        # The loss can be ready before backward has run. The first layer's update cannot.
        if device == "cuda":
            flow.cuda.synchronize()
        else:
            first_weight.detach().sum().item()
        return time.perf_counter() - began

    return {
        "batch_size": size,
        "warmup_seconds": run(warmup),
        "step_seconds": [run(steps) / steps for _ in range(rounds)],
        "peak_bytes": peak_memory(device),
        "losses": losses,
    }


def measure(device: str, batch_sizes: list[int], ddp: bool, **counts: int) -> list[dict[str, Any]]:
    weights = initial_weights()

    def run(size: int, wrapped: bool) -> dict[str, Any]:
        gc.collect()
        reset_peak_memory(device)
        return train(weights, size, device, wrapped, **counts)

    if not ddp:
        return [run(size, False) for size in batch_sizes]
    results = []
    with joined_job(device) as job:
        for size in batch_sizes:
            results.append({"job": job, **run(size, True)})
            if flow.distributed.get_world_size() == 1:
                results[-1]["without_ddp"] = run(size, False)
    return results


if __name__ == "__main__":
    serve(measure)
