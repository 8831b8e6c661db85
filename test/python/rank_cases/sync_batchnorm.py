"""SyncBatchNorm against ordinary batch normalization, in float64, of the ranks' batches joined."""

import numpy as np

import oneflow as flow
from oneflow import distributed as dist
from oneflow import nn
from rank_cases import assert_close, case, numbers
from rank_cases.expect import raises

CHANNELS = 4


def compare(me, sizes, spatial=(), dtype=flow.float64, tolerance=1e-9, centre=0.0, **options):
    """`sizes` has each rank's batch size. Compares two steps, and then evaluation."""
    layer_dtype = options.pop("layer_dtype", dtype)
    synced = nn.SyncBatchNorm(CHANNELS, **options, device=me.device, dtype=layer_dtype)
    plain = (nn.BatchNorm1d if len(spatial) < 2 else nn.BatchNorm2d)(CHANNELS, **options).double()
    for layer in (synced, plain):
        for parameter in layer.parameters():
            parameter.data.copy_(flow.tensor([0.5, -2.0, 0.0, 1.25]))
    rows = slice(sum(sizes[: me.rank]), sum(sizes[: me.rank + 1]))
    shape = (sum(sizes), CHANNELS, *spatial)

    # Without running statistics, evaluation is by each rank's own batch.
    for step in range(3 if synced.track_running_stats else 2):
        whole = flow.tensor(numbers(step, *shape) + centre).to(dtype).double().requires_grad_()
        seed = flow.tensor(numbers(step + 10, *shape)).to(dtype)
        local = whole.detach()[rows].to(me.device, dtype, copy=True).requires_grad_()
        expected, output = plain.train(step < 2)(whole), synced.train(step < 2)(local)
        expected.backward(seed.double())
        output.backward(seed[rows].to(me.device))
        assert output.dtype == dtype
        assert_close([output, local.grad], [expected[rows], whole.grad[rows]], tolerance)
        assert_close(list(synced.buffers()), list(plain.buffers()), tolerance)
    for ours, theirs in zip(synced.parameters(), plain.parameters(), strict=True):
        dist.all_reduce(ours.grad)
        assert_close(ours.grad, theirs.grad, 10 * tolerance)


@case
def even_batches(me):
    compare(me, [2] * me.size, (3, 5))


@case
def uneven_batches(me):
    compare(me, [5, 2, 9, 3][: me.size], (3,))


@case
def one_value_on_each_rank(me):
    compare(me, [1] * me.size)


@case
def a_rank_with_an_empty_batch(me):
    compare(me, [0, 3, 0, 1][: me.size], (2, 2))


@case
def every_rank_with_an_empty_batch(me):
    compare(me, [0] * me.size, (2, 2))


@case
def options(me):
    compare(me, [3] * me.size, affine=False, momentum=None)
    compare(me, [3] * me.size, track_running_stats=False, eps=0.1)


@case
def a_mean_far_from_zero(me):
    # The mean of the squares less the square of the mean would have no correct digit here.
    compare(me, [16] * me.size, (4, 4), flow.float32, 2e-2, centre=1e4)


@case
def half_precision(me):
    compare(me, [4] * me.size, (3, 3), flow.bfloat16, 5e-2, layer_dtype=flow.float32)
    compare(me, [4] * me.size, (3, 3), flow.float16, 1e-2)


@case
def one_value_in_all_is_an_error_on_every_rank(me):
    with raises(ValueError, "more than 1 value"):
        nn.SyncBatchNorm(2, device=me.device)(flow.ones(int(me.rank == 0), 2, device=me.device))


@case
def only_the_group_counts(me):
    members = [me.last - 1, me.last]
    group = dist.new_group(members)
    if me.rank in members:
        layer = nn.SyncBatchNorm(1, momentum=1.0, process_group=group).to(me.device).double()
        layer(me.tensor([[float(me.rank)]]))
        assert_close(layer.running_mean, np.array([me.last - 0.5]))


@case
def a_second_derivative_is_refused(me):
    input = me.tensor(numbers(me.rank, 3, 2)).requires_grad_()
    output = nn.SyncBatchNorm(2).to(me.device).double()(input)
    (gradient,) = flow.autograd.grad(output.pow(3).sum(), input, create_graph=True)
    with raises(RuntimeError, "differentiate twice"):
        gradient.sum().backward()
