"""The long run. It prints each kind of finding once for each name, and fails if there was any."""

from __future__ import annotations

import argparse
import itertools
import random
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from .case import CHOICE_BYTES
from .sandbox import Sandbox

# Cases of one name in a row share their compiled kernels.
CASES_IN_A_ROW = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/fuzz", description=__doc__)
    parser.add_argument("target", choices=["calls", "signatures", "parsers"])
    parser.add_argument("--only", default=".*", help="a regular expression for the names")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--replay", metavar="NAME:CHOICES", help="runs one case that was printed")
    return parser.parse_args()


def explore(options: argparse.Namespace, job: int, seen: set) -> int:
    rng = random.Random(f"{options.seed} {job}")
    count = 0
    with Sandbox(options.target, options.device) as sandbox:
        names = [name for name in sandbox.names() if re.fullmatch(options.only, name)]
        if not names:
            sys.exit(f"no name matches {options.only}")
        rng.shuffle(names)
        deadline = time.monotonic() + options.seconds
        for name in itertools.cycle(names):
            for _ in range(CASES_IN_A_ROW):
                if time.monotonic() > deadline:
                    return count
                choices = rng.randbytes(CHOICE_BYTES)
                finding = sandbox.check(name, choices)
                count += 1
                if finding is None:
                    continue
                gist = name, finding.kind, re.sub(r"[^a-zA-Z]|nan|inf", "", finding.detail)[:60]
                if gist not in seen:
                    seen.add(gist)
                    print(f"{finding}\n    --replay {name}:{choices.hex()}\n", end="", flush=True)


def main() -> bool:
    options = parse_arguments()
    if options.replay:
        name, _, choices = options.replay.rpartition(":")
        with Sandbox(options.target, options.device) as sandbox:
            finding = sandbox.check(name, bytes.fromhex(choices))
        print(finding or "no finding")
        return finding is not None
    seen = set()
    with ThreadPoolExecutor(options.jobs) as pool:
        count = sum(pool.map(lambda job: explore(options, job, seen), range(options.jobs)))
    print(f"{len(seen)} findings in {count} cases, with --seed {options.seed}")
    return bool(seen)


sys.exit(main())
