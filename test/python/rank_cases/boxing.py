"""Every pair of placement and SBP: values, gradients, the collective and the bytes sent."""

import itertools

import numpy as np

import oneflow as flow
from rank_cases import assert_close, case, numbers
from rank_cases.spreads import (
    B,
    P,
    S,
    assert_holds,
    boxing_steps,
    every_sbp,
    line,
    meshes,
    naming,
    shard_of,
    spread,
    total_sent,
)

# Even on any mesh here; uneven on any; and with empty shards.
EVEN, UNEVEN, SPARSE = (12, 12), (7, 5), (1, 3)


def check_pair(me, shape, source, source_sbp, target, target_sbp, gradient_sbp):
    value, weight = numbers(0, *shape), numbers(1, *shape)
    with naming(shape, source, source_sbp, target, target_sbp, gradient_sbp):
        x = spread(me, value, source, source_sbp, requires_grad=True)
        y = x.to_global(target, target_sbp)
        assert_holds(me, y, value, target, target_sbp)
        y.backward(spread(me, weight, target, gradient_sbp))
        assert_holds(me, x.grad, weight, source, source_sbp)
        # Boxing has left its input alone.
        if (shard := shard_of(value, source, source_sbp, me.rank)) is not None:
            assert_close(x.to_local(), shard)


def walk(me, source, target, shapes):
    # The gradient arrives in each SBP in turn. The cycle's length is odd, so it drifts.
    arrivals = itertools.cycle([*every_sbp(target, 2), every_sbp(target, 2)[1]])
    for shape, before, after in itertools.product(
        shapes, every_sbp(source, 2), every_sbp(target, 2)
    ):
        check_pair(me, shape, source, before, target, after, next(arrivals))


@case
def every_pair_of_sbps(me):
    for placement in meshes(me):
        walk(me, placement, placement, (EVEN, UNEVEN, SPARSE))


@case
def every_pair_between_placements(me):
    ranks = list(me.everyone)
    half = me.size // 2
    pairs = [
        (ranks[:half], ranks[half:]),
        (ranks, ranks[::-1]),
        (ranks[:-1], ranks[1:]),
        (ranks, ranks[-1:]),
        (ranks[:1], ranks),
    ]
    if me.size == 4:
        pairs += [([[0, 1], [2, 3]], [3, 1, 0]), ([[0, 1]], [[2], [3]])]
    for source, target in pairs:
        source, target = (flow.placement(me.device, each) for each in (source, target))
        walk(me, source, target, (UNEVEN, SPARSE) if source.ranks.ndim == 1 else (UNEVEN,))
    if me.size == 4:
        square = flow.placement(me.device, [[0, 1], [2, 3]])
        walk(me, square, flow.placement(me.device, [[3, 1], [0, 2]]), (UNEVEN,))


@case
def every_pair_between_devices(me):
    if me.device == "cpu":
        return
    for ranks in ([0, 1], [1]):
        host = flow.placement("cpu", ranks)
        walk(me, host, line(me), (UNEVEN,))
        walk(me, line(me), host, (EVEN,))


def steps_and_bytes(me, shape, source, before, target, after):
    x = spread(me, numbers(0, *shape), source, before)
    with boxing_steps() as steps:
        x.to_global(target, after)
    return [step.name for step in steps], total_sent(steps)


