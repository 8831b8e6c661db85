"""The short form of tools/soak.py."""

import runpy
import sys
from pathlib import Path

import jobs

SOAK = Path(__file__).parents[2] / "tools" / "soak.py"


def test_a_job_with_changing_shapes_does_not_grow(device):
    # The cache of CUDA graphs takes some 4,000 of these steps to fill.
    steps = {"cpu": 2000, "cuda": 20000}[device]
    options = [f"--device={device}", f"--steps={steps}", "--variety=8", "--no-timing"]
    succeeded, output = jobs.run([sys.executable, SOAK, *options])
    assert succeeded and output.count("ok ") == 5, output


def test_the_tool_tells_a_leak_from_a_peak():
    tool = runpy.run_path(SOAK)

    def failures(name, figures):
        rows = [dict.fromkeys(tool["SLACK"], 7) | {name: figure} for figure in figures]
        return [check for check, growth, limit in tool["growth_checks"](rows) if growth > limit]

    assert failures("descriptors", range(10)) == ["growth of descriptors after the warm-up"]
    assert failures("host MiB", range(0, 20, 2)) == ["growth of host MiB after the warm-up"]
    assert failures("host MiB", [10, 50, 90, 99, 99, 99, 99, 99, 99, 120]) == []


def test_the_time_limit_is_broken_by_steps_that_slow_down_however_slow_the_start():
    check = runpy.run_path(SOAK)["slowdown_check"]
    for creep, passes in [(0, True), (0.02, False)]:
        _, figure, limit = check([20, *(1 + creep * part for part in range(1, 10))])
        assert (figure <= limit) == passes
