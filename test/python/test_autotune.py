"""Tuned plans, and the switches for results that are the same in every run."""

import json
import os
import textwrap

import numpy as np
import pytest
import torch

import oneflow as flow

# Small whole numbers make every plan's result exact, TF32 and all.
PRELUDE = """
import json
F = flow.nn.functional

def run(device, batch):
    generator = flow.Generator().manual_seed(batch)
    shapes = (batch, 8, 6, 6), (16, 8, 1, 1), (24, 576), (25,)
    leaves = [flow.randint(-1, 2, shape, generator=generator).float() for shape in shapes]
    x, kernel, weight, bias = leaves = [leaf.to(device).requires_grad_() for leaf in leaves]
    # The product adds to a copy of a bias that is not aligned.
    y = F.linear(F.conv2d(x, kernel).flatten(1), weight, bias[1:])
    y.sum().backward()
    return [result.tolist() for result in (y, *(leaf.grad for leaf in leaves))]

def train(batches):
    for batch in batches:
        assert run("cuda", batch) == run("cpu", batch)
    counters = flow._C._counters()
    print(json.dumps([counters[f"autotune.problems_{what}"] for what in ("tuned", "recalled")]))
"""
# A convolution, a product, and two gradients of each.
PROBLEMS = 6


@pytest.fixture
def tuned_and_recalled(run_script, tmp_path):
    """Runs a script, and returns the two counts of problems after each of its calls of train()."""

    def run(source, autotune=""):
        env = os.environ | {"ONEFLOW_AUTOTUNE": autotune, "ONEFLOW_CACHE_DIR": str(tmp_path)}
        result = run_script(PRELUDE + textwrap.dedent(source), env)
        assert result.returncode == 0, result.stderr
        return [tuple(json.loads(line)) for line in result.stdout.splitlines()]

    return run


@pytest.mark.cuda
def test_recurring_problems_are_tuned_once_for_all_processes(tuned_and_recalled):
    assert tuned_and_recalled("""
        train(range(2, 8))
        flow.use_deterministic_algorithms(True)
        train([8] * 8)
        flow.use_deterministic_algorithms(False)
        flow.backends.cudnn.deterministic = True
        train([8] * 8)
        flow.backends.cudnn.deterministic = False
        train([8] * 8)
    """) == [(0, 0), (0, 0), (0, 0), (PROBLEMS, 0)]
    assert tuned_and_recalled("""
        flow.use_deterministic_algorithms(True)
        train([8])
        flow.use_deterministic_algorithms(False)
        train([8] * 8)
    """) == [(0, 0), (0, PROBLEMS)]
    assert tuned_and_recalled("train([8] * 8)", autotune="0") == [(0, 0)]


@pytest.fixture
def deterministic():
    flow.use_deterministic_algorithms(True)
    yield
    flow.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("deterministic")
def test_the_switch_can_be_read_and_takes_only_bools():
    assert flow.are_deterministic_algorithms_enabled()
    assert not flow.is_deterministic_algorithms_warn_only_enabled()
    flow.use_deterministic_algorithms(False, warn_only=True)
    assert flow.is_deterministic_algorithms_warn_only_enabled()
    for library in (torch, flow):
        with pytest.raises(TypeError, match="bool"):
            library.use_deterministic_algorithms("yes")
    assert not flow.are_deterministic_algorithms_enabled()


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int16", "bool"])
def test_repeated_indices_are_written_in_order(dtype, accumulate, device):
    random = np.random.default_rng(0)
    rows = random.integers(0, 6, 700)
    values = (random.normal(size=(700, 3)) * 10).astype(dtype)
    expected = random.normal(size=(7, 3)).astype(dtype)
    target = flow.tensor(expected, device=device)
    indices = (flow.tensor(rows, device=device),)
    target.index_put_(indices, flow.tensor(values, device=device), accumulate)
    for row, value in zip(rows, values, strict=True):
        expected[row] = expected[row] + value if accumulate else value
    np.testing.assert_array_equal(target.cpu().numpy(), expected)