@case
def each_pair_uses_its_collective(me):
    k, size = me.size, 8 * np.prod(EVEN)
    table = {
        (P, B): ("all_reduce", 2 * (k - 1) * size),
        (P, S(0)): ("reduce_scatter", (k - 1) * size),
        (P, S(1)): ("reduce_scatter", (k - 1) * size),
        (S(0), B): ("all_gather", (k - 1) * size),
        (S(1), B): ("all_gather", (k - 1) * size),
        (S(0), S(1)): ("all_to_all", (k - 1) * size // k),
        (S(1), S(0)): ("all_to_all", (k - 1) * size // k),
        (B, S(0)): ("slice", 0),
        (B, P): ("keep_first", 0),
        (S(1), P): ("pad_zeros", 0),
    }
    for (before, after), (name, sent) in table.items():
        with naming(before, after):
            assert steps_and_bytes(me, EVEN, line(me), before, line(me), after) == ([name], sent)


@case
def uneven_shards_send_only_what_others_lack(me):
    k, size = me.size, 8 * np.prod(UNEVEN)
    rows, columns = ([len(part) for part in np.array_split(range(n), k)] for n in UNEVEN)
    for before, after, sent in [
        (S(0), B, (k - 1) * size),
        (P, S(0), (k - 1) * size),
        (S(0), S(1), size - 8 * np.dot(rows, columns)),
    ]:
        found = steps_and_bytes(me, UNEVEN, line(me), before, line(me), after)
        assert found == (["slice_boxing"], sent), (before, after, found)


@case
def disjoint_placements_send_each_element_once_per_receiver(me):
    half, size = me.size // 2, 8 * np.prod(UNEVEN)
    source = flow.placement(me.device, list(range(half)))
    target = flow.placement(me.device, list(range(half, me.size)))
    receivers = me.size - half
    for before, after, sent in [
        (S(0), S(1), size),
        (B, S(0), size),
        (B, B, size * receivers),
        (S(1), B, size * receivers),
        (P, S(0), size * half),
        (B, P, size),
    ]:
        found = steps_and_bytes(me, UNEVEN, source, before, target, after)
        assert found == (["slice_boxing"], sent), (before, after, found)


@case
def a_mesh_is_boxed_one_axis_at_a_time(me):
    if me.size != 4:
        return
    square, size = meshes(me)[1], 8 * np.prod(EVEN)
    for before, after, names, sent in [
        ((S(0), P), (S(0), B), ["all_reduce"], 2 * size),
        ((S(0), S(1)), (B, S(1)), ["all_gather"], size),
        ((S(0), S(0)), (B, B), ["all_gather", "all_gather"], 3 * size),
        # The slice comes first, which halves the all-reduce.
        ((P, B), (B, S(1)), ["slice", "all_reduce"], 2 * size),
        ((S(0), S(1)), (S(1), S(0)), ["slice_boxing"], size // 2),
    ]:
        found = steps_and_bytes(me, EVEN, square, before, square, after)
        assert found == (names, sent), (before, after, found)


@case
def every_dtype_and_odd_shape_is_boxed(me):
    for dtype, shape in itertools.product(
        ("bool", "uint8", "int16", "int32", "int64", "float16", "float32"),
        ((), (0, 3), (5,), (2, 3, 4)),
    ):
        value = np.asarray(np.abs(numbers(2, *shape) * 3).round().astype(dtype))
        for before, after in itertools.permutations(every_sbp(line(me), len(shape))[:3], 2):
            with naming(dtype, shape, before, after):
                y = spread(me, value, line(me), before).to_global(sbp=after)
                np.testing.assert_array_equal(y.numpy(), value, strict=True)


@case
def grad_sbp_boxes_the_gradient_on_its_way(me):
    x = spread(me, numbers(0, *EVEN), line(me), B, requires_grad=True)
    seen = []
    hidden = x * 2
    hidden.register_hook(lambda grad: seen.append(grad.sbp))

    hidden.to_global(sbp=S(0), grad_sbp=S(1)).sum().backward()
    hidden = x * 2
    hidden.register_hook(lambda grad: seen.append(grad.sbp))
    hidden.to_global(grad_sbp=P).sum().backward()

    assert seen == [(S(1),), (P,)]
    assert_holds(me, x.grad, np.full(EVEN, 4.0), line(me), B)


@case
def boxing_is_differentiable_twice(me):
    value = numbers(0, *UNEVEN)
    x = spread(me, value, line(me), S(0), requires_grad=True)
    moved = x.to_global(sbp=P).to_global(flow.placement(me.device, [me.last]), B)

    (first,) = flow.autograd.grad((moved**3).sum(), x, create_graph=True)
    (second,) = flow.autograd.grad((first * first).sum(), x)

    assert_close(second.numpy(), 36 * value**3)
