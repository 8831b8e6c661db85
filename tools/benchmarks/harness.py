"""Runs one workload under each framework, in a process of its own, and collects the results."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

FRAMEWORKS = ("torch", "oneflow")

Results = dict[str, Any]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--json", type=Path, help="also write every measurement to this file")
    return parser


def run_workload(script: str, ranks: int | None = None, **settings: object) -> Results:
    """Calls `measure(**settings)` in `script` once per framework; the results are keyed by it.

    With `ranks`, that many processes call it and share the cores, and rank 0 gives the results.
    """
    # The launcher's variables serve both frameworks.
    launcher = ["-m", "oneflow.distributed.launch", f"--nproc_per_node={ranks}"] if ranks else []
    python = [sys.executable, *launcher]
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for framework in FRAMEWORKS:
            output = Path(folder, f"{framework}.json")
            process = subprocess.run(
                [*python, Path(__file__).with_name(script), json.dumps(settings), output],
                env={**os.environ, "BENCHMARK_FRAMEWORK": framework},
            )
            if process.returncode != 0:
                sys.exit(f"{script} ended with status {process.returncode} under {framework}")
            results[framework] = json.loads(output.read_text())
    return results


def report(results: Results, table: list[list[str]], json_path: Path | None) -> None:
    """Prints the versions and import times, then `table` (its first row is the header)."""
    for framework in FRAMEWORKS:
        run = results[framework]
        print(f"{framework} {run['version']}: import takes {run['import_seconds']:.2f} s")
    print()
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print(*(cell.rjust(width) for cell, width in zip(row, widths, strict=True)), sep="  ")
    if json_path:
        json_path.write_text(json.dumps(results, indent=2) + "\n")
