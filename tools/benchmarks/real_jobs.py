"""Times whole jobs, unchanged under oneflow.mock_torch and under PyTorch.

  greedy        generate() of a Llama of 1.2B in bfloat16: batch 1, 64 tokens after some 60
  sampled       the same with a temperature, top-k and top-p
  batched       greedy at batch 16, with left padding
  bert          BERT-base, batch 32, padded to a length from 16 to 200 that changes at each step
  bert-fixed    the same at the mean length
  experts       Qwen3-MoE in bfloat16: 6 layers of width 1,024, 4 of 32 experts, 8 x 1,024 tokens
  segmentation  DeepLabV3, batch 4, a new image size from 320 to 560 at each step
  llama         training the Llama on 4 x 2,048 tokens
  diffusion     a U-Net with group norm, SiLU and cat, on 64 images of 64 x 64
  graph         a float32 graph network: three layers of width 256 over 2.3M edges
  inference     ResNet-50 in float16, batch 128
  gpt2          GPT-2 124M with a vocabulary of 50,304, 16 x 1,024 tokens
  convnext      ConvNeXt-T, batch 128
  t5            T5-small with dropout, 32 texts of 512 tokens and labels of 128
  whisper       Whisper-tiny, 16 x 30 s of sound and 128 tokens
  gemma         Gemma 2 with its own capped attention: 6 layers of width 1,024, 8 x 1,024 tokens
  clip          CLIP ViT-B/32, batch 128

Training uses bfloat16 autocast, AdamW, a changing learning rate, clipping and loss.item(), and
copies each batch to the device. The modes:

  cold            oneflow on an empty kernel cache
  ours            oneflow on the cache that `cold` left, or on the usual one without `cold`
  plain           the same script under PyTorch
  no-cudnn        with cuDNN's attention off
  compile         with torch.compile; for generate(), with a static cache
  compile-graphs  the same with CUDA graphs
  max-autotune    the same in that mode, which takes minutes to compile

A time is the mean of the second half of the steps, for generate() per token. "Lost" is what the
whole run took beyond that pace. Memory is what the driver gets back when the process ends,
which --kernels adds to.
The exit status is 1 if a process fails, or the first loss or token disagrees.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import make_parser, positive
from table_jobs import Job
from table_report import Runs, check

OUR_MODES = ("cold", "ours")
MODES = (*OUR_MODES, "plain", "no-cudnn", "compile", "compile-graphs", "max-autotune")
MOST_SECONDS_LOST = 2
LOSS_TOLERANCE = 2e-2


@dataclass(frozen=True)
class Row:
    steps: int
    # The least speed-up over each of PyTorch's modes.
    speed: dict[str, float]
    # The most memory, over plain PyTorch's.
    memory: float | None = 1


ROWS = {
    "greedy": Row(6, {"plain": 3}),
    "sampled": Row(6, {"plain": 3}),
    "batched": Row(6, {"plain": 3}),
    "bert": Row(80, {"plain": 4, "no-cudnn": 1.5}),
    "bert-fixed": Row(80, {}, None),
    "experts": Row(30, {"plain": 1.4}),
    "segmentation": Row(40, {"plain": 2}),
    "llama": Row(24, {"compile": 1.15, "compile-graphs": 1.15}, 0.85),
    "diffusion": Row(60, {"compile": 1.15, "compile-graphs": 1.15}, None),
    "graph": Row(30, {"compile": 1, "compile-graphs": 1}),
    "inference": Row(80, {"compile": 1.3, "compile-graphs": 1.3}, None),
    "gpt2": Row(60, {"compile": 1.2, "compile-graphs": 1.2}, None),
    **dict.fromkeys(("convnext", "t5", "whisper", "gemma", "clip"), Row(40, {"compile": 1}, None)),
}


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("--jobs", nargs="+", choices=ROWS, default=list(ROWS), metavar="JOB")
    add("--modes", nargs="+", choices=MODES, default=MODES[:-1], metavar="MODE")
    add("--needed", action="store_true", help="leave out the modes that no requirement names")
    add("--steps", type=positive, help="default: from 6 calls of generate() to 80 steps")
    add("--processes", type=positive, default=12, help="how many start up at once")
    add("--timeout", type=positive, default=600, help="seconds to start up, and to be timed")
    add("--counters", action="store_true", help="also print what oneflow's passes did in a step")
    add("--kernels", action="store_true", help="print the large fused kernels' bandwidth")
    add("--tiny", action="store_true", help="shrink every job, to check this script")
    return parser.parse_args()


def used_mib(device: str) -> int:
    if device == "cpu":
        return 0
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query, text=True).split()))


def start(args: argparse.Namespace, name: str, mode: str, folder: Path) -> Job:
    settings = {"job": name, "mode": mode, "device": args.device, "tiny": args.tiny}
    settings["kernels"] = args.kernels
    settings["steps"] = max(args.steps or ROWS[name].steps, 2)
    environment = {"BENCHMARK_FRAMEWORK": "torch"}
    if "cold" in args.modes:
        environment["ONEFLOW_CACHE_DIR"] = str(folder / name)
    log = folder / f"{name}-{mode}.log"
    return Job("real_jobs_workload.py", settings, environment, log, mock_torch=mode in OUR_MODES)


def measure_all(args: argparse.Namespace, folder: Path) -> Iterator[tuple[str, str, Any]]:
    tasks = [
        (name, mode)
        for name in dict.fromkeys(args.jobs)
        for mode in MODES
        if mode in args.modes
        and (not args.needed or mode in (*OUR_MODES, "plain", *ROWS[name].speed))
    ]
    for first in range(0, len(tasks), args.processes):
        with ExitStack() as running:
            jobs = {}
            for task in tasks[first : first + args.processes]:
                jobs[task] = start(args, *task, folder)
                running.callback(jobs[task].stop)
            deadline = time.monotonic() + args.timeout
            for job in jobs.values():
                job.wait_for_report(deadline)
            for (name, mode), job in jobs.items():
                job.run(args.timeout)
                used = used_mib(args.device)
                job.stop()
                yield name, mode, job.result | {"mib": used - used_mib(args.device)}


def describe(name: str, mode: str, run: dict[str, Any]) -> str:
    if "error" in run:
        return f"{name} {mode} FAILED: {run['error']}"
    return (
        f"{name:13}{mode:15}{run['seconds'] * 1e3:8.2f} ms  {run['seconds_lost']:6.2f} s lost  "
        f"slowest step {max(run['step_seconds']):5.2f} s  {run['mib']:6} MiB"
    )


def verdicts(name: str, runs: Runs) -> Iterator[str]:
    ours = runs.get("ours") or runs.get("cold")
    if ours is None:
        return
    for mode, run in runs.items():
        if mode not in OUR_MODES:
            ratio, least = run["seconds"] / ours["seconds"], ROWS[name].speed.get(mode)
            label = f"{name} over {mode}"
            yield check(label, ratio, "x", least, True) if least else f"{label} {ratio:.2f}x"
    if "plain" in runs and "cold" in runs:
        more = runs["cold"]["seconds_lost"] - runs["plain"]["seconds_lost"]
        yield check(f"{name} loses more than plain", more, " s", MOST_SECONDS_LOST, False)
    if (most := ROWS[name].memory) and runs.get("plain", {}).get("mib"):
        yield check(f"{name} memory", ours["mib"] / runs["plain"]["mib"], "x", most, False)


def disagreements(name: str, runs: Runs) -> Iterator[str]:
    """Later numbers part for good once dropout differs, or rounding has picked another token."""
    for mode in OUR_MODES:
        if mode in runs and "plain" in runs:
            ours, plain = (runs[which]["results"][0][:1] for which in (mode, "plain"))
            if ours and not abs(ours[0] - plain[0]) <= LOSS_TOLERANCE:
                yield f"{name} starts with {ours[0]} in the mode {mode}, and PyTorch {plain[0]}"


def main() -> None:
    args = parse_arguments()
    began = time.monotonic()
    finished: dict[str, Runs] = {}
    problems = []
    with tempfile.TemporaryDirectory() as folder:
        for name, mode, run in measure_all(args, Path(folder)):
            print(f"[{time.monotonic() - began:3.0f} s] {describe(name, mode, run)}", flush=True)
            if "error" in run:
                problems.append(f"{name} failed in the mode {mode}")
                continue
            finished.setdefault(name, {})[mode] = run
            if args.counters and any((counts := run["counts_per_step"]).values()):
                print("   ", *(f"{key}={n:.4g}" for key, n in counts.items() if n), flush=True)
            for share, seconds, ops in run.get("kernels", ()):
                print(
                    f"    {share:4.0%} of a copy's bandwidth, {seconds * 1e3:5.2f} ms: {ops:.120}"
                )
            if args.json:
                args.json.write_text(json.dumps(finished, indent=2) + "\n")
    print("", *{run["hardware"] for runs in finished.values() for run in runs.values()}, sep="\n")
    for name, runs in finished.items():
        print(*verdicts(name, runs), sep="\n")
        problems += disagreements(name, runs)
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
