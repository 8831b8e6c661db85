"""Trains a small Swin Transformer with data, tensor and pipeline parallelism at once.

    python -m oneflow.distributed.launch --nproc_per_node 8 examples/swin_3d.py

Without the launcher it trains the same model eagerly in one process, and prints the same losses.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

from swin import CLASSES, IMAGE, swin

import oneflow as flow
from oneflow import Tensor, nn
from oneflow.nn import functional as F
from oneflow.nn.graph import GraphModule
from oneflow.sbp import broadcast, split

BATCH, MICRO_BATCHES = 16, 4
# Each stage is a mesh. Its first axis splits the batch, and its second the layers.
STAGE_RANKS = [[0, 1], [2, 3]], [[4, 5], [6, 7]]
BY_SAMPLE = split(0), broadcast


def tensor_parallel_sbp(name: str) -> flow.sbp.sbp:
    """Heads and hidden units are split. The layer that sums over them leaves a partial sum.

    Its bias stays broadcast, and is boxed to a partial sum too, so that it is added only once.
    """
    *_, layer, kind = name.split(".")
    if layer in ("query", "key", "value", "widen"):
        return split(0)
    if kind == "position_bias" or (layer in ("out", "narrow") and kind == "weight"):
        return split(1)
    return broadcast


def sum_over_ranks(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """Adds up a partial sum, and in the backward pass a partial gradient.

    Left to choose, the ops would gather so small a model's weights, and split the batch further.
    """
    return output.to_global(sbp=BY_SAMPLE, grad_sbp=BY_SAMPLE)


def spread(stage: nn.Module, placement: flow.placement) -> None:
    stage.to_global(placement, (broadcast, broadcast))
    for name, param in stage.named_parameters():
        param.data = param.data.to_global(sbp=(broadcast, tensor_parallel_sbp(name)))
    for name, layer in stage.named_modules():
        if name.endswith((".out", ".narrow", ".norm1", ".norm2")):
            layer.register_forward_hook(sum_over_ranks)


def make_optimizer(
    model: nn.Module,
) -> tuple[flow.optim.Optimizer, flow.optim.lr_scheduler.LRScheduler]:
    optimizer = flow.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.05)
    return optimizer, flow.optim.lr_scheduler.LinearLR(optimizer, 0.2, total_iters=4)


class TrainGraph(nn.Graph):
    def __init__(self, model: nn.Sequential, placements: list[flow.placement]) -> None:
        super().__init__()
        for index, (stage, placement) in enumerate(zip(model, placements, strict=True)):
            spread(stage, placement)
            stage.to(GraphModule).set_stage(index, placement)
        self.model = model
        self.config.set_gradient_accumulation_steps(MICRO_BATCHES)
        optimizer, schedule = make_optimizer(model)
        self.add_optimizer(optimizer, lr_sch=schedule)

    def build(self, images: Tensor, labels: Tensor) -> Tensor:
        loss = F.cross_entropy(self.model(images), labels)
        loss.backward()
        return loss


def batches(count: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Noise around a colour for each class. Every rank draws the same."""
    generator = flow.Generator().manual_seed(1)
    colours = flow.randn(CLASSES, 3, 1, 1, generator=generator)
    for _ in range(count):
        labels = flow.randint(CLASSES, (BATCH,), generator=generator)
        yield (
            colours[labels] + 0.3 * flow.randn(BATCH, 3, IMAGE, IMAGE, generator=generator),
            labels,
        )


def eager_step(model: nn.Module) -> Callable[[Tensor, Tensor], Tensor]:
    optimizer, schedule = make_optimizer(model)

    def step(images: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss

    return step


def train_alone(model: nn.Sequential, steps: int, device: str) -> Iterator[float]:
    step = eager_step(model.to(device))
    for images, labels in batches(steps):
        yield step(images.to(device), labels.to(device)).item()


def train_in_parallel(
    model: nn.Sequential, steps: int, device: str, folder: Path | None
) -> Iterator[float]:
    first, last = (flow.placement(device, ranks) for ranks in STAGE_RANKS)
    graph = TrainGraph(model, [first, last])
    for images, labels in batches(steps):
        losses = graph(
            flow.tensor(images, placement=first, sbp=BY_SAMPLE),
            flow.tensor(labels, placement=last, sbp=BY_SAMPLE),
        )
        yield losses.mean().item()

    (plan,) = graph.plans
    held = sum(param.to_local().nbytes for param in model.parameters())
    in_flight = plan.micro_batches_in_flight
    print(f"rank {plan.rank}: {held} bytes of parameters, {in_flight} micro-batches in flight")
    if folder:
        plan.save(folder / f"rank{plan.rank}.plan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--plans", type=Path, help="a folder in which each rank saves its plan")
    args = parser.parse_args()
    ranks = flow.env.get_world_size()
    if ranks not in (1, 8) or args.steps < 1 or (args.plans and ranks == 1):
        parser.error("it takes a step or more, on 8 ranks or else alone and without --plans")

    flow.manual_seed(0)
    model = swin()
    if ranks == 1:
        losses = train_alone(model, args.steps, args.device)
    else:
        losses = train_in_parallel(model, args.steps, args.device, args.plans)
    for step, loss in enumerate(losses):
        if flow.env.get_rank() == 0:
            print(f"step {step}: loss {loss:.6f}", flush=True)


if __name__ == "__main__":
    main()
