"""Prints how far each composed op makes the process grow, beside PyTorch's figure, in MiB.

    python tools/compare_memory.py [--dtype bfloat16] [--only REGEX]

A star marks an op that needs more than twice PyTorch's peak, and more than a few blocks beyond it.
"""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

TESTS = Path(__file__).resolve().parent.parent / "test" / "python"
SLACK = 8


def resident(field: str) -> float:
    line = next(x for x in Path("/proc/self/status").read_text().splitlines() if field in x)
    return int(line.split()[1]) / 1024


def measure(library: Any, call: Any, elements: int, dtype: str, tracked: bool) -> list[float]:
    """The growth and the milliseconds of CPU time; nothing if there is no such call."""
    inputs = call.inputs(library, elements, dtype, tracked=tracked)
    leaves = [x for x in inputs if getattr(x, "requires_grad", False)]
    if tracked and not leaves:
        return []

    def finish(tensors: Any) -> None:
        for tensor in tensors:
            tensor[(slice(1),) * tensor.ndim].tolist()

    def taken() -> float:
        """Memory that the allocator had kept does not make the process grow."""
        if library.__name__ != "oneflow":
            return 0
        return float(library._C._memory_stats(library.device("cpu")).peak_allocated) / 2**20

    finish(x for x in inputs if isinstance(x, library.Tensor))
    library.cuda.empty_cache()
    Path("/proc/self/clear_refs").write_text("5")
    if library.__name__ == "oneflow":
        library._C._reset_peak_memory(library.device("cpu"))
    before, held, start = resident("VmRSS"), taken(), time.process_time()
    try:
        results = call(library, inputs)
        if tracked:
            total = sum(result.sum() for result in results if result.requires_grad)
            results += library.autograd.grad(total, leaves)
        finish(results)
    except RuntimeError:
        return []
    return [max(resident("VmHWM") - before, taken() - held), 1000 * (time.process_time() - start)]


def measure_all(options: argparse.Namespace) -> None:
    sys.path.insert(0, str(TESTS))
    library = importlib.import_module(options.library)
    for call in importlib.import_module("composed_calls").CALLS:
        if re.search(options.only, call.name):
            # The first call loads code.
            measure(library, call, 4096, options.dtype, True)
            figures = [
                measure(library, call, options.elements, options.dtype, tracked)
                for tracked in (False, True)
            ]
            print(json.dumps([call.name, figures]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elements", type=int, default=1 << 22)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--only", default="")
    parser.add_argument("--library", help="prints only its figures, as lines of JSON")
    options = parser.parse_args()
    if options.library:
        measure_all(options)
        return
    # So that malloc hands freed blocks back, and each call starts afresh.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(1 << 20)}
    commands = ([sys.executable, *sys.argv, "--library", name] for name in ("oneflow", "torch"))
    ours, theirs = (
        dict(map(json.loads, subprocess.check_output(command, env=environment).splitlines()))
        for command in commands
    )
    print(f"{'':40}{'forward':>16}{'with backward':>18}")
    for name, figures in ours.items():
        cells = [
            f"{own[0]:9.0f}{other[0]:7.0f} {'*' if own[0] > 2 * other[0] + SLACK else ' '}"
            for own, other in zip(figures, theirs[name], strict=True)
            if own and other
        ]
        print(f"{name:40}{''.join(cells)}")


if __name__ == "__main__":
    main()
