"""Ctrl-C ends every wait within a second, long before what it waits for is done."""

import json
import sys
import textwrap

import jobs

PRELUDE = """
import json, os, signal, threading, time
import numpy as np
import oneflow as flow

signal.signal(signal.SIGINT, signal.default_int_handler)

def delay_of(wait):
    '''From the signal to the exception, or None if the wait ends by itself.'''
    # A thread could not send it while a wait holds the GIL.
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    due = time.monotonic() + 0.1
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        wait()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        return time.monotonic() - due

def report(waits):
    print("delays", json.dumps({name: delay_of(wait) for name, wait in waits.items()}), flush=True)
"""


def assert_prompt(tmp_path, command, source):
    script = tmp_path / "script.py"
    script.write_text(PRELUDE + textwrap.dedent(source))
    succeeded, output = jobs.run([*command, script])
    assert succeeded, output
    delays = json.loads(output.partition("delays ")[2].splitlines()[0])
    assert {name: delay for name, delay in delays.items() if delay is None or delay > 1} == {}


def test_waits_for_a_device(tmp_path, device):
    source = f"""
    device = flow.device("{device}")
    on_gpu = device.type == "cuda"
    side = 4096 if on_gpu else 768
    average = flow.full((side, side), 1 / side, device=device)
    slow = flow.ones_like(average)
    shared = flow.from_dlpack(flow.zeros(side, side, device=device))
    array = np.zeros((side, side), np.float32)
    # Compiling a kernel cannot be interrupted.
    shared.add_(slow @ average)[0, 0].item()

    failed = flow.zeros(3, device=device)[flow.full((20000,), 3, device=device)]
    """
    source += """
    if on_gpu:
        for _ in range(900):
            slow.copy_(slow @ average)
    else:
        # The host's queue is short, so the wait is for one long op.
        flow.set_num_threads(1)
        large = flow.ones(8192, 8192)
        slow.copy_((large @ large)[:side, :side])
    slow.add_(flow.ones(side, side).to(device, non_blocking=True))

    def fill_the_queue():
        for _ in range(20000):
            slow.copy_(slow @ average)

    waits = {
        "item": lambda: slow[0, 0].item(),
        "a copy to the host": lambda: slow.cpu().numpy(),
        "an export": slow.__dlpack__,
        "synchronize": lambda: flow._C._synchronize(device),
        "an op on shared memory": lambda: shared.add_(slow),
        "a copy into an array": lambda: flow.from_numpy(array).copy_(slow),
        "the memory figures": lambda: flow._C._memory_stats(device),
        "empty_cache": flow.cuda.empty_cache,
        "starting a loader": lambda: iter(flow.utils.data.DataLoader(range(2), num_workers=1)),
        "raising a late error": failed.tolist,
    }
    if on_gpu:
        waits["an event"] = lambda: flow.cuda.current_stream().record_event().synchronize()
    report(waits | {"a full queue": fill_the_queue})
    os._exit(int(array.any()))
    """
    assert_prompt(tmp_path, [sys.executable], source)


def test_waits_for_another_rank(tmp_path, device):
    source = f"""
    from oneflow import distributed as dist

    dist.init_process_group()
    tensor = flow.ones(4, device="{device}")
    tensor.sum().item()
    dist.barrier()
    if dist.get_rank() == 1:
        while not os.path.exists({str(tmp_path / "done")!r}):
            time.sleep(0.05)
        os._exit(0)

    def all_reduce():
        dist.all_reduce(tensor)
        tensor.tolist()

    report({{
        "recv from any rank": lambda: dist.recv(flow.ones(1)),
        "recv": lambda: dist.recv(flow.ones(1), 1),
        "all_reduce": all_reduce,
        "barrier": dist.barrier,
        "an object": lambda: dist.all_gather_object([None, None], 0),
        "closing": dist.destroy_process_group,
    }})
    open({str(tmp_path / "done")!r}, "w").close()
    os._exit(0)
    """
    assert_prompt(tmp_path, jobs.launcher(2, device), source)


def test_the_wait_for_a_batch(tmp_path):
    source = """
    from oneflow.utils.data import DataLoader, _pool

    _pool.GRACE_SECONDS = 0.1
    batches = iter(DataLoader(range(9), num_workers=1, collate_fn=lambda _: time.sleep(60)))
    report({"next": lambda: next(batches)})
    """
    assert_prompt(tmp_path, [sys.executable], source)


def test_a_worker_whose_start_is_interrupted_does_not_stay(run_script):
    finished = run_script("""
        import os, signal

        def fork(real=os.fork):
            if real() != 0:
                raise KeyboardInterrupt
            return 0

        os.fork = fork
        try:
            iter(flow.utils.data.DataLoader(range(9), num_workers=1))
        except KeyboardInterrupt:
            signal.alarm(20)
            print(os.wait()[1])
    """)
    assert finished.stdout == "0\n", finished.stderr
