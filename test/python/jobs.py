"""Starts jobs of several ranks through the launcher, with a hard limit on their time."""

import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import oneflow as flow
from processes import job_variables

TIME_LIMIT_SECONDS = 120
ENVIRONMENT = {
    **{name: os.environ[name] for name in os.environ.keys() - job_variables()},
    "PYTHONPATH": os.pathsep.join(
        map(str, [Path(flow.__file__).parents[1], Path(__file__).parent])
    ),
    "OMP_NUM_THREADS": "1",
}


def has_too_few_gpus(size, device):
    return device == "cuda" and (flow._C._cuda_logical_count() or flow.cuda.device_count() < size)


def launcher(size, device, *options):
    """The command that starts `size` ranks here, each with a GPU of its own if there are enough."""
    share = ["--share-gpu"] if has_too_few_gpus(size, device) else []
    module = "oneflow.distributed.launch"
    return [sys.executable, "-m", module, f"--nproc_per_node={size}", *share, *options]


@contextmanager
def _running(command, output, environment):
    process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        yield process
    finally:
        # The launcher passes the signal on to its ranks.
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _status(process, progress):
    while True:
        before = progress()
        try:
            return process.wait(TIME_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            if progress() == before:
                raise


def run(*commands, progress=lambda: 0, **variables):
    """Runs the commands side by side. Returns whether all succeeded, and what they printed.

    They get more time for as long as `progress()` keeps changing.
    """
    with tempfile.TemporaryFile("w+") as output:
        with ExitStack() as stack:
            environment = {**ENVIRONMENT, **variables}
            started = [stack.enter_context(_running(c, output, environment)) for c in commands]
            try:
                succeeded = all(_status(process, progress) == 0 for process in started)
            except subprocess.TimeoutExpired:
                succeeded = False
                output.write(f"\nStopped after {TIME_LIMIT_SECONDS} s\n")
        output.seek(0)
        return succeeded, output.read()


class CaseRunner:
    """Runs many of rank_cases in one job, since starting a job takes longer than most cases.

    A failure can leave the ranks out of step, so the cases after it get a new job.
    """

    def __init__(self, launchers, size, device, names, folder, **variables):
        self._launchers, self._size, self._device = launchers, size, device
        self._waiting, self._folder, self._variables = list(names), folder, variables
        self._failures = {}

    def _outcome_files(self, name):
        return [self._folder / f"{name}.{rank}" for rank in range(self._size)]

    def _run_until_a_failure(self):
        arguments = ["-m", "rank_cases", self._device, str(self._folder), *self._waiting]
        commands = [[*command, *arguments] for command in self._launchers()]
        succeeded, output = run(
            *commands, progress=lambda: len(os.listdir(self._folder)), **self._variables
        )
        while self._waiting:
            name = self._waiting.pop(0)
            errors = sorted(self._folder.glob(f"{name}.*.error"))
            finished = all(path.exists() for path in self._outcome_files(name))
            if not finished or not (succeeded or self._waiting):
                reports = [f"{path.name}:\n{path.read_text()}" for path in errors]
                self._failures[name] = "\n".join(reports) or output
                return

    def outcomes(self, name):
        """What the case returned on each rank. Fails the test if it raised on any."""
        while name in self._waiting:
            self._run_until_a_failure()
        if name in self._failures:
            pytest.fail(self._failures[name], pytrace=False)
        return [pickle.loads(path.read_bytes()) for path in self._outcome_files(name)]
