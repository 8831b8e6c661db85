"""Times a ResNet-50 training step as an nn.Graph and as a plain eager loop, in alternating rounds.

Both start from the same weights, and their first losses must agree.
"""

import os

os.environ["BENCHMARK_FRAMEWORK"] = "oneflow"

import json
import math
import sys
import time
from collections.abc import Callable
from statistics import median

from harness import make_parser, positive
from resnet50_model import resnet50
from resnet50_workload import CLASSES, initial_weights, make_batches

import oneflow as flow
from oneflow.nn.functional import cross_entropy

Step = Callable[[flow.Tensor, flow.Tensor], flow.Tensor]
COMPARED_LOSSES = 6


class TrainGraph(flow.nn.Graph):
    def __init__(self, model: flow.nn.Module, optimizer: flow.optim.Optimizer) -> None:
        super().__init__()
        self.model = model
        self.add_optimizer(optimizer)

    def build(self, images: flow.Tensor, labels: flow.Tensor) -> flow.Tensor:
        loss = cross_entropy(self.model(images), labels)
        loss.backward()
        return loss


def eager_step(model: flow.nn.Module, optimizer: flow.optim.Optimizer) -> Step:
    def step(images: flow.Tensor, labels: flow.Tensor) -> flow.Tensor:
        optimizer.zero_grad()
        loss = cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


class Loop:
    def __init__(
        self,
        make_step: Callable[[flow.nn.Module, flow.optim.Optimizer], Step],
        weights: dict[str, flow.Tensor],
        batches: list[tuple[flow.Tensor, flow.Tensor]],
    ) -> None:
        model = resnet50(CLASSES)
        model.load_state_dict(weights)
        model.to(batches[0][0].device)
        self._step = make_step(model, flow.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9))
        self._first_weight = next(model.parameters()).detach()
        self._batches = batches
        self.losses: list[float] = []

    def seconds_per_step(self, steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            batch = self._batches[len(self.losses) % len(self._batches)]
            self.losses.append(self._step(*batch).item())
        # The loss can be ready before backward has run. The first layer's update cannot.
        self._first_weight.sum().item()
        return (time.perf_counter() - began) / steps


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--batch-sizes", type=positive, nargs="+", default=[1, 16])
    parser.add_argument("--warmup", type=positive, default=30, help="untimed steps in each round")
    parser.add_argument("--steps", type=positive, default=60, help="timed steps in each round")
    parser.add_argument("--rounds", type=positive, default=5, help="the median is reported")
    args = parser.parse_args()

    weights, results = initial_weights(), {}
    print("batch  eager ms  graph ms  speed-up")
    for size in args.batch_sizes:
        batches = make_batches(size, args.device)
        loops = [Loop(make_step, weights, batches) for make_step in (eager_step, TrainGraph)]
        times: list[list[float]] = [[], []]
        for _ in range(args.rounds):
            for loop, found in zip(loops, times, strict=True):
                loop.seconds_per_step(args.warmup)
                found.append(loop.seconds_per_step(args.steps))
        eager, graph = map(median, times)
        print(
            f"{size:5}  {eager * 1e3:8.3f}  {graph * 1e3:8.3f}  {eager / graph:7.3f}x", flush=True
        )
        results[size] = {"eager_seconds": times[0], "graph_seconds": times[1]}
        # Autotuning may change the rounding between the two loops' first steps.
        pairs = zip(*(loop.losses[:COMPARED_LOSSES] for loop in loops), strict=True)
        if not all(math.isclose(a, b, rel_tol=2e-3) for a, b in pairs):
            sys.exit("The two loops' losses differ")
    if args.json:
        args.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
