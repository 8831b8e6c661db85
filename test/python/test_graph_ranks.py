"""nn.Graph on several ranks: rank_cases/graphs.py, and the example with 3-d parallelism."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import jobs
from oneflow.nn.graph import check_plans, load_plan
from rank_cases.catalog import CASES

EXAMPLES = Path(__file__).parents[2] / "examples"
MEMORY = "graphs.peak_memory_of_sixteen_layers"
NAMES = [name for name in CASES if name.startswith("graphs.") and name != MEMORY]


@pytest.fixture(scope="module", params=["cpu-4", pytest.param("cuda-2", marks=pytest.mark.cuda)])
def job(request, tmp_path_factory):
    device, size = request.param.split("-")
    folder = tmp_path_factory.mktemp("outcomes")
    launchers = lambda: [jobs.launcher(int(size), device)]  # noqa: E731
    return jobs.CaseRunner(launchers, int(size), device, [*NAMES, MEMORY], folder)


@pytest.mark.parametrize("name", NAMES)
def test_case(job, name):
    assert len(job.outcomes(name)) >= 2


@pytest.mark.parametrize("job", ["cpu-4"], indirect=True)
def test_zero_stage_3_peaks_below_45_percent_of_one_process(job):
    for one_process, stage_2, stage_3 in job.outcomes(MEMORY):
        # Parameters, gradients and two moments. The allocator does not count the small biases.
        assert one_process == 4 * 16 * 256 * 256 * 4
        assert 0.25 * one_process < stage_3 <= 0.45 * one_process
        assert stage_3 < stage_2 < one_process


def run_swin(*command):
    succeeded, output = jobs.run(command)
    assert succeeded, output
    return [float(loss) for loss in re.findall(r"step \d+: loss ([\d.]+)", output)], output


def block_elements(width, heads):
    """Of one rank: half of the six matrices, of four of their biases and of the position table."""
    halved = 12 * width * width + 7 * width + 49 * heads
    return halved // 2 + 6 * width


def test_swin_with_data_tensor_and_pipeline_parallelism_matches_one_process(tmp_path):
    script = EXAMPLES / "swin_3d.py"
    expected, _ = run_swin(sys.executable, script)

    losses, output = run_swin(*jobs.launcher(8, "cpu"), script, "--plans", tmp_path)

    assert len(losses) == 10
    assert losses[-1] < 0.8 * losses[0]
    np.testing.assert_allclose(losses, expected, atol=2e-5)
    first = 16 * 12 + 16 + 2 * 16 + 2 * block_elements(16, 2)
    second = 2 * 64 + 64 * 32 + 2 * block_elements(32, 4) + 2 * 32 + 33 * 10
    plans = [load_plan(tmp_path / f"rank{rank}.plan") for rank in range(8)]
    check_plans(plans)
    for rank, plan in enumerate(plans):
        elements, width, in_flight = (first, 16, 2) if rank < 4 else (second, 32, 1)
        report = f"rank {rank}: {4 * elements} bytes of parameters, {in_flight} micro-batches"
        assert report in output
        (update,) = (step for step in plan.steps if step.kind == "update")
        assert sum(x.storage.size for x in update.operands if x.access == "update") == 4 * elements
        assert plan.micro_batches_in_flight == in_flight
        # Two biases in each of two blocks, in each of four micro-batches.
        assert str(plan).count(f"boxing keep_first: [{width}] (B,B) -> [{width}] (B,P)") == 16
        assert not any("all_gather" in step.text for step in plan.steps if step.phase)
