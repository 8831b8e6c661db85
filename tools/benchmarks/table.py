"""Times training steps under oneflow and PyTorch, and prints the ratios beside the required ones.

Every row and mode has a process of its own, and reads loss.item() at each step. The modes:

  cold     oneflow's plain script, on an empty kernel cache
  ours     the same again, on the cache that `cold` left, or on the usual one without `cold`
  plain    that script under PyTorch
  tuned    with channels_last, cudnn.benchmark, a fused optimizer, and the step as one CUDA graph
  compile  with the first three of those, and torch.compile of the model and its loss

The time to full speed counts from the start of the first step. Processes start up side by side, but
nothing else runs while one is timed. The exit status is 1 if one fails or the losses disagree.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness import make_parser, positive
from table_jobs import Job
from table_report import describe, disagreements, verdict
from table_rows import OUR_MODES, PYTORCH_MODES, ROWS, Row

CORES = len(os.sched_getaffinity(0))
Task = tuple[Row, str]


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    names, modes = [row.name for row in ROWS], [*OUR_MODES, *PYTORCH_MODES]
    add = parser.add_argument
    add("--rows", nargs="+", choices=names, default=names, metavar="ROW", help=" ".join(names))
    add("--modes", nargs="+", choices=modes, default=modes, metavar="MODE", help=" ".join(modes))
    add("--needed", action="store_true", help="leave out the modes that no requirement names")
    add("--warmup", type=positive, help="the least untimed steps; default: 24 on cuda, else 8")
    add("--rounds", type=positive, default=5, help="the median round is reported")
    add("--seconds", type=float, default=1.5, help="about how long the rounds take together")
    add("--jobs", type=positive, default=CORES, help="how many processes start up at once")
    add("--timeout", type=positive, default=300, help="seconds to start up, and to be timed")
    add("--compile-mode", default="default", help="torch.compile's mode")
    add("--counters", action="store_true", help="also print what oneflow's passes did in a step")
    add("--tiny", action="store_true", help="shrink every row, to check this script")
    return parser.parse_args()


def waves(args: argparse.Namespace) -> Iterator[list[Task]]:
    """The tasks that start up together. Compiling takes longest, so it holds up nothing else."""
    rows = [next(row for row in ROWS if row.name == name) for name in dict.fromkeys(args.rows)]
    tasks = [
        (row, mode)
        for row in rows
        for mode in OUR_MODES + PYTORCH_MODES
        if mode in args.modes and (row.needs(mode) or not args.needed)
    ]
    for compiles in (False, True):
        chosen = [task for task in tasks if (task[1] == "compile") == compiles]
        for first in range(0, len(chosen), args.jobs):
            yield chosen[first : first + args.jobs]


def start(args: argparse.Namespace, row: Row, mode: str, folder: Path, peers: int) -> Job:
    device = "cpu" if row.on_cpu else args.device
    settings = {
        **{name: getattr(args, name) for name in ("tiny", "rounds", "seconds", "compile_mode")},
        **{name: getattr(row, name) for name in ("network", "batch", "bfloat16")},
        "device": device,
        "mode": mode,
        "warmup": args.warmup or (24 if device == "cuda" else 8),
        "lock": str(folder / "turn.lock"),
    }
    environment = {"BENCHMARK_FRAMEWORK": "oneflow" if mode in OUR_MODES else "torch"}
    if mode in OUR_MODES and "cold" in args.modes:
        # The second is the driver's own cache, which cuDNN's generated kernels go to.
        environment["ONEFLOW_CACHE_DIR"] = str(folder / row.name / "oneflow")
        environment["CUDA_CACHE_PATH"] = str(folder / row.name / "driver")
    if mode == "compile":
        environment["TORCHINDUCTOR_COMPILE_THREADS"] = str(max(1, min(CORES, 2 * CORES // peers)))
    return Job("table_workload.py", settings, environment, folder / f"{row.name}-{mode}.log")


def measure_all(args: argparse.Namespace) -> Iterator[tuple[Row, str, dict[str, Any]]]:
    with tempfile.TemporaryDirectory() as folder:
        for wave in waves(args):
            with ExitStack() as running:
                jobs = []
                for row, mode in wave:
                    jobs.append(start(args, row, mode, Path(folder), len(wave)))
                    running.callback(jobs[-1].stop)
                deadline = time.monotonic() + args.timeout
                for job in jobs:
                    job.wait_for_report(deadline)
                for (row, mode), job in zip(wave, jobs, strict=True):
                    yield row, mode, job.measure(args.timeout)


def main() -> None:
    args = parse_arguments()
    began = time.monotonic()
    results: dict[Row, dict[str, Any]] = {}
    for row, mode, run in measure_all(args):
        results.setdefault(row, {})[mode] = run
        print(f"[{time.monotonic() - began:3.0f} s] {describe(row, mode, run)}", flush=True)
        if args.counters and any((counts := run.get("counts_per_step", {})).values()):
            print("   ", *(f"{name}={n:.4g}" for name, n in counts.items() if n), flush=True)
        if args.json:
            named = {row.name: runs for row, runs in results.items()}
            args.json.write_text(json.dumps(named, indent=2) + "\n")

    finished = {
        row: {mode: run for mode, run in runs.items() if "error" not in run}
        for row, runs in results.items()
    }
    print(
        "",
        *sorted(
            {
                f"{'oneflow' if mode in OUR_MODES else 'torch'} {run['version']}, {run['hardware']}"
                for runs in finished.values()
                for mode, run in runs.items()
            }
        ),
        sep="\n",
    )
    if args.tiny or args.device == "cpu":
        print("The requirements are for the full sizes and, but for resnet-cpu, an H100 or H200.")
    print("", *(verdict(row, runs) for row, runs in finished.items()), sep="\n", flush=True)
    problems = [text for row, runs in finished.items() for text in disagreements(row, runs)]
    problems += [
        f"{row.name} failed in the mode {mode}"
        for row, runs in results.items()
        for mode in runs
        if mode not in finished[row]
    ]
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
