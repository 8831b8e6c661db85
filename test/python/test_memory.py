"""Memory stays bounded, comes back, and running out of it is an error to recover from."""

import gc

import pytest

import jobs
import oneflow as flow

MIB = 1 << 20


def stats(device):
    return flow._C._memory_stats(flow.device(device))


def test_more_than_there_is_raises_at_the_call_and_a_smaller_retry_is_right(device):
    row = flow.ones(1 << 22, device=device)
    for too_large in (lambda: row.new_zeros(1 << 44), lambda: row[:, None] + row):
        with pytest.raises(flow.OutOfMemoryError, match="out of memory"):
            too_large()
    assert (row[:100, None] + row[:100]).sum().item() == 20000


def test_memory_that_the_system_refuses_is_a_late_error_to_recover_from(run_script):
    result = run_script("""
        import resource
        kept = flow.ones(1 << 20).add_(1)
        kept.sum().item()
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (256 << 20), resource.RLIM_INFINITY))
        kept.add_(flow.ones(1 << 27)[: 1 << 20])
        try:
            kept.sum().item()
        except flow.OutOfMemoryError as error:
            print("script.py:8" in str(error))
        print(kept.max().item(), flow.ones(1 << 24).sum().item())
    """)
    assert (result.returncode, result.stdout) == (0, "True\n2.0 16777216.0\n"), result.stderr


def test_changing_shapes_that_are_never_read_keep_the_cache_bounded(device):
    gc.collect()
    flow.cuda.empty_cache()
    before = stats(device)
    flow._C._reset_peak_memory(flow.device(device))
    # About 1.5 GB in all.
    for step in range(60):
        flow.ones(2 * MIB + step * 40000, device=device).neg()
    assert stats(device).peak_reserved < before.reserved + 256 * MIB
    flow.cuda.empty_cache()
    after = stats(device)
    assert (after.allocated, after.reserved) == (before.allocated, before.reserved)


def test_the_queue_is_bounded(device):
    x, longest = flow.zeros(1 << 16, device=device), 0
    for _ in range(12000):
        x.add_(1)
        longest = max(longest, flow._C._queued_instructions(x.device))
    assert longest <= 4096
    assert x[-1].item() == 12000


def test_training_steps_leave_nothing_behind_for_the_collector(device):
    nn = flow.nn
    model = nn.Sequential(nn.Conv2d(4, 16, 3), nn.BatchNorm2d(16), nn.ReLU(True)).to(device)
    optimizer = flow.optim.Adam(model.parameters())
    figures = []
    gc.collect()
    gc.disable()
    try:
        for _ in range(5):
            optimizer.zero_grad()
            model(flow.ones(8, 4, 32, 32, device=device))[:, 1:].exp().mul(2).mean().backward()
            optimizer.step()
            figures.append(stats(device).allocated)
    finally:
        gc.enable()
    assert len(set(figures)) == 1


def test_a_refusal_at_the_call_lists_the_largest_holders(device):
    kept = [flow.zeros(50 * MIB, dtype=flow.uint8, device=device) for _ in range(3)]
    with pytest.raises(flow.OutOfMemoryError) as error:
        flow.zeros(1 << 44, device=device)
    assert f"\n    150.00 MiB in 3 tensors from zeros at {__file__}:" in str(error.value)
    del kept
    with pytest.raises(flow.OutOfMemoryError) as error:
        flow.zeros(1 << 44, device=device)
    assert "150.00 MiB" not in str(error.value)


def test_steps_that_run_out_of_host_memory(run_script):
    source = """
        import contextlib, resource
        import shortages

        @contextlib.contextmanager
        def only_room_for(size):
            flow.cuda.empty_cache()
            mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (mapped + size, resource.RLIM_INFINITY))
            yield
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)

        for case in shortages.CASES:
            case("cpu", only_room_for)
    """
    result = run_script(source, jobs.ENVIRONMENT)
    assert result.returncode == 0, result.stderr
