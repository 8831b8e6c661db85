"""Times each op beside PyTorch's, forward and with its gradient, and prints the worst first.

A speed of 2 is twice PyTorch's. On a GPU it also gives the peak memory over PyTorch's, for which
the CPU has tools/compare_memory.py.
"""

import argparse
import functools
import itertools
import json
import math
import multiprocessing
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator
from statistics import geometric_mean
from typing import Any

import numpy as np
from harness import make_parser, positive
from single_ops_calls import CALLS, Data

# Enough for oneflow to fuse and tune.
WARM_UP_STEPS = 8


def finish(library: Any, results: list[Any]) -> None:
    if results[-1].is_cuda:
        library.cuda.synchronize()
    else:
        results[-1][(slice(1),) * results[-1].ndim].tolist()


def step_of(library: Any, call: Any, inputs: list[Any], backward: bool) -> Callable[[], list[Any]]:
    leaves = [x for x in inputs if getattr(x, "requires_grad", False)]

    def forward() -> list[Any]:
        with library.no_grad():
            return list(call(library, inputs))

    def both() -> list[Any]:
        live = [x for x in call(library, inputs) if x.requires_grad]
        # A result serves as its own gradient, which is then dense and costs nothing.
        seeds = [x.detach() for x in live]
        found = library.autograd.grad(live, leaves, seeds, allow_unused=True)
        return [x for x in found if x is not None]

    return both if backward else forward


def seconds(library: Any, step: Callable[[], list[Any]], options: argparse.Namespace) -> float:
    """Of one step, in the quickest of a few bursts."""
    clock, budget = time.process_time if options.cpu_time else time.perf_counter, options.seconds
    # Without events between them, oneflow would fuse the steps, and drop those that nothing reads.
    mark = library.cuda.Event(enable_timing=True).record if options.device == "cuda" else None
    best, count, end = math.inf, 1, clock() + budget
    for burst in itertools.count():
        if burst >= 3 and clock() >= end:
            break
        start = clock()
        for _ in range(count):
            results = step()
            if mark:
                mark()
        finish(library, results)
        best = min(best, (clock() - start) / count)
        count = max(min(int(budget / 4 / best), 20), 1)
    return best


def peak_bytes(library: Any, step: Callable[[], list[Any]]) -> int:
    before = library.cuda.memory_allocated()
    library.cuda.reset_peak_memory_stats()
    finish(library, step())
    return int(library.cuda.max_memory_allocated() - before)


@functools.lru_cache(maxsize=16)
def made(torch: Any, data: Any, rows: int, place: int, dtype: str, device: str) -> Any:
    """Drawing an input takes longer than timing most ops, and neighbouring calls share theirs."""
    return data.made(torch, np.random.default_rng(place), rows, dtype, device, True)


def rows_of(call: Any, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    import torch

    import oneflow

    dtype = options.dtype if call.narrow else "float32"
    rows = call.rows(options.elements)
    inputs = [
        made(torch, arg, rows, place, dtype, options.device) if isinstance(arg, Data) else arg
        for place, arg in enumerate(call.args)
    ]
    twins = [
        oneflow.from_dlpack(x.detach()).clone().requires_grad_(x.requires_grad)
        if isinstance(x, torch.Tensor)
        else x
        for x in inputs
    ]
    for backward in (False, True):
        steps = {
            library: step_of(library, call, own, backward)
            for library, own in ((torch, inputs), (oneflow, twins))
        }
        try:
            finish(torch, steps[torch]())
        except (RuntimeError, ValueError, IndexError):
            # It has no gradient, or not this dtype.
            return
        for _ in range(WARM_UP_STEPS if options.device == "cuda" else 1):
            finish(oneflow, steps[oneflow]())
        if options.seconds == 0:
            continue
        times = [seconds(*entry, options) for entry in steps.items()]
        peaks = [peak_bytes(*entry) for entry in steps.items() if options.device == "cuda"]
        name = call.name + (", and backward" if backward else "")
        yield {"name": name, "seconds": times, "speed": times[0] / times[1], "peaks": peaks}


def measure(options: argparse.Namespace, number: int) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    call = CALLS[number]
    try:
        return list(rows_of(call, options))
    except Exception as error:
        return [{"name": call.name, "error": f"{type(error).__name__}: {error}"}]


def report(rows: list[dict[str, Any]]) -> None:
    timed = sorted((row for row in rows if "speed" in row), key=lambda row: row["speed"])
    print(f"{'':50}{'torch ms':>10}{'oneflow ms':>12}{'speed':>8}{'memory':>8}")
    for row in timed:
        theirs, ours = (1000 * value for value in row["seconds"])
        memory = f"{row['peaks'][1] / max(row['peaks'][0], 1 << 20):8.1f}" if row["peaks"] else ""
        print(f"{row['name']:50}{theirs:10.3f}{ours:12.3f}{row['speed']:8.2f}{memory}")
    speeds = [row["speed"] for row in timed]
    counts = ", ".join(f"{sum(s < bound for s in speeds)} under {bound}" for bound in (0.5, 0.8))
    print(f"{len(speeds)} rows: a geometric mean of {geometric_mean(speeds or [1]):.2f}, {counts}")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--elements", type=positive, help="2^24 on a GPU, and else 2^20")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--only", default="", help="a regular expression for the calls' names")
    parser.add_argument("--seconds", type=float, default=0.015, help="to time each row for")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread of a busy machine")
    parser.add_argument("--jobs", type=positive, default=1, help="processes that compile first")
    options = parser.parse_args()
    os.environ.setdefault("ONEFLOW_WAIT_FOR_FUSION", "1")
    options.elements = options.elements or 1 << (24 if options.device == "cuda" else 20)
    if options.cpu_time:
        # The process's clock lags behind a thread that is running on another core.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    numbers = [n for n, call in enumerate(CALLS) if re.search(options.only, call.name)]
    if options.jobs > 1:
        # They fill the disk's cache of kernels. Processes that share a GPU cannot be timed.
        untimed = argparse.Namespace(**vars(options) | {"seconds": 0})
        with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
            pool.map(functools.partial(measure, untimed), numbers, 8)
    rows: list[dict[str, Any]] = []
    try:
        for number in numbers:
            rows += measure(options, number)
    finally:
        # Also what there is so far, after Ctrl-C.
        report(rows)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=2) + "\n")
    if failures := [f"{row['name']}: {row['error']}" for row in rows if "error" in row]:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
