"""Whole jobs: how ranks connect, leave and die, and the example script."""

import re
import sys
import textwrap
from pathlib import Path

import pytest

import jobs

EXAMPLE = Path(__file__).parents[2] / "examples" / "ddp_train.py"

PRELUDE = """
import os, sys, threading, time
import oneflow as flow
from oneflow import distributed as dist
from rank_cases.faults import naming, prompt_error

device, rank, size = sys.argv[1], flow.env.get_rank(), flow.env.get_world_size()
if device == "cuda":
    flow.cuda.set_device(flow.env.get_local_rank())
"""


@pytest.fixture
def run_job(tmp_path):
    """Runs source on each rank. Returns success, the output, and the ranks that reached the end."""

    def run(source, size=2, device="cpu"):
        script = tmp_path / "script.py"
        ending = f"open(os.path.join({str(tmp_path)!r}, f'{{rank}}.done'), 'w').close()\n"
        script.write_text(PRELUDE + textwrap.dedent(source) + ending)
        succeeded, output = jobs.run([*jobs.launcher(size, device), script, device])
        return succeeded, output, sorted(int(path.stem) for path in tmp_path.glob("*.done"))

    return run


def test_survivors_name_a_rank_that_dies_during_an_all_reduce(run_job, device):
    size = 2 if device == "cuda" else 4
    _, output, finished = run_job(
        """
        dist.init_process_group()
        tensor = flow.zeros(4_000_000, device=device)
        dist.all_reduce(tensor)
        tensor[0].item()
        if rank == 1:
            # No goodbye is said, as in a crash. Status 0 keeps the launcher from stopping the rest.
            threading.Timer(0.2, os._exit, [0]).start()
        with prompt_error(naming(1), "all_reduce"):
            for _ in range(2000):
                for _ in range(4):
                    dist.all_reduce(tensor, async_op=True)
                tensor[0].item()
        assert flow.ones(2, device=device).sum().item() == 2
        """,
        size,
        device,
    )
    assert finished == [rank for rank in range(size) if rank != 1], output


def test_a_death_in_the_middle_of_a_long_message_ends_the_wait_for_it(run_job):
    _, output, finished = run_job(
        """
        import datetime
        dist.init_process_group(timeout=datetime.timedelta(seconds=20))
        tensor = flow.zeros(30_000_000)
        dist.broadcast(tensor, 0)
        if rank == 1:
            threading.Timer(0.1, os._exit, [0]).start()
        with prompt_error(naming(1), "broadcast"):
            # A message is under way nearly all the time.
            for _ in range(2000):
                dist.broadcast(tensor, 0)
        """
    )
    assert finished == [0], output


def test_an_all_reduce_cut_short_by_a_stalled_rank_leaves_the_parameters(run_job, device):
    _, output, finished = run_job(
        """
        import datetime, signal
        dist.init_process_group()
        group = dist.new_group(timeout=datetime.timedelta(seconds=3))
        parameter = flow.ones(1000, device=device, requires_grad=True)
        optimizer = flow.optim.SGD([parameter], lr=1)

        def step(gradient):
            parameter.grad = gradient
            dist.all_reduce(gradient, group=group, async_op=True)
            optimizer.step()

        step(flow.ones(1000, device=device))
        assert parameter.tolist() == [-1] * 1000
        dist.all_gather_object(pids := [None, None], os.getpid())
        if rank == 1:
            # This call is announced, but waits for ever for its input.
            gradient = flow.empty(1000, device=device)
            dist.irecv(gradient, 0)
            step(gradient)
            os.kill(os.getpid(), signal.SIGSTOP)
            os._exit(0)
        with prompt_error("rank 1 stopped responding", "all_reduce"):
            step(flow.ones(1000, device=device))
            parameter.tolist()
        assert parameter.tolist() == [-1] * 1000
        if parameter.is_cuda:
            # A GPU launches a collective only when all its ranks are ready.
            assert parameter.grad.tolist() == [1] * 1000
        else:
            with prompt_error("no value"):
                parameter.grad.tolist()
        os.kill(pids[1], signal.SIGCONT)
        """,
        2,
        device,
    )
    assert finished == [0], output


