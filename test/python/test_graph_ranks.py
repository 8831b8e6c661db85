"""nn.Graph on several ranks: rank_cases/graphs.py."""

import pytest

import jobs
from rank_cases.catalog import CASES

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
