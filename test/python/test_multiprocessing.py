import multiprocessing
import os
import pickle
import signal
import sys
import time
from datetime import timedelta

import pytest

import oneflow as flow
import oneflow.multiprocessing as mp
from oneflow.distributed._rendezvous import connect
from processes import Workspace, all_gone, free_port, wait_for


def fork(function, *args, nprocs=2, join=True):
    return mp.start_processes(function, args, nprocs, join, start_method="fork")


def scale(index, tensor, results):
    results.put((index, (tensor * index).tolist()))


def test_spawn_passes_the_index_and_the_arguments():
    results = mp.get_context("spawn").SimpleQueue()
    assert mp.spawn(scale, (flow.tensor([1, 2]), results), nprocs=2) is None
    assert sorted([results.get(), results.get()]) == [(0, [0, 0]), (1, [1, 2])]


def test_the_standard_names_are_there():
    assert all(
        getattr(mp, name) is getattr(multiprocessing, name) for name in multiprocessing.__all__
    )


def test_an_exception_comes_with_its_traceback_and_stops_the_rest():
    def run(index):
        if index == 1:
            raise KeyError("long " * 100_000 + "story")
        time.sleep(100)

    context = fork(run, join=False)
    with pytest.raises(mp.ProcessRaisedException, match=r"(?s)in run.*KeyError.*story") as caught:
        context.join()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.error_index, copy.pid) == (1, context.pids()[1])
    assert all_gone(context.pids())


@pytest.mark.parametrize(
    ("end", "exit_code", "signal_name"),
    [(lambda: sys.exit(3), 3, None), (lambda: os.kill(os.getpid(), signal.SIGKILL), -9, "SIGKILL")],
)
def test_an_exit_comes_with_its_code_or_signal(end, exit_code, signal_name):
    with pytest.raises(mp.ProcessExitedException) as caught:
        fork(lambda index: end() if index == 1 else time.sleep(100))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.error_index, copy.exit_code, copy.signal_name) == (1, exit_code, signal_name)


def test_the_cause_is_raised_though_its_victim_raises_first():
    def run(index, url):
        mesh = connect(index, 2, url, timedelta(seconds=60))
        if index == 0:
            wait_for(lambda: not mesh.is_alive(1))
            raise RuntimeError("the victim")
        mesh.close()
        time.sleep(0.3)
        raise RuntimeError("the cause")

    with pytest.raises(mp.ProcessRaisedException, match="the cause"):
        fork(run, f"tcp://127.0.0.1:{free_port()}")


def test_join_can_time_out_and_be_called_again():
    release = mp.get_context("fork").Event()
    context = fork(lambda index: sys.exit(0) if release.wait(60) else None, join=False)
    assert not context.join(timeout=0.01)
    release.set()
    assert context.join()


def test_a_process_that_ignores_sigterm_is_killed():
    ready = mp.get_context("fork").Barrier(2)

    def run(index):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        ready.wait(60)
        time.sleep(100 * index)
        sys.exit(1)

    context = fork(run, join=False)
    with pytest.raises(mp.ProcessExitedException, match="process 0"):
        context.join(grace_period=0.05)
    assert context.processes[1].exitcode == -signal.SIGKILL


def test_processes_do_not_outlive_a_killed_parent(tmp_path):
    source = """
    import oneflow.multiprocessing as mp

    def run(index):
        record_pid()
        time.sleep(100)

    if __name__ == "__main__":
        mp.spawn(run, nprocs=2)
    """
    with Workspace(tmp_path) as work:
        parent = work.python(work.script(source))
        pids = work.pids(2)
        parent.kill()
        wait_for(lambda: all_gone(pids))
