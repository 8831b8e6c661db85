"""Times a tensor-parallel MLP's training step: oneflow's global tensors against PyTorch's DTensor.

The first layer is split by columns and the second by rows. A step is forward, a squared error,
backward with the input's gradient, SGD and `loss.item()`.
"""

import math
import sys
from statistics import median

from harness import FRAMEWORKS, make_parser, positive, report, run_workload

# Batch, width, hidden width, and the speed-up that the project requires.
SIZES = {"small": (16, 128, 512, 1.5), "large": (1024, 2048, 8192, 1.0)}


def main() -> None:
    parser = make_parser(__doc__)
    parser.set_defaults(device="cpu")
    parser.add_argument("--ranks", type=positive, default=2)
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--seconds", type=float, default=3, help="of timed steps for each size")
    args = parser.parse_args()

    shapes = {name: SIZES[name][:3] for name in args.sizes}
    results = run_workload(
        "tensor_parallel_workload.py",
        args.ranks,
        device=args.device,
        shapes=shapes,
        seconds=args.seconds,
    )

    table = [["size", "batch x width x hidden", "DTensor ms", "oneflow ms", "speed-up", "required"]]
    agree = True
    for name, shape in shapes.items():
        theirs, ours = (results[framework]["measured"][name] for framework in FRAMEWORKS)
        times = [median(run["step_seconds"]) for run in (theirs, ours)]
        figures = [*(f"{t * 1e3:.3f}" for t in times), f"{times[0] / times[1]:.2f}x"]
        table.append([name, " x ".join(map(str, shape)), *figures, f"{SIZES[name][3]}x"])
        pairs = zip(theirs["first_losses"], ours["first_losses"], strict=True)
        agree = agree and all(math.isclose(a, b, rel_tol=1e-3) for a, b in pairs)
    print(results["oneflow"]["measured"]["place"])
    report(results, table, args.json)
    if not agree:
        sys.exit("The two frameworks' losses differ")


if __name__ == "__main__":
    main()
