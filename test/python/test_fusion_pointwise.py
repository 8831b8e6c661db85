"""Fused pointwise ops give the bits of the separate ones."""

import collections
import contextlib
import random

import numpy as np
import pytest

import oneflow as flow
import oneflow.nn.functional as F
from fusion_runs import assert_fusion_is_invisible, bits_of, fusion, normal

# Too many elements for a CPU op to run inline, and a whole number neither of packs nor of tiles.
SIDE = 131
FLOATS = [flow.float32, flow.float32, flow.bfloat16, flow.float16, flow.float64]


def square(device, seed=0, dtype=flow.float32):
    return normal(device, SIDE, SIDE, seed=seed, dtype=dtype)


def random_op(rng, pick, row):
    """A new tensor of floats, from those that pick() gives."""
    x, number = pick(), rng.uniform(-2, 2)
    ops = [
        lambda: x + pick(),
        lambda: x * pick(),
        lambda: x - number,
        lambda: number * x,
        lambda: x / (pick().abs() + 1),
        lambda: x * row,
        lambda: x + row[:, None],
        lambda: flow.add(x, pick(), alpha=number),
        lambda: flow.addcmul(x, pick(), pick(), value=number),
        lambda: rng.choice([F.relu, F.gelu, F.silu, flow.tanh, flow.sigmoid, flow.neg])(x),
        lambda: x.clamp(-1, abs(number)),
        lambda: flow.where(x > number, x, pick()),
        lambda: x.to(rng.choice(FLOATS)),
        lambda: ((x.clamp(-9, 9).nan_to_num() * 3).to(flow.int32) * 7 + 1).to(x.dtype),
        lambda: flow.full_like(x, number) + x,
        lambda: x.clone(),
        lambda: x.t(),
        lambda: (x.reshape(-1) * number).view(SIDE, SIDE),
        lambda: x - x.mean(1, keepdim=True),
        lambda: x.flip(0),
    ]
    return rng.choice(ops)()


def random_edit(rng, pick):
    x, number = pick(), rng.uniform(-2, 2)
    edits = [
        lambda: x.mul_(number),
        lambda: x.add_(pick()),
        lambda: x.relu_(),
        lambda: x.copy_(pick()),
        lambda: x.fill_(number),
        lambda: x[1:].add_(pick()[:-1]),
        lambda: x[:-1].mul_(number),
        lambda: x[:, 1:].sub_(number).tanh_(),
        lambda: x.t().add_(pick()),
    ]
    rng.choice(edits)()


def random_program(seed, inputs, row, others=()):
    rng = random.Random(seed)
    alive = [*others, *(x.clone() for x in inputs)]

    def pick():
        return alive[-1] if rng.random() < 0.5 else rng.choice(alive)

    for _ in range(rng.randint(5, 40)):
        if rng.random() < 0.25:
            random_edit(rng, pick)
            continue
        alive.append(random_op(rng, pick, row))
        if rng.random() < 0.8:
            del alive[rng.randrange(len(alive) - 1)]
    return alive


@pytest.mark.parametrize("batch", range(3))
def test_random_programs_keep_their_bits(device, batch):
    # On a GPU each new program is a compilation.
    count = 40 if device == "cpu" else 2
    total = collections.Counter()
    for seed in range(batch * count, (batch + 1) * count):
        dtype = FLOATS[seed % len(FLOATS)]
        inputs = [square(device, seed + i, dtype) for i in range(3)]
        row = normal(device, SIDE, dtype=dtype)
        total += assert_fusion_is_invisible(
            lambda seed=seed, inputs=inputs, row=row: random_program(seed, inputs, row),
            instructions_absorbed=1,
        )
    assert total["results_unwritten"] >= count


def test_a_long_chain_becomes_few_launches(device):
    start, step = square(device), square(device, 1)

    def chain():
        x = start
        for _ in range(320):
            x = x + step
        return [x]

    counts = assert_fusion_is_invisible(chain, instructions_absorbed=290, results_unwritten=290)
    assert counts["pointwise"] <= 30


def test_every_result_of_a_chain_may_be_kept(device):
    start = square(device)

    def chain():
        kept = [start]
        for _ in range(36):
            kept.append(kept[-1] * 1.5)
        return kept

    assert not assert_fusion_is_invisible(chain, instructions_absorbed=33)["results_unwritten"]


def test_large_operands_broadcast_and_change_dtype(device):
    x = normal(device, 6, 50, 256, dtype=flow.bfloat16)
    bias, gain = normal(device, 256), normal(device, 6, 50, 1)
    assert_fusion_is_invisible(
        lambda: [F.gelu((x + bias) * gain).half(), x.transpose(1, 2).contiguous() * 2 + 1],
        pointwise=2,
    )


def test_an_intermediate_can_be_kept_or_hooked_on_one_iteration(device):
    start = square(device)

    def iterations():
        seen = []
        for step in range(8):
            x = (start + step).requires_grad_()
            middle = (x * 2).sin()
            if step == 5:
                seen.append(middle.detach())
            if step == 6:
                middle.register_hook(seen.append)
            y = (middle + 1) * 3
            del middle
            y.backward(start)
            seen += [y, x.grad]
        return seen

    assert_fusion_is_invisible(iterations, instructions_absorbed=32, results_unwritten=16)


def test_changing_numbers_and_shapes_need_no_new_program(device):
    x = normal(device, 200, 200)

    def step(number):
        return [((x[: 200 - number] * (0.5 + number)) - number).clamp(max=1.0 * number)]

    assert_fusion_is_invisible(lambda: step(0), instructions_absorbed=2)
    for number in range(1, 6):
        counts = assert_fusion_is_invisible(lambda n=number: step(n), instructions_absorbed=2)
        assert not counts["programs"]


