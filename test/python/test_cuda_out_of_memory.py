"""These fill the GPU, so nothing else may be using it while they run."""

import contextlib

import pytest
import torch

import oneflow as flow
import shortages

pytestmark = pytest.mark.cuda

GIB = 1 << 30


@pytest.fixture(autouse=True)
def empty_caches():
    flow.cuda.empty_cache()
    yield
    flow.cuda.empty_cache()
    torch.cuda.empty_cache()


def ones(size):
    return flow.ones(size // 4, device="cuda")


def hold_all_but(size):
    """Takes memory that oneflow's own count knows nothing of."""
    # Loads the kernels while there is room for them.
    ones(1 << 20).add_(1).mul(2).max().item()
    return torch.empty(torch.cuda.mem_get_info()[0] - size, dtype=torch.uint8, device="cuda")


def test_more_than_the_gpu_has_is_refused_at_the_call():
    total = flow.cuda.get_device_properties().total_memory
    with pytest.raises(flow.OutOfMemoryError, match=r"ones: cuda:\d+ is out of memory"):
        ones(total + GIB)
    assert ones(GIB).max().item() == 1


def test_live_tensors_count_towards_a_refusal_at_the_call():
    size = flow.cuda.get_device_properties().total_memory * 6 // 10
    first = ones(size)
    with pytest.raises(flow.cuda.OutOfMemoryError):
        first + 1
    assert first[-1].item() == 1
    del first
    assert ones(size).add_(1)[-1].item() == 2


def test_memory_held_by_someone_else_gives_a_late_error_and_then_a_right_retry():
    kept = ones(1 << 20)
    held = hold_all_but(2 * GIB)
    large = ones(4 * GIB)
    kept.add_(large[: len(kept)])
    with pytest.raises(flow.OutOfMemoryError, match=r"(?s)ones: .*test_cuda_out_of_memory\.py:"):
        flow.cuda.synchronize()
    with pytest.raises(flow.OutOfMemoryError, match="no value"):
        large[0].item()
    assert kept.max().item() == 1
    assert ones(GIB // 2).mul(2).max().item() == 2
    del held
    torch.cuda.empty_cache()
    assert ones(4 * GIB).mul(2).max().item() == 2


def test_the_cache_is_given_back_before_giving_up():
    held = hold_all_but(4 * GIB)
    pieces = [ones(GIB // 2) for _ in range(6)]
    del pieces
    assert ones(3 * GIB).max().item() == 1
    del held


def test_a_queue_that_runs_far_ahead_needs_only_the_memory_of_one_step():
    held = hold_all_but(4 * GIB)
    host = flow.ones(GIB // 8).pin_memory()
    total = ones(GIB // 2)
    for _ in range(40):
        total = total + host.cuda(non_blocking=True)
    assert total.max().item() == 41
    del held


def test_a_training_step_that_runs_out_can_be_retried_with_a_smaller_batch():
    def build():
        flow.manual_seed(0)
        nn = flow.nn
        layers = [nn.Conv2d(8, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 8, 3, padding=1)]
        model = nn.Sequential(*layers).cuda()
        return model, flow.optim.SGD(model.parameters(), 0.1, momentum=0.9)

    def step(model, optimizer, batch):
        optimizer.zero_grad()
        loss = model(flow.ones(batch, 8, 128, 128, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    undisturbed, disturbed = build(), build()
    expected = [step(*undisturbed, 2) for _ in range(3)]
    losses = [step(*disturbed, 2)]
    held = hold_all_but(2 * GIB)
    with pytest.raises(flow.OutOfMemoryError):
        step(*disturbed, 1024)
    losses += [step(*disturbed, 2) for _ in range(2)]
    assert losses == pytest.approx(expected, rel=1e-4)
    del held


@pytest.mark.parametrize("case", shortages.CASES)
def test_steps_that_run_out(case):
    @contextlib.contextmanager
    def only_room_for(size):
        flow.cuda.empty_cache()
        held = hold_all_but(size)
        yield
        del held
        torch.cuda.empty_cache()

    case("cuda", only_room_for)
