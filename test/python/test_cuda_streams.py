"""Copies, compute and the host all run side by side, and the results do not show it."""

import os

import numpy as np
import pytest

import oneflow as flow

pytestmark = pytest.mark.cuda


def keep_busy(products=100):
    """Queues matrix products that take a GPU a few milliseconds each. The result is all ones."""
    size = 4096
    average, result = flow.full((size, size), 1 / size, device="cuda"), flow.ones(size, size).cuda()
    for _ in range(products):
        result = result @ average
    return result


def recorded_event():
    event = flow.cuda.Event(enable_timing=True)
    event.record()
    return event


def device_milliseconds(*jobs):
    flow.cuda.synchronize()
    start = recorded_event()
    for job in jobs:
        job()
    return start.elapsed_time(recorded_event())


@pytest.mark.parametrize("direction", ["to the GPU", "to the host"])
def test_event_times_show_a_pinned_copy_overlapping_compute(direction):
    host = flow.ones(64 << 20).pin_memory()
    gpu = host.cuda()
    target, source = (gpu, host) if direction == "to the GPU" else (host, gpu)
    matrix = flow.ones(4096, 4096, device="cuda")

    def copy():
        for _ in range(8):
            target.copy_(source, non_blocking=True)

    def compute():
        for _ in range(16):
            matrix @ matrix

    # Other users of the GPU can only add time, so the least of several is the true one.
    rounds = [
        [device_milliseconds(*jobs) for jobs in ([copy], [compute], [compute, copy])]
        for _ in range(6)
    ]
    copying, computing, both = np.min(rounds, axis=0)
    assert both < copying + computing - 0.5 * min(copying, computing), rounds


def test_a_round_trip_of_copies_does_not_wait_for_unrelated_compute():
    host = flow.arange(1 << 20).pin_memory()
    # The first round loads the kernels and fills the caches, which may wait for the device.
    for _ in range(2):
        flow.cuda.synchronize()
        busy = keep_busy(300)
        computed = recorded_event()
        back = host.cuda(non_blocking=True).cpu()
        overtook = not computed.query()
    assert overtook
    assert flow.equal(back, host)
    assert busy[0, 0].item() == 1


def test_item_returns_before_backward_has_finished():
    class SlowBackward(flow.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2 * keep_busy(300)[0, 0]

    for _ in range(2):
        x = flow.ones(8, device="cuda", requires_grad=True)
        loss = SlowBackward.apply(x).sum()
        loss.backward()
        finished = recorded_event()
        assert loss.item() == 16
        overtook = not finished.query()
        assert x.grad.tolist() == [2] * 8
    assert overtook


# Compute has yet to read each batch when the batch is dropped and the next one is copied in.
RELEASE_RACE = """
    batches = [flow.full((1 << 20,), float(value)).pin_memory() for value in range(1, 5)]
    matrix = flow.ones(4096, 4096, device="cuda")
    for _ in range(2):
        flow.cuda.synchronize()
        for _ in range(100):
            matrix @ matrix
        means = [batch.cuda(non_blocking=True).mean() for batch in batches]
    print([mean.item() for mean in means])
"""


def test_a_block_is_not_reused_while_another_stream_has_yet_to_read_it(run_script):
    result = run_script(RELEASE_RACE)
    assert result.stdout == "[1.0, 2.0, 3.0, 4.0]\n", result.stderr


def test_the_release_race_is_lost_without_the_soft_sync(run_script):
    result = run_script(RELEASE_RACE, env={**os.environ, "ONEFLOW_DEBUG_SKIP_RELEASE_SYNC": "1"})
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("[") and result.stdout != "[1.0, 2.0, 3.0, 4.0]\n"


@pytest.mark.parametrize("pinned", [True, False])
def test_a_non_blocking_copy_delivers_the_values_from_before_a_later_write(pinned):
    source = flow.ones(1 << 22)
    source = source.pin_memory() if pinned else source
    # The copy has to wait for the compute that writes its target.
    target = keep_busy(20).view(-1)[: 1 << 22].mul_(5)
    target.copy_(source, non_blocking=True)
    source.zero_()
    assert (target.min().item(), target.max().item(), source.max().item()) == (1, 1, 0)


def test_a_copy_has_read_a_numpy_array_when_the_call_returns():
    array = np.ones(1 << 22, np.float32)
    keep_busy(20)
    copied = flow.from_numpy(array).cuda(non_blocking=True)
    array[:] = 0
    assert copied.min().item() == 1


def test_a_non_blocking_copy_to_the_host_is_right_without_a_synchronize():
    source = keep_busy(20) * 3
    host = source.to("cpu", non_blocking=True)
    source.zero_()
    assert host.is_pinned()
    assert (host.numpy() == 3).all()


def test_a_random_program_of_copies_and_arithmetic_equals_numpy():
    rng = np.random.default_rng(0)
    size = 1 << 18
    arrays = [rng.integers(0, 100, size) for _ in range(9)]
    places = [flow.Tensor.clone, flow.Tensor.pin_memory, flow.Tensor.cuda] * 3
    tensors = [place(flow.tensor(array)) for place, array in zip(places, arrays, strict=True)]
    for _ in range(600):
        i, j, action = rng.integers(9), rng.integers(9), rng.integers(3)
        moved = tensors[j].to(tensors[i].device, non_blocking=True)
        if action == 0:
            tensors[i].copy_(tensors[j], non_blocking=True)
            arrays[i] = arrays[j]
        elif action == 1:
            tensors[i].add_(moved).remainder_(1009)
            arrays[i] = (arrays[i] + arrays[j]) % 1009
        else:
            tensors[i], arrays[i] = places[i](moved + 1), arrays[j] + 1
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_array_equal(tensor.cpu().numpy(), array)


def test_an_event_is_pending_until_the_work_before_it_is_done():
    assert flow.cuda.Event().query()
    keep_busy(1)
    start = recorded_event()
    keep_busy(300)
    end = recorded_event()
    assert not end.query()
    end.synchronize()
    assert start.query() and end.query()
    assert start.elapsed_time(end) > 0


def test_only_recorded_timing_events_can_be_timed():
    untimed = flow.cuda.Event()
    untimed.record()
    with pytest.raises(ValueError, match="enable_timing"):
        untimed.elapsed_time(recorded_event())
    with pytest.raises(ValueError, match="recorded"):
        recorded_event().elapsed_time(flow.cuda.Event(enable_timing=True))
