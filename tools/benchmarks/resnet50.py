"""Times ResNet-50 training steps under PyTorch and oneflow, and checks that the losses agree.

A step is forward, cross-entropy, backward, SGD with momentum and loss.item(), in float32 on
3x224x224 images, with each framework's default settings. With --ddp the ranks have a GPU each if
there are enough, and else share one; --json FILE.json then writes FILE-worldN.json per world size.
"""

import argparse
import sys
from statistics import median

from harness import make_parser, positive, report, run_workload

# Rounding differences grow with every update, so only the first losses are compared. The fifth and
# sixth steps see the first two batches again, and so show what the updates did.
COMPARED_STEPS = 6
# Measured with PyTorch on the CPU, at batch 1 and 4: another float32 algorithm moves these losses
# by under 1e-5, and convolution operands cut to TF32 (the GPU's default) by up to 1.5e-4. Training
# only the last layer moves them by 7e-3, and leaving out momentum by 0.3.
TOLERANCE = {"cpu": 2e-4, "cuda": 2e-3}

HEADER = [
    *("batch", "torch ms", "oneflow ms", "speed-up"),
    *("torch MiB", "oneflow MiB", "memory"),
    *("torch warm-up s", "oneflow warm-up s", "loss gap"),
]
COST_HEADER = ["oneflow ms, no DDP", "torch DDP cost", "oneflow DDP cost"]


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--batch-sizes",
        type=positive,
        nargs="+",
        help="per rank; default: 1 2 4 8 16 on cuda, 4 on cpu",
    )
    parser.add_argument(
        "--warmup", type=positive, help="untimed steps; default: 20 on cuda, else 3"
    )
    parser.add_argument("--rounds", type=positive, default=5, help="the median round is reported")
    parser.add_argument("--steps", type=positive, help="per round; default: 20 on cuda, else 3")
    parser.add_argument("--ddp", action="store_true", help="train with DistributedDataParallel")
    parser.add_argument(
        "--world-sizes",
        type=positive,
        nargs="+",
        help="with --ddp; default: 2 1. World size 1 is also timed without DDP",
    )
    args = parser.parse_args()
    if args.world_sizes and not args.ddp:
        parser.error("--world-sizes needs --ddp")
    return args


def compare(args: argparse.Namespace, ranks: int | None) -> list[str]:
    """Prints one table, and returns the runs whose losses disagree."""
    on_gpu = args.device == "cuda"
    results = run_workload(
        "resnet50_workload.py",
        ranks,
        device=args.device,
        # Ascending, because a process's peak memory cannot be reset.
        batch_sizes=sorted(args.batch_sizes or ([1, 2, 4, 8, 16] if on_gpu else [4])),
        ddp=args.ddp,
        warmup=args.warmup or (20 if on_gpu else 3),
        rounds=args.rounds,
        steps=args.steps or (20 if on_gpu else 3),
    )

    table = [HEADER + (COST_HEADER if ranks == 1 else [])]
    disagreements = []
    for runs in zip(results["torch"]["measured"], results["oneflow"]["measured"], strict=True):
        size = runs[0]["batch_size"]
        times = [median(run["step_seconds"]) for run in runs]
        peaks = [run["peak_bytes"] for run in runs]
        losses = [run["losses"][:COMPARED_STEPS] for run in runs]
        gaps = [abs(theirs - ours) for theirs, ours in zip(*losses, strict=True)]
        if not all(gap <= TOLERANCE[args.device] for gap in gaps):  # A NaN fails too.
            disagreements.append(f"batch {size}:\n  torch   {losses[0]}\n  oneflow {losses[1]}")
        row = [
            str(size),
            *(f"{seconds * 1e3:.2f}" for seconds in times),
            f"{times[0] / times[1]:.2f}x",
            *(f"{peak / 2**20:.0f}" for peak in peaks),
            f"{peaks[1] / peaks[0]:.2f}x",
            *(f"{run['warmup_seconds']:.1f}" for run in runs),
            f"{max(gaps):.1e}",
        ]
        if ranks == 1:
            plain = [median(run["without_ddp"]["step_seconds"]) for run in runs]
            row.append(f"{plain[1] * 1e3:.2f}")
            row += [f"{ddp / alone - 1:+.1%}" for ddp, alone in zip(times, plain, strict=True)]
        table.append(row)

    json_path = args.json
    if ranks:
        print(f"\nDistributedDataParallel, {results['oneflow']['measured'][0]['job']}")
        json_path = json_path and json_path.with_stem(f"{json_path.stem}-world{ranks}")
    report(results, table, json_path)
    sys.stdout.flush()
    return disagreements


def main() -> None:
    args = parse_arguments()
    jobs = (args.world_sizes or [2, 1]) if args.ddp else [None]
    disagreements = [text for ranks in jobs for text in compare(args, ranks)]
    if disagreements:
        heading = f"The losses differ by more than {TOLERANCE[args.device]}"
        sys.exit("\n".join([heading, *disagreements]))


if __name__ == "__main__":
    main()
