"""The VM's threads beside the program's: running behind, Ctrl-C, threads, fork and exit."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oneflow as flow

CPU = flow.device("cpu")


def test_a_large_cpu_op_returns_before_it_has_run():
    matrix = flow.full((1024, 1024), 1 / 1024)
    flow._C._synchronize(CPU)
    result = matrix
    for _ in range(16):
        result = result @ matrix
    assert flow._C._queued_instructions(CPU) > 0
    assert result[5, 7].item() == 1 / 1024
    flow._C._synchronize(CPU)
    assert flow._C._queued_instructions(CPU) == 0


def test_a_small_op_does_not_wait_for_unrelated_work():
    matrix = flow.ones(1024, 1024)
    for _ in range(16):
        matrix @ matrix
    assert (flow.ones(3) + 1).tolist() == [2, 2, 2]
    assert flow._C._queued_instructions(CPU) > 0
    flow._C._synchronize(CPU)


def test_verbose_logging_prints_each_instruction_with_its_stream(run_script, device):
    source = f"print((flow.ones(1 << 20).to('{device}') * 2).sum().item())"
    quiet, verbose = run_script(source), run_script(source, env={**os.environ, "GLOG_v": "2"})
    assert (quiet.stdout, quiet.stderr) == (verbose.stdout, "")
    launches = re.findall(r"\] ([a-z_2]+)\S* #\d+ (\w+)", verbose.stderr)
    streams = {"cpu"} if device == "cpu" else {"cpu", "cuda", "cuda_h2d", "cuda_d2h"}
    assert {stream for stream, _ in launches} == streams
    assert {"pointwise", "reduce", "releasetensor"} <= {name.lower() for _, name in launches}


def test_ctrl_c_ends_a_wait_and_exit_drops_the_queued_work(run_script):
    result = run_script("""
        import os, signal, threading
        flow.set_num_threads(1)
        slow = flow.ones(1 << 24, dtype=flow.float64)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            for _ in range(4000):
                slow.cos_()
        except KeyboardInterrupt:
            print(flow._C._queued_instructions(slow.device) > 0, (flow.ones(1) + 1).item())
    """)
    assert (result.returncode, result.stdout) == (0, "True 2.0\n"), result.stderr


@pytest.fixture
def busy_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


def test_threads_that_train_at_once_get_their_own_results(device, busy_threads):
    def train(seed):
        rng = np.random.default_rng(seed)
        x = flow.tensor(rng.standard_normal((8, 4, 24, 24)), device=device)
        weight = flow.tensor(rng.standard_normal((4, 4, 3, 3)), device=device, requires_grad=True)
        optimizer, losses = flow.optim.SGD([weight], 0.01, momentum=0.9), []
        for _ in range(10):
            optimizer.zero_grad()
            loss = flow.conv2d(x, weight).relu().square().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    together = list(busy_threads.map(train, range(8)))
    np.testing.assert_allclose(together, [train(seed) for seed in range(8)], 1e-9)


def test_threads_train_whole_models_each_in_its_own_mode(device, busy_threads):
    def build(seed):
        flow.manual_seed(seed)
        nn = flow.nn
        layers = [nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()]
        return nn.Sequential(*layers, nn.Linear(2592, 5)).to(device), flow.randn(8, 8, 20, 20), seed

    def train(job):
        model, images, seed = job
        optimizer = flow.optim.Adam(model.parameters())
        labels = flow.arange(8, device=device) % 5
        for step in range(20):
            optimizer.zero_grad()
            with flow.autocast(device, flow.bfloat16, enabled=seed % 2 == 1):
                loss = flow.nn.functional.cross_entropy(model(images.to(device)), labels)
            loss.backward()
            optimizer.step()
            if step % 5 == seed:
                with flow.no_grad():
                    model(images.to(device)).sum().item()
        return [value.tolist() for value in model.state_dict().values()]

    flow.use_deterministic_algorithms(True)
    try:
        together = list(busy_threads.map(train, [build(seed) for seed in range(4)]))
        assert together == [train(build(seed)) for seed in range(4)]
    finally:
        flow.use_deterministic_algorithms(False)


def test_threads_lose_no_gradient_of_a_shared_leaf(busy_threads):
    # An op on shared memory waits, and so lets other threads in.
    seed = flow.from_numpy(np.ones(1 << 17, np.float32))
    for _ in range(10):
        x = flow.zeros(len(seed), requires_grad=True)
        list(busy_threads.map(x.backward, [seed] * 4))
        assert x.grad.min().item() == 4


DAEMON_WORK = {
    "reading": "(large @ large).sum().item()",
    "queueing": "large.add_(1)",
    "sharing": "flow.from_numpy((large + 1).cpu().numpy()).mul_(2)",
    "in a hook": "y = x * 2; y.register_hook(lambda _: time.sleep(1e-3)); y.sum().backward()",
    "freeing in a hook": "y = x * 2; y.register_hook(tagged); y.sum().backward()",
    "in a finalizer": "y = x * 2; y.note = SlowToFree(); del y",
}


@pytest.mark.parametrize("work", DAEMON_WORK)
def test_returning_from_main_while_daemon_threads_compute_exits_cleanly(run_script, device, work):
    result = run_script(f"""
        import sys, threading, time

        class SlowToFree:
            def __del__(self, sleep=time.sleep):
                sleep(1e-3)

        def tagged(grad):
            grad.note = SlowToFree()

        def work():
            large = flow.ones(300, 300, device="{device}")
            x = flow.ones(3, device="{device}", requires_grad=True)
            while True:
                {DAEMON_WORK[work]}
                started.set()

        started = threading.Event()
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        started.wait()
        # It is freed once Python has begun to end, and gives the threads time to notice that.
        sys.slow = [SlowToFree() for _ in range(50)]
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_tensors_work_in_exit_handlers_and_the_exit_code_is_kept(run_script, device):
    result = run_script(f"""
        import atexit, sys
        x = flow.ones(1 << 20, device="{device}")
        atexit.register(lambda: print((x + 1).sum().item()))
        kept = x.cpu().numpy(), x.__dlpack__(), x * 3
        sys.exit(3)
    """)
    assert (result.returncode, result.stdout, result.stderr) == (3, "2097152.0\n", "")


