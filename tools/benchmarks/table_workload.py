"""One row of table.py in one mode. It gets ready, waits for its turn, and is then timed."""

from framework import flow, peak_memory  # isort: split

import json
import math
import socket
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from statistics import median
from typing import Any

from table_pytorch import Step, compiled_step, taking_turns, tuned_step
from table_steps import NETWORKS, Training

# Steps are judged in blocks of this many, which see each batch once.
BLOCK = 4
# A block is at full speed within this factor of the measured time.
FULL_SPEED = 1.1
MOST_WARMUP_SECONDS = 60


class Loop:
    def __init__(self, training: Training, step: Step, device: str) -> None:
        self.training, self.step, self.device = training, step, device
        self.losses: list[float] = []

    def run(self, count: int) -> float:
        """The seconds that `count` steps take, to the end of the last one's update."""
        batches = self.training.batches
        began = time.perf_counter()
        for _ in range(count):
            self.losses.append(self.step(*batches[len(self.losses) % len(batches)]).item())
        # The loss can be ready before backward has run. An update cannot.
        if self.device == "cuda":
            flow.cuda.synchronize()
        elif (weight := next(iter(self.training.model.parameters()), None)) is not None:
            weight.detach()[(0,) * weight.dim()].item()
        return time.perf_counter() - began

    def warm_up(self, steps: int) -> list[float]:
        """Runs at least `steps` steps, and goes on while they get faster. Times each block."""
        blocks = [self.run(BLOCK) for _ in range(math.ceil(steps / BLOCK))]
        while sum(blocks) < MOST_WARMUP_SECONDS and any(
            earlier > FULL_SPEED * later for earlier, later in pairwise(blocks[-3:])
        ):
            blocks.append(self.run(BLOCK))
        return blocks


def seconds_to_full_speed(blocks: list[float], step_seconds: float) -> float:
    """Until the end of the last slow block."""
    slow = [i for i, seconds in enumerate(blocks) if seconds > FULL_SPEED * BLOCK * step_seconds]
    return sum(blocks[: slow[-1] + 1]) if slow else 0.0


def pass_counters() -> dict[str, int]:
    return flow._C._counters() if "oneflow" in sys.modules else {}


def get_ready(settings: dict[str, Any]) -> Loop:
    device, mode, bfloat16 = settings["device"], settings["mode"], settings["bfloat16"]
    if device == "cuda" and not flow.cuda.is_available():
        sys.exit(f"{flow.__name__} finds no GPU; use --device cpu")
    training = NETWORKS[settings["network"]](settings["batch"], device, settings["tiny"])
    if mode == "tuned":
        step = tuned_step(training, bfloat16, device)
    elif mode == "compile":
        step = compiled_step(training, bfloat16, settings["compile_mode"])
    else:
        step = training.plain_step(bfloat16)
    loop = Loop(training, step, device)
    if mode == "compile":
        with taking_turns(settings["lock"]):
            loop.run(2)
    loop.run(0)
    return loop


def measure(loop: Loop, warmup: int, rounds: int, seconds: float) -> dict[str, Any]:
    blocks = loop.warm_up(warmup)
    steps = BLOCK * max(1, round(seconds / rounds / blocks[-1]))
    on_gpu = loop.device == "cuda"
    if on_gpu:
        flow.cuda.reset_peak_memory_stats()
    before = pass_counters()
    times = [loop.run(steps) / steps for _ in range(rounds)]
    return {
        "version": flow.__version__,
        "hardware": flow.cuda.get_device_name() if on_gpu else f"{flow.get_num_threads()} threads",
        "seconds": median(times),
        "round_seconds": times,
        "warmup_block_seconds": blocks,
        "seconds_to_full_speed": seconds_to_full_speed(blocks, median(times)),
        # A graph's arena counts only among the reserved bytes.
        "peak_bytes": (
            {"allocated": peak_memory("cuda"), "reserved": flow.cuda.max_memory_reserved()}
            if on_gpu
            else {"resident": peak_memory("cpu")}
        ),
        "counts_per_step": {
            name: (count - before.get(name, 0)) / (rounds * steps)
            for name, count in pass_counters().items()
        },
        "losses": loop.losses[:64],
    }


def take_part(get_ready: Callable[[dict[str, Any]], Loop]) -> None:
    """The workload's side of a `Job`."""
    settings = json.loads(sys.argv[1])
    with socket.socket(fileno=int(sys.argv[2])).makefile("rw") as harness:
        began = time.perf_counter()
        loop = get_ready(settings)
        print(json.dumps({"setup_seconds": time.perf_counter() - began}), file=harness, flush=True)
        if harness.readline():
            result = measure(loop, settings["warmup"], settings["rounds"], settings["seconds"])
            print(json.dumps(result), file=harness, flush=True)


if __name__ == "__main__":
    take_part(get_ready)
