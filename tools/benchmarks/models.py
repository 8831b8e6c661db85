"""Times a training step of six packaged models, under oneflow.mock_torch and under PyTorch.

  mobilenet     torchvision's MobileNetV3-Large; SGD with momentum
  efficientnet  timm's EfficientNet-B0; SGD with momentum
  vit           torchvision's ViT-B/16; AdamW
  swin          timm's Swin-T; AdamW
  bert          transformers' BERT-base, classifying padded texts of 128 tokens; AdamW, clipping
  lstm          a language model with two nn.LSTM layers of 650 units, over 35 steps; SGD, clipping

Both frameworks run the same plain script with their default settings, and read loss.item() at each
step. Processes warm up side by side, but nothing else runs while one is timed. The exit status is
1 if one fails or the first losses disagree.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from harness import make_parser, positive
from table_jobs import Job
from table_report import Runs, check, describe, disagreements
from table_rows import Row

MODELS = ("mobilenet", "efficientnet", "vit", "swin", "bert", "lstm")
MODES = ("ours", "plain")
# The least speed-ups: of each row, and of their geometric mean.
EACH, MEAN = 1, 1.5
# From this batch on, a row runs under autocast by default, and waits for room to warm up.
LARGE_BATCH = 64
# As in table_rows.py, but a norm over a few small images passes on more of TF32's rounding.
TOLERANCES = {"float32": 1e-2, "bfloat16": 3e-2}


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--batches", nargs="+", type=positive, default=[8, 128])
    add("--dtype", choices=TOLERANCES, help=f"default: bfloat16 from batch {LARGE_BATCH} on")
    add("--modes", nargs="+", choices=MODES, default=MODES, help="oneflow, and PyTorch")
    add("--warmup", type=positive, default=20, help="the least untimed steps before the rounds")
    add("--rounds", type=positive, default=5, help="the median round is reported")
    add("--seconds", type=float, default=1.5, help="about how long the rounds take together")
    add("--jobs", type=positive, default=24, help="how many processes exist at once")
    add("--large-jobs", type=positive, default=4, help="how many large batches warm up at once")
    add("--timeout", type=positive, default=300, help="seconds to start up, and to be timed")
    add("--counters", action="store_true", help="also print what oneflow's passes did in a step")
    add("--tiny", action="store_true", help="shrink what can be shrunk, to check this script")
    return parser.parse_args()


def rows_of(args: argparse.Namespace) -> Iterator[Row]:
    for batch in dict.fromkeys(args.batches):
        dtype = args.dtype or ("bfloat16" if batch >= LARGE_BATCH else "float32")
        for model in dict.fromkeys(args.models):
            name = f"{model}-{batch}-{dtype}"
            yield Row(name, model, batch, (), TOLERANCES[dtype], bfloat16=dtype == "bfloat16")


def start(args: argparse.Namespace, row: Row, mode: str, folder: Path) -> Job:
    places = args.large_jobs if row.batch >= LARGE_BATCH else 0
    settings = {
        **{name: getattr(args, name) for name in ("device", "tiny", "warmup", "rounds", "seconds")},
        **{name: getattr(row, name) for name in ("network", "batch", "bfloat16")},
        "locks": [str(folder / f"{place}.lock") for place in range(places)],
    }
    environment = {"BENCHMARK_FRAMEWORK": "torch"}
    if args.device == "cuda":
        # The CPU only makes the weights, in many processes at once.
        environment["OMP_NUM_THREADS"] = "1"
    log = folder / f"{row.name}-{mode}.log"
    return Job("models_workload.py", settings, environment, log, mock_torch=mode == "ours")


def measure_all(args: argparse.Namespace) -> Iterator[tuple[Row, str, dict[str, Any]]]:
    tasks = [(row, mode) for row in rows_of(args) for mode in MODES if mode in args.modes]
    for first in range(0, len(tasks), args.jobs):
        with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
            jobs = {}
            for task in tasks[first : first + args.jobs]:
                jobs[task] = start(args, *task, Path(folder))
                running.callback(jobs[task].stop)
            deadline = time.monotonic() + args.timeout
            for job in jobs.values():
                job.wait_for_report(deadline)
            for (row, mode), job in jobs.items():
                yield row, mode, job.measure(args.timeout)


def verdicts(finished: dict[Row, Runs]) -> Iterator[str]:
    ratios = []
    for row, runs in finished.items():
        if len(runs) == len(MODES):
            ours, plain = (runs[mode]["seconds"] * 1e3 for mode in MODES)
            ratios.append(plain / ours)
            times = f"{row.name:26} oneflow {ours:7.2f} ms  PyTorch {plain:7.2f} ms "
            yield check(times, ratios[-1], "x", EACH, True)
    if ratios:
        yield check(f"geometric mean of {len(ratios)}:", geometric_mean(ratios), "x", MEAN, True)


def main() -> None:
    args = parse_arguments()
    began = time.monotonic()
    finished: dict[Row, Runs] = {}
    problems = []
    for row, mode, run in measure_all(args):
        print(f"[{time.monotonic() - began:3.0f} s] {describe(row, mode, run)}", flush=True)
        if "error" in run:
            problems.append(f"{row.name} failed in the mode {mode}")
            continue
        finished.setdefault(row, {})[mode] = run
        if args.counters and any((counts := run["counts_per_step"]).values()):
            print("   ", *(f"{name}={n:.4g}" for name, n in counts.items() if n), flush=True)
        if args.json:
            named = {row.name: runs for row, runs in finished.items()}
            args.json.write_text(json.dumps(named, indent=2) + "\n")

    print("", *{run["hardware"] for runs in finished.values() for run in runs.values()}, sep="\n")
    if args.tiny or args.device == "cpu":
        print("The requirements are for the full sizes and an H100 or H200.")
    print(*verdicts(finished), sep="\n", flush=True)
    problems += [text for row, runs in finished.items() for text in disagreements(row, runs)]
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
