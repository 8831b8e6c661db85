"""Runs a program with the fusion pass on and off: see the note in oneflow/passes/fusion.cpp."""

import collections
import contextlib

import numpy as np

import oneflow as flow

# The pass takes up a program the third time that it sees it.
RUNS = 4
# A busy machine can cut a window short, which may leave nothing to fuse.
MOST_RUNS = 40


@contextlib.contextmanager
def fusion(enabled):
    """Yields a Counter, which afterwards holds how much each of the pass's counters rose."""
    previous, before = flow._C._set_pass("fusion", enabled), flow._C._counters()
    counts = collections.Counter()
    try:
        yield counts
    finally:
        flow._C._set_pass("fusion", previous)
    for name, value in flow._C._counters().items():
        if name.startswith("fusion."):
            counts[name.removeprefix("fusion.")] = value - before[name]


def bits_of(tensor):
    """All NaNs count as one."""
    values = (tensor.float() if tensor.dtype == flow.bfloat16 else tensor).numpy(force=True)
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), np.nan, values).view(f"u{values.itemsize}")
    return tensor.dtype, tensor.stride(), values


def run(enabled, program, describe):
    with fusion(enabled) as counts:
        results = [describe(result) for result in program()]
    return results, counts


def assert_fusion_is_invisible(program, describe=bits_of, **at_least):
    """Repeats the program until one run has the given counts, and returns that run's."""
    expected, idle = run(False, program, describe)
    assert not any(idle.values())
    for number in range(1, MOST_RUNS + 1):
        results, counts = run(True, program, describe)
        assert len(results) == len(expected)
        for position, (ours, plain) in enumerate(zip(results, expected, strict=True)):
            assert ours[:-1] == plain[:-1], f"result {position}"
            assert np.array_equal(ours[-1], plain[-1]), f"result {position}"
        if number >= RUNS and all(counts[name] >= least for name, least in at_least.items()):
            return counts
    raise AssertionError(f"expected {at_least}, but the last run counted {dict(counts)}")


def normal(device, *shape, seed=0, dtype=flow.float32):
    values = np.random.default_rng(seed).standard_normal(shape)
    return flow.tensor(values).to(dtype).to(device)
