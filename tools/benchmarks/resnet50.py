"""Times ResNet-50 training steps under PyTorch and oneflow, and checks that the losses agree.

A step is forward, cross-entropy, backward, SGD with momentum and loss.item(), in float32 on
3x224x224 images, with each framework's default settings.
"""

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


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--batch-sizes", type=positive, nargs="+", help="default: 1 2 4 8 16 on cuda, 4 on cpu"
    )
    parser.add_argument(
        "--warmup", type=positive, help="untimed steps; default: 20 on cuda, else 3"
    )
    parser.add_argument("--rounds", type=positive, default=5, help="the median round is reported")
    parser.add_argument("--steps", type=positive, help="per round; default: 20 on cuda, else 3")
    args = parser.parse_args()
    on_gpu = args.device == "cuda"

    results = run_workload(
        "resnet50_workload.py",
        device=args.device,
        # Ascending, because a process's peak memory cannot be reset.
        batch_sizes=sorted(args.batch_sizes or ([1, 2, 4, 8, 16] if on_gpu else [4])),
        warmup=args.warmup or (20 if on_gpu else 3),
        rounds=args.rounds,
        steps=args.steps or (20 if on_gpu else 3),
    )

    table = [HEADER]
    disagreements = []
    for runs in zip(results["torch"]["measured"], results["oneflow"]["measured"], strict=True):
        size = runs[0]["batch_size"]
        times = [median(run["step_seconds"]) for run in runs]
        peaks = [run["peak_bytes"] for run in runs]
        losses = [run["losses"][:COMPARED_STEPS] for run in runs]
        gaps = [abs(theirs - ours) for theirs, ours in zip(*losses, strict=True)]
        if not all(gap <= TOLERANCE[args.device] for gap in gaps):  # A NaN fails too.
            disagreements.append(f"batch {size}:\n  torch   {losses[0]}\n  oneflow {losses[1]}")
        table.append(
            [
                str(size),
                *(f"{seconds * 1e3:.2f}" for seconds in times),
                f"{times[0] / times[1]:.2f}x",
                *(f"{peak / 2**20:.0f}" for peak in peaks),
                f"{peaks[1] / peaks[0]:.2f}x",
                *(f"{run['warmup_seconds']:.1f}" for run in runs),
                f"{max(gaps):.1e}",
            ]
        )
    report(results, table, args.json)
    if disagreements:
        heading = f"The losses differ by more than {TOLERANCE[args.device]}"
        sys.exit("\n".join([heading, *disagreements]))


if __name__ == "__main__":
    main()
