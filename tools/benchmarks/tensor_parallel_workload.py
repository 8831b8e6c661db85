"""The MLP that tensor_parallel.py measures, spread in each framework's own way."""

from framework import flow, joined_job, serve  # isort: split

import importlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

WARMUP_STEPS = 4

# From the whole value and the dimension to split, if any; and from any tensor to a replicated one.
Spread = Callable[[flow.Tensor, int | None], flow.Tensor]
Replicate = Callable[[flow.Tensor], flow.Tensor]


def global_tensors(device: str) -> tuple[Spread, Replicate]:
    placement = flow.placement.all(device)

    def spread(value: flow.Tensor, dim: int | None) -> flow.Tensor:
        sbp = flow.sbp.broadcast if dim is None else flow.sbp.split(dim)
        return flow.tensor(value, placement=placement, sbp=sbp)

    return spread, lambda tensor: tensor.to_global(sbp=flow.sbp.broadcast)


def dtensors(device: str) -> tuple[Spread, Replicate]:
    dtensor = importlib.import_module("torch.distributed.tensor")
    mesh = dtensor.init_device_mesh(device, (flow.distributed.get_world_size(),))

    def spread(value: flow.Tensor, dim: int | None) -> Any:
        way = dtensor.Replicate() if dim is None else dtensor.Shard(dim)
        return dtensor.distribute_tensor(value.to(device), mesh, [way])

    def replicate(tensor: Any) -> Any:
        return tensor.redistribute(mesh, [dtensor.Replicate()])

    return spread, replicate


def make_step(shape: list[int], spread: Spread, replicate: Replicate) -> Callable[[], float]:
    batch, width, hidden = shape
    rng = np.random.default_rng(0)

    def draw(dim: int | None, *sizes: int, scale: float = 1) -> flow.Tensor:
        values = (rng.random(sizes, np.float32) - np.float32(0.5)) * np.float32(scale)
        return spread(flow.from_numpy(values), dim).requires_grad_()

    x, target = draw(None, batch, width), draw(None, batch, width).detach()
    up = [draw(0, hidden, width, scale=4 / width**0.5), draw(0, hidden)]
    down = [draw(1, width, hidden, scale=4 / hidden**0.5), draw(None, width)]
    optimizer = flow.optim.SGD([*up, *down], lr=0.01)
    functional = flow.nn.functional

    def step() -> float:
        optimizer.zero_grad()
        x.grad = None
        output = replicate(functional.linear(functional.gelu(functional.linear(x, *up)), *down))
        loss = (output - target).square().mean()
        loss.backward()
        # The layer before would need this, and DTensor leaves it a partial sum.
        assert x.grad is not None
        replicate(x.grad).sum()
        optimizer.step()
        return float(loss.item())

    return step


def measure(device: str, shapes: dict[str, list[int]], seconds: float) -> dict[str, Any]:
    results: dict[str, Any] = {}
    with joined_job(device) as results["place"]:
        ways = (global_tensors if flow.__name__ == "oneflow" else dtensors)(device)
        for name, shape in shapes.items():
            step = make_step(shape, *ways)
            first_losses = [step() for _ in range(WARMUP_STEPS)]
            # The ranks must take the same number of steps.
            count = flow.tensor([max(3, int(seconds / 5 / time_of(step, 2)))], device=device)
            flow.distributed.broadcast(count, 0)
            rounds = [time_of(step, int(count.item())) for _ in range(5)]
            results[name] = {"first_losses": first_losses, "step_seconds": rounds}
    return results


def time_of(step: Callable[[], float], count: int) -> float:
    """The mean over consecutive steps, so work that is still queued is paid by the next."""
    began = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - began) / count


if __name__ == "__main__":
    serve(measure)