def test_ops_that_never_repeat_make_no_programs(device):
    rng, x = random.Random(0), square(device)
    ops = [flow.sin, flow.cos, flow.tanh, flow.sigmoid, flow.abs, flow.neg, flow.atan, flow.erf]
    with fusion(True) as counts:
        for _ in range(100):
            for _ in range(12):
                x = rng.choice(ops)(x)
            x = x.flip(0)
    assert counts["not_yet_worthwhile"] > 0
    assert counts["programs"] <= 2


def test_overlapping_views_see_each_others_writes(device):
    start = normal(device, 20001)

    def shifts():
        x = start * 1
        first, second = x[:-1], x[1:]
        first.mul_(2)
        after = second + 1
        second.sub_(after * 0.5)
        return [x, after, first * 3 + second, x.view(flow.int32) + 1]

    assert_fusion_is_invisible(shifts, instructions_absorbed=2)


def test_an_op_is_not_hoisted_over_one_that_it_conflicts_with(device):
    start = square(device)

    def crossing():
        x, other = start * 2, start.flip(0)
        total = x.sum(0)
        x.add_(1)
        y = x.cos()
        other.copy_(y.flip(1))
        return [total, y * other, x]

    assert_fusion_is_invisible(crossing, pointwise=1)


def test_an_intermediate_that_another_stream_reads_is_written(device):
    start = square(device)

    def copied():
        middle = start * 2
        on_host = middle.to("cpu", non_blocking=True, copy=True)
        result = middle.exp() + 1
        del middle
        return [result, on_host]

    assert_fusion_is_invisible(copied, pointwise=1)


@pytest.mark.cuda
def test_counters_that_are_far_apart_share_a_launch():
    x = square("cuda")

    def counting():
        counters = list(flow.arange(20, device="cuda").unbind())
        counters = [counter.clone() for counter in counters]
        for counter in counters:
            counter += 1
            x.sum(0)
        return counters

    assert_fusion_is_invisible(counting, instructions_absorbed=30)


def test_an_integer_division_by_zero_in_a_chain_is_reported():
    numerators, zeros = flow.ones(SIDE, SIDE, dtype=flow.int64), flow.zeros(SIDE, SIDE).long()
    for _ in range(5):
        before = numerators * 2 + 1
        after = before // zeros + 1
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            after.numpy()
        assert before.sum().item() == 3 * SIDE * SIDE


def bits_or_error(tensor):
    try:
        return bits_of(tensor)
    except IndexError:
        return "unreadable", None, np.zeros(0)


def test_a_late_error_in_a_chain_spoils_only_what_depends_on_it(device):
    start, table = square(device), flow.arange(10.0, device=device)
    index = flow.full((SIDE, SIDE), 10, device=device)

    def failing():
        old, twice = start.clone(), start.clone()
        bad = table[index]
        healthy = start * 2 + 1
        twice.add_(healthy)
        mixed = (healthy.sin() + bad) * 3
        twice.add_(mixed)
        old.add_(mixed * 2).relu_()
        edited = (bad * 2).relu_()
        with pytest.raises(IndexError):
            flow._C._synchronize(flow.device(device))
        results = [healthy, old, twice, mixed, edited]
        readable = [bits_or_error(result)[0] != "unreadable" for result in results]
        assert readable == [True, True, True, False, False]
        assert flow.equal(old, start)
        return results

    try:
        assert_fusion_is_invisible(failing, bits_or_error, pointwise=1)
    finally:
        with contextlib.suppress(IndexError):
            flow._C._synchronize(flow.device(device))


def test_a_late_error_spoils_the_same_results_of_random_programs(device):
    inputs, row = [square(device, i) for i in range(3)], normal(device, SIDE)
    index = flow.full((SIDE, SIDE), SIDE, device=device)

    def failing(seed):
        results = random_program(seed, inputs, row, [row[index]])
        with pytest.raises(IndexError):
            flow._C._synchronize(flow.device(device))
        return results

    total = collections.Counter()
    for seed in range(30 if device == "cpu" else 4):
        total += assert_fusion_is_invisible(lambda seed=seed: failing(seed), bits_or_error)
    assert total["pointwise"] > 0


def test_running_out_of_memory_in_a_chain_loses_no_earlier_op(run_script):
    finished = run_script(
        """
        import resource

        def step(x):
            x.add_(1)
            narrow = x.to(flow.int8)
            return narrow, x.double()

        def fusions():
            return flow._C._counters()["fusion.instructions_absorbed"]

        small, large = flow.zeros(20000), flow.zeros(1 << 25)
        while fusions() < 8:
            step(small)[1].sum().item()
        pages = int(open("/proc/self/statm").read().split()[0])
        limit = pages * resource.getpagesize() + (128 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        before = fusions()
        for count in range(1, 20):
            narrow, wide = step(large)
            try:
                wide[0].item()
            except flow.OutOfMemoryError as error:
                print(str(error).partition(":")[0], large[-1].item() == narrow[-1].item() == count)
            del narrow, wide
            if fusions() > before:
                print("fused")
                break
        """
    )
    assert set(finished.stdout.splitlines()) == {"double True", "fused"}, finished.stderr


def test_the_environment_switches_the_pass_off(run_script, monkeypatch):
    monkeypatch.setenv("ONEFLOW_FUSION_PASS", "0")
    finished = run_script(
        """
        x = flow.ones(20000)
        for _ in range(400):
            x = x + 1
        print(x[0].item(), flow._C._counters()["fusion.pointwise"])
        """
    )
    assert finished.stdout.split() == ["401.0", "0"], finished.stderr