def test_rank_that_runs_out_of_batches_and_exits_is_named(run_job, device):
    _, output, finished = run_job(
        """
        import contextlib
        model = flow.nn.parallel.DistributedDataParallel(flow.nn.Linear(2, 2).to(device))

        def step():
            model(flow.ones(1, 2, device=device)).sum().backward()
            model.module.weight.grad.tolist()

        for _ in range(5):
            step()
        if rank == 0:
            with prompt_error(naming(1)):
                step()
        """,
        device=device,
    )
    assert finished == [0, 1], output


def test_collective_that_fails_unobserved_fails_the_job(run_job, device):
    succeeded, output, _ = run_job(
        """
        dist.init_process_group()
        dist.all_reduce(flow.ones(2 + rank, device=device), async_op=True)
        """,
        device=device,
    )
    assert not succeeded
    assert "all_reduce" in output


def test_exit_finishes_calls_that_a_peer_still_needs(run_job, device):
    succeeded, output, finished = run_job(
        """
        dist.init_process_group()
        tensor = flow.full((100_000,), rank + 3, device=device)
        if rank == 1:
            time.sleep(0.3)
        dist.broadcast(tensor, 0, async_op=True)
        if rank == 1:
            assert tensor[-1].item() == 3
        """,
        device=device,
    )
    assert succeeded and finished == [0, 1], output


def test_comm_connects_by_itself_and_shares_the_job_with_a_later_init(run_job):
    succeeded, output, finished = run_job(
        """
        tensor = flow.ones(1)
        flow.comm.all_reduce(tensor)
        assert not dist.is_initialized()
        dist.init_process_group("gloo", rank=rank, world_size=size)
        dist.all_reduce(tensor)
        flow.comm.all_reduce(tensor)
        assert tensor.item() == 8
        """
    )
    assert succeeded and finished == [0, 1], output


def test_job_can_be_left_and_joined_again(run_job):
    succeeded, output, finished = run_job(
        """
        for _ in range(3):
            dist.init_process_group()
            dist.all_reduce(tensor := flow.ones(1))
            assert tensor.item() == 2
            dist.destroy_process_group()
            assert not dist.is_initialized() and dist.group.WORLD is None
        """
    )
    assert succeeded and finished == [0, 1], output


def test_forked_child_that_exits_leaves_the_job_intact(run_job):
    succeeded, output, finished = run_job(
        """
        dist.init_process_group()
        dist.barrier()
        if (child := os.fork()) == 0:
            sys.exit(dist.get_rank() - rank)
        assert os.waitpid(child, 0)[1] == 0
        dist.all_reduce(tensor := flow.ones(1))
        assert tensor.item() == 2
        """
    )
    assert succeeded and finished == [0, 1], output


def test_one_rank_trains_as_without_ddp(run_job, device):
    succeeded, output, finished = run_job(
        """
        from rank_cases.training import make_model, train

        module = flow.nn.SyncBatchNorm.convert_sync_batchnorm(make_model(flow)).to(device)
        wrapped = train(flow, flow.nn.parallel.DistributedDataParallel(module), slice(None), device)
        plain = train(flow, make_model(flow).to(device), slice(None), device)
        assert max(abs(a - b) for a, b in zip(wrapped, plain)) < 1e-9
        """,
        1,
        device,
    )
    assert succeeded and finished == [0], output


def test_calls_before_init_say_what_is_missing_and_import_loads_none_of_it():
    source = """
        import sys
        import oneflow as flow

        assert not [name for name in sys.modules if "oneflow.distributed" in name]
        assert not flow.distributed.is_initialized()
        flow.distributed.get_rank()
    """
    succeeded, output = jobs.run([sys.executable, "-c", textwrap.dedent(source)])
    assert not succeeded
    assert re.search("ValueError: get_rank: .* Call init_process_group first", output)


def test_example_learns(tmp_path, device):
    checkpoint = tmp_path / "model.pt"
    arguments = [EXAMPLE, "--device", device, "--epochs", "2", "--save", checkpoint]
    succeeded, output = jobs.run([*jobs.launcher(2, device), *arguments])

    assert succeeded, output
    scores = re.findall(r"test accuracy ([\d.]+)%", output)
    assert len(scores) == 2
    assert float(scores[-1]) >= 90
    assert checkpoint.exists()
