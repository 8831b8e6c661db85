"""Times a chain of small dependent adds, with the result read back, under PyTorch and oneflow.

The arithmetic is negligible, so this measures what an op costs the framework.
"""

import sys
from statistics import median

from harness import FRAMEWORKS, make_parser, positive, report, run_workload


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--adds", type=positive, default=1000)
    parser.add_argument("--elements", type=positive, default=256)
    parser.add_argument("--warmup", type=positive, default=20, help="untimed chains")
    parser.add_argument("--rounds", type=positive, default=200, help="the median chain is reported")
    args = parser.parse_args()

    results = run_workload(
        "small_ops_workload.py",
        device=args.device,
        adds=args.adds,
        elements=args.elements,
        warmup=args.warmup,
        rounds=args.rounds,
    )

    runs = [results[framework]["measured"] for framework in FRAMEWORKS]
    times = [median(run["chain_seconds"]) for run in runs]
    row = [str(args.adds), *(f"{t * 1e3:.3f}" for t in times), f"{times[0] / times[1]:.2f}x"]
    report(results, [["adds", "torch ms", "oneflow ms", "speed-up"], row], args.json)
    # IEEE 754 fixes the result of every add, so there is no tolerance.
    if runs[0]["result"] != runs[1]["result"]:
        sys.exit("The two frameworks' results differ")


if __name__ == "__main__":
    main()
