"""One job of real_jobs.py in one mode. It gets ready, waits for its turn, and is then timed."""

from framework import flow  # isort: split

import json
import socket
import sys
import time
from statistics import mean
from typing import Any

from real_jobs_steps import JOBS, Setup, Work
from table_workload import pass_counters

COMPILE_MODES = {
    "compile": "default",
    "compile-graphs": "reduce-overhead",
    "max-autotune": "max-autotune",
}
LARGE_KERNEL_BYTES = 1 << 26


def get_ready(settings: dict[str, Any]) -> Work:
    device, mode = settings["device"], settings["mode"]
    if device == "cuda" and not flow.cuda.is_available():
        sys.exit(f"{flow.__name__} finds no GPU; use --device cpu")
    if mode == "no-cudnn":
        flow.backends.cuda.enable_cudnn_sdp(False)
    work = JOBS[settings["job"]](Setup(device, settings["tiny"], COMPILE_MODES.get(mode)))
    if device == "cuda":
        flow.cuda.synchronize()
        flow.cuda.empty_cache()
    return work


def measure(work: Work, device: str, steps: int) -> dict[str, Any]:
    """The second half of the steps gives the steady time."""
    times: list[float] = []
    results: list[list[float]] = []
    for part in (steps // 2, steps - steps // 2):
        before, start = pass_counters(), len(times)
        for _ in range(part):
            began = time.perf_counter()
            results.append(work.step(len(times)))
            if len(times) == start + part - 1:
                getattr(flow, device).synchronize()
            times.append(time.perf_counter() - began)
    steady = mean(times[start:])
    return {
        "version": flow.__version__,
        "hardware": flow.cuda.get_device_name() if device == "cuda" else "the CPU",
        "seconds": steady / work.units,
        "seconds_lost": sum(times) - steps * steady,
        "step_seconds": times,
        "results": results,
        "counts_per_step": {
            name: (count - before.get(name, 0)) / (part * work.units)
            for name, count in pass_counters().items()
        },
    }


def loop_bandwidths(work: Work, number: int) -> list[tuple[float, float, str]]:
    """Each kind of large generated kernel: its share of a copy's bandwidth, and its seconds."""
    source, target = flow.zeros(2, 1 << 27, device="cuda")
    with flow.profiler.profile(launch_plainly=True) as recording:
        work.step(number)
    with flow.profiler.profile(launch_plainly=True) as copying:
        for _ in range(8):
            target.copy_(source)
    spans = [event for event in recording.events() if event.launches]
    copy = min(event.time_range.elapsed_us() for event in copying.events() if event.launches)
    totals: dict[str, tuple[float, float]] = {}
    for span in spans:
        launch = span.launches[0]
        is_loop = launch.kernel == "fused_loops" and span.kind == "fused"
        if is_loop and launch.bytes >= LARGE_KERNEL_BYTES:
            size, micros = totals.get(span.name, (0, 0))
            totals[span.name] = (size + launch.bytes, micros + span.time_range.elapsed_us())
    bandwidth = 2 * source.nbytes / copy
    return sorted((size / us / bandwidth, us / 1e6, name) for name, (size, us) in totals.items())


def main() -> None:
    settings = json.loads(sys.argv[1])
    with socket.socket(fileno=int(sys.argv[2])).makefile("rw") as harness:
        work = get_ready(settings)
        print("{}", file=harness, flush=True)
        if harness.readline():
            result = measure(work, settings["device"], settings["steps"])
            if settings["kernels"] and settings["mode"] == "ours":
                result["kernels"] = loop_bandwidths(work, settings["steps"])
            print(json.dumps(result), file=harness, flush=True)
            # The harness asks the driver about the memory before it ends this process.
            harness.readline()


if __name__ == "__main__":
    main()
