"""Trains for many steps on changing shapes, and checks that the process neither grows nor slows.

Usage: soak.py [--device cuda] [--steps 100000]
Under the launcher, the model is wrapped in DDP. The exit status is 1 if a check fails.
"""

import argparse
import gc
import io
import math
import os
import random
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import oneflow as flow
from oneflow import nn
from oneflow.nn import functional as F
from oneflow.utils.data import DataLoader, TensorDataset

MIB = 1 << 20
# The run is measured after each of its parts. The first few are the warm-up.
PARTS = 10
WARM_UP_PARTS = 4
# Allocators and the queues' depth make the figures wander by about this much.
SLACK = {"host MiB": 4.0, "device MiB": 4.0, "tensor MiB": 0.0, "threads": 0.0, "descriptors": 0.0}
SLOWDOWN = 1.1
# The deeper graph no longer fits in the processor's cache.
DEEP_GRAPH_RATIO = 12.5
TIMED_STEPS = 100
VOCABULARY, WIDTH, CLASSES = 100, 16, 10
STEPS_PER_EPOCH = 500

# What is checked, its figure, and the most that this may be.
Check = tuple[str, float, float]


class Network(nn.Module):
    """Classifies an image together with a sequence of tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(4, WIDTH, 3), nn.BatchNorm2d(WIDTH), nn.ReLU())
        self.text = nn.Sequential(
            nn.Embedding(VOCABULARY, WIDTH), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        )
        self.head = nn.Sequential(nn.GELU(), nn.Dropout(0.1), nn.Linear(WIDTH, CLASSES))

    def forward(self, images: flow.Tensor, tokens: flow.Tensor) -> Any:
        return self.head(self.image(images).mean((2, 3)) + self.text(tokens).mean(1))


class Job:
    """What a long job does: steps, epochs with loader workers, checkpoints and the odd error."""

    def __init__(self, device: str, variety: int) -> None:
        self.device, self.variety = device, variety
        self.random = random.Random(0)
        self.network = Network().to(device)
        self.model: nn.Module = self.network
        if flow.env.get_world_size() > 1:
            self.model = nn.parallel.DistributedDataParallel(self.network)
        self.optimizer = flow.optim.AdamW(self.model.parameters())
        self.schedule = flow.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.99999)

    def step(self) -> flow.Tensor:
        batch, side = self.random.randint(2, 5), self.random.randrange(6, 22, 4)
        length = self.random.randint(1, self.variety)
        images = flow.randn(batch, 4, side, side, device=self.device)
        tokens = flow.randint(VOCABULARY, (batch, length)).to(self.device, non_blocking=True)
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(images, tokens), tokens[:, 0] % CLASSES)
        loss.backward()
        self.optimizer.step()
        self.schedule.step()
        return loss

    def end_epoch(self) -> None:
        samples = TensorDataset(flow.zeros(8, 3))
        for (batch,) in DataLoader(samples, 4, num_workers=1, pin_memory=self.device != "cpu"):
            batch.to(self.device, non_blocking=True)
        flow.save([self.network.state_dict(), self.optimizer.state_dict()], io.BytesIO())
        with suppress(IndexError):
            outside = flow.full((20000,), VOCABULARY, device=self.device)
            flow.zeros(VOCABULARY, device=self.device)[outside].sum().item()

    def train(self, steps: int) -> float:
        """Returns the least time that TIMED_STEPS steps took, which a busy machine hardly moves."""
        least, began = math.inf, time.perf_counter()
        for done in range(1, steps + 1):
            loss = self.step()
            if done % TIMED_STEPS == 0:
                loss.item()
                least = min(least, time.perf_counter() - began)
                began = time.perf_counter()
            if done % STEPS_PER_EPOCH == 0 or done == steps:
                self.end_epoch()
        return least


def measure(device: str) -> dict[str, float]:
    flow._C._synchronize(flow.device(device))
    gc.collect()
    stats = flow._C._memory_stats(flow.device(device))
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "host MiB": resident_pages * resource.getpagesize() / MIB,
        "device MiB": stats.reserved / MIB,
        "tensor MiB": stats.allocated / MIB,
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
    }


def time_chain(device: str, ops: int) -> float:
    """The least time that one graph of so many ops takes to be built, walked and freed."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        value = leaf = flow.ones(64, device=device, requires_grad=True)
        for _ in range(ops):
            value = value * 1
        value.sum().backward()
        del value, leaf
        flow._C._synchronize(flow.device(device))
        times.append(time.perf_counter() - began)
    return min(times)


def growth_checks(rows: list[dict[str, float]]) -> Iterator[Check]:
    """A leak raises even the least of the last figures above the most of the first."""
    early, late = rows[WARM_UP_PARTS - 1 : WARM_UP_PARTS + 1], rows[-2:]
    for name, slack in SLACK.items():
        growth = min(row[name] for row in late) - max(row[name] for row in early)
        yield f"growth of {name} after the warm-up", growth, slack


def slowdown_check(paces: list[float]) -> Check:
    """The best of the first half is the measure, so a slow start excuses nothing."""
    ratio = min(paces[-2:]) / min(paces[: PARTS // 2])
    return "time of a step in the last fifth over one in the first half", ratio, SLOWDOWN


def graph_check(device: str, ops: int) -> Check:
    ratio = time_chain(device, ops) / time_chain(device, ops // 10)
    return f"time of a graph of {ops} ops over a tenth of it", ratio, DEEP_GRAPH_RATIO


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--variety", type=int, default=500, help="how many sequence lengths occur")
    parser.add_argument("--no-timing", action="store_true", help="check only the growth")
    options = parser.parse_args()
    if options.steps < PARTS or options.variety < 1:
        parser.error(f"it needs at least {PARTS} steps and one length")
    if not options.no_timing and options.steps < PARTS * TIMED_STEPS:
        parser.error(f"timing needs at least {PARTS * TIMED_STEPS} steps")
    return options


def main() -> int:
    options = parse_options()
    if options.device == "cuda":
        flow.cuda.set_device(flow.env.get_local_rank())
    job = Job(options.device, options.variety)
    steps = options.steps // PARTS
    rows, paces = [], []
    print(*(f"{name:>12}" for name in ("steps", "seconds", *SLACK)))
    for part in range(1, PARTS + 1):
        began = time.perf_counter()
        paces.append(job.train(steps))
        seconds = time.perf_counter() - began
        rows.append(measure(options.device))
        figures = (part * steps, seconds, *rows[-1].values())
        print(*(f"{round(figure, 2):>12}" for figure in figures), flush=True)

    checks = list(growth_checks(rows))
    if not options.no_timing:
        checks += [slowdown_check(paces), graph_check(options.device, options.steps)]
    for name, figure, limit in checks:
        print(f"{'ok' if figure <= limit else 'FAILED':<7}{name}: {figure:.2f}, at most {limit:g}")
    return int(any(figure > limit for _, figure, limit in checks))


if __name__ == "__main__":
    sys.exit(main())