def test_a_forked_child_sees_queued_writes_and_can_compute(run_script):
    result = run_script("""
        import os
        x, average = flow.ones(512, 512), flow.full((512, 512), 1 / 512)
        weight = flow.ones(4, 4, 3, 3, requires_grad=True)

        def compute():
            image = flow.conv2d((x @ average).view(4, 4, 128, 128), weight)
            return image.mean().item(), flow.autograd.grad(image.mean(), weight)[0].sum().item()

        compute()
        for _ in range(20):
            x.copy_(x @ average + 1)
        for generation in range(2):
            if os.fork() != 0:
                assert os.wait()[1] == 0
                break
        print([round(value) for value in compute()], flush=True)
    """)
    assert (result.returncode, result.stdout) == (0, "[756, 756]\n" * 3), result.stderr


def test_forking_while_another_thread_computes_never_hangs_the_child(run_script):
    result = run_script("""
        import os, threading
        x = flow.ones(256, 256)

        def work():
            while True:
                (x @ x).sum().item()

        threading.Thread(target=work, daemon=True).start()
        for _ in range(20):
            if os.fork() == 0:
                os._exit(int((x @ x).max().item() != 256))
            assert os.wait()[1] == 0
    """)
    assert result.returncode == 0, result.stderr


def test_an_absurd_thread_count_is_refused_or_survived(run_script):
    result = run_script("""
        for count in (0, -1, 10**6, 2**40, 1):
            try:
                flow.set_num_threads(count)
            except (RuntimeError, TypeError):
                pass
            assert (flow.ones(512, 512) @ flow.ones(512, 512)).exp2().numel() == 1 << 18
            assert flow.ones(1 << 22).sum().item() == 1 << 22
        print(flow.get_num_threads())
    """)
    assert (result.returncode, result.stdout) == (0, "1\n"), result.stderr


def test_a_stream_whose_thread_cannot_start_is_an_error_and_starts_later(run_script):
    finished = run_script("""
        import resource

        limits = resource.getrlimit(resource.RLIMIT_AS)
        pages = int(open("/proc/self/statm").read().split()[0])
        # Less than a thread's stack.
        room = pages * resource.getpagesize() + (1 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (room, limits[1]))
        try:
            flow.ones(20000)
        except RuntimeError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        print(flow.ones(20000).sum().item())
    """)
    assert "cannot start a thread for the stream cpu" in finished.stdout, finished.stderr
    assert finished.stdout.endswith("20000.0\n")
