"""Making global tensors, reading them, their views, and what is refused."""

import copy
import pickle

import numpy as np

import oneflow as flow
from oneflow import nn
from oneflow.nn.parallel import DistributedDataParallel
from rank_cases import assert_close, case, numbers
from rank_cases.expect import raises
from rank_cases.spreads import (
    B,
    P,
    S,
    assert_holds,
    boxing_steps,
    communication,
    every_sbp,
    line,
    meshes,
    naming,
    shard_of,
    spread,
)


def placements(me):
    return [*meshes(me), flow.placement(me.device, list(me.everyone)[:0:-1])]


@case
def local_shards_make_a_global_tensor(me):
    value, weight = numbers(0, 7, 5), numbers(1, 7, 5)
    for placement in placements(me):
        for sbp in every_sbp(placement, 2):
            shard = shard_of(value, placement, sbp, me.rank)
            local = me.tensor(np.zeros(0) if shard is None else shard)
            local.requires_grad_(shard is not None)
            with naming(placement, sbp):
                made = local.to_global(placement, sbp)
                assert made.is_global and not made.is_local and local.is_local
                assert_holds(me, made, value, placement, sbp)
                (made * spread(me, weight, placement, [B] * len(sbp))).sum().backward()
                whole_terms = [B if each == P else each for each in sbp]
                assert_close(local.grad, shard_of(weight, placement, whole_terms, me.rank))


@case
def broadcast_takes_the_data_of_the_first_rank(me):
    local = me.tensor([float(me.rank)])
    backwards = flow.placement(me.device, list(me.everyone)[::-1])

    assert local.to_global(backwards, B).to_local().item() == me.last
    assert local.item() == me.rank
    made = flow.tensor([me.rank, 7], placement=backwards, sbp=S(0))
    assert made.tolist() == [me.last, 7]


@case
def without_check_meta_shards_are_taken_to_be_alike(me):
    local = me.tensor([[me.rank, 0.5]])

    made = local.to_global(line(me), S(0), check_meta=False)
    kept = local.to_global(line(me), S(0), copy=True)
    local.add_(1)

    assert made.tolist() == [[rank + 1, 1.5] for rank in me.everyone]
    assert kept.tolist() == [[rank, 0.5] for rank in me.everyone]


@case
def the_gradient_of_a_shard_is_a_shard_of_the_gradient(me):
    value = numbers(0, 7, 5)
    x = spread(me, value, line(me), S(0), requires_grad=True)

    x.to_local().square().sum().backward()

    assert_holds(me, x.grad, 2 * value, line(me), S(0))


@case
def replicas_get_one_gradient_from_local_code(me):
    x = spread(me, numbers(0, 3), line(me), B, requires_grad=True)

    (x.to_local() * (me.rank + 2)).sum().backward()

    assert_holds(me, x.grad, np.full(3, 2.0), line(me), B)


@case
def a_gradient_passes_local_code_on_ranks_outside_the_placement_too(me):
    value = numbers(0, 7, 5)
    first, last = (flow.placement(me.device, [rank]) for rank in (0, me.last))
    x = spread(me, value, first, B, requires_grad=True)

    local = x.sin().to_global(last).to_local().square()
    local.to_global(last, B).sum().backward()

    assert_holds(me, x.grad, np.sin(2 * value), first, B)


FACTORIES = [
    lambda **where: flow.randn(7, 5, **where),
    lambda **where: flow.rand(1, 3, dtype=flow.float64, **where),
    lambda **where: flow.randint(3, 90, (5, 4), **where),
    lambda **where: flow.normal(1.0, 2.0, (3, 3), **where),
    lambda **where: flow.randn(3, 5, 701, **where),
    lambda **where: flow.randperm(9, **where),
    lambda **where: flow.ones(7, 5, **where),
    lambda **where: flow.full((2, 5), 2.5, **where),
    lambda **where: flow.arange(2, 13, **where),
    lambda **where: flow.linspace(0, 1, 5, **where),
    lambda **where: flow.eye(5, 3, **where),
    lambda **where: flow.logspace(0, 1, 5, **where),
    lambda **where: flow.hann_window(5, **where),
    lambda **where: flow.tril_indices(3, 3, **where),
    lambda **where: flow.scalar_tensor(2, **where),
    lambda **where: flow.ones(1).new_tensor([1, 2, 3], **where),
    lambda **where: flow.tensor([[1, 2, 3], [4, 5, 6]], **where),
    lambda **where: flow.empty(7, 5, **where).uniform_(-1, 1),
    lambda **where: nn.init.kaiming_normal_(flow.empty(7, 5, **where)),
    lambda **where: nn.functional.dropout(flow.ones(7, 5, **where), 0.5),
    lambda **where: flow.randn_like(flow.zeros(5, 7, **where).t()),
]


@case
def a_seed_gives_the_one_process_values_under_every_sbp(me):
    for index, make in enumerate(FACTORIES):
        flow.manual_seed(index)
        expected, following = make(device=me.device), flow.rand(2, device=me.device)
        for placement in placements(me):
            for sbp in every_sbp(placement, expected.ndim):
                flow.manual_seed(index)
                with naming(index, placement, sbp):
                    made = make(placement=placement, sbp=sbp)
                    assert made.dtype == expected.dtype
                    np.testing.assert_array_equal(made.numpy(), expected.cpu().numpy())
                    assert flow.equal(flow.rand(2, device=me.device), following)


@case
def draws_beside_a_tensor_keep_every_rank_in_step(me):
    def draws(x):
        dropout = flow.nn.functional.dropout
        drawn = [dropout(x), dropout(x.T), flow.randn_like(x), flow.randn_like(x.T)]
        return [*drawn, flow.normal(x, 2.0), x.clone().exponential_(), flow.bernoulli(x, 0.5)]

    ones = np.ones((7, 5))
    flow.manual_seed(0)
    expected, following = draws(me.tensor(ones)), flow.randn(3, device=me.device)
    for placement in placements(me):
        for sbp in every_sbp(placement, 2):
            x = spread(me, ones, placement, sbp)
            flow.manual_seed(0)
            with naming(placement, sbp):
                for made, local in zip(draws(x), expected, strict=True):
                    np.testing.assert_allclose(made.numpy(), local.cpu().numpy(), atol=1e-9)
                assert flow.equal(flow.randn(3, device=me.device), following)
                # Each shard drops for itself here, yet all ranks move on alike.
                flow.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
                flow.distributed.all_gather_object(
                    after := [None] * me.size, flow.rand(2, device=me.device).tolist()
                )
                assert after == after[:1] * me.size


@case
def replicas_agree_however_the_ranks_are_seeded(me):
    flow.manual_seed(0)
    expected = flow.randn(6, device=me.device)
    flow.manual_seed(me.rank)

    made = flow.randn(6, placement=line(me), sbp=B)

    assert flow.equal(made.to_local(), expected)
    assert flow.initial_seed() == me.rank


@case
def every_rank_reads_the_logical_value(me):
    value = np.arange(6.0).reshape(3, 2)
    for placement in placements(me):
        for sbp in every_sbp(placement, 2):
            x = spread(me, value, placement, sbp, requires_grad=True)
            np.testing.assert_array_equal(x.numpy(), value)
            assert x.tolist() == value.tolist()
            assert (x.sum().item(), float(x[2, 1]), bool(x[0, 0])) == (15, 5, False)
            assert f"{x.max():.1f}" == "5.0"
    shown = repr(flow.tensor([1, 2], placement=flow.placement(me.device, [0, 1]), sbp=S(0)))
    assert " ".join(shown.split()) == (
        f'tensor([1, 2], placement=oneflow.placement(type="{me.device}", ranks=[0, 1]), '
        "sbp=(oneflow.sbp.split(dim=0),))"
    )


@case
def the_mean_of_uneven_and_empty_shards_and_a_row_of_them(me):
    two = flow.placement(me.device, [0, 1])
    for rows in (3, 1):
        value = numbers(rows, rows, 4)
        x = spread(me, value, two, S(0), requires_grad=True)
        assert_close(x.mean().numpy(), value.mean())
        assert_close(x.mean(0).numpy(), value.mean(0))
        x.mean().backward()
        assert_close(x.grad.numpy(), np.full_like(value, 1 / value.size))
    split = spread(me, np.arange(12).reshape(3, 4), two, S(0))
    assert repr(split[1]).startswith("tensor([4, 5, 6, 7],")


def write_through_views(x):
    row, column, flat = x[1], x[:, 2], x.view(-1)
    row.mul_(2)
    x[0, 1:3] = 5
    x.t()[3] += x[:, 0]
    column.sub_(1)
    flat[::3].neg_()
    x[x > 1.5] = 0.25
    x[[0, 2]] = x[[2, 0]] * 3
    x.detach()[2, 0].fill_(9) if not x.requires_grad else x.mul_(x[1].sum())
    return x + row * column.sum() + flat.view_as(x)


@case
def views_and_their_bases_see_each_others_changes(me):
    value = numbers(0, 3, 4)
    for tracked in (False, True):
        leaf = me.tensor(value).requires_grad_(tracked)
        expected = write_through_views(leaf * 1)
        if tracked:
            expected.square().sum().backward()
        for placement in placements(me):
            for sbp in every_sbp(placement, 2):
                x = spread(me, value, placement, sbp, tracked)
                with naming(placement, sbp, tracked):
                    result = write_through_views(x * 1)
                    assert_close(result.numpy(), expected)
                    if tracked:
                        result.square().sum().backward()
                        assert_close(x.grad.numpy(), leaf.grad)


@case
def a_change_that_needs_boxing_keeps_what_it_has_saved_for_backward(me):
    def change(x, exponent):
        whole, viewed, raised = x * 1, x * 1, x.exp().clone()
        whole.sigmoid_()
        viewed[0].tanh_()
        return whole + viewed + raised.pow_(exponent)

    values = numbers(0, 1, 4), numbers(1, 1, 4)
    leaves = [me.tensor(value).requires_grad_() for value in values]
    expected = flow.autograd.grad(change(*leaves).sum(), leaves)
    # Along an axis of one rank, and on a rank that holds all the rows, boxing copies nothing.
    for ranks in ([me.last], [[*me.everyone]], [*me.everyone]):
        placement = flow.placement(me.device, ranks)
        for sbp in every_sbp(placement, 2):
            sbps = sbp, [S(1)] * len(sbp)
            leaves = [spread(me, v, placement, s, True) for v, s in zip(values, sbps, strict=True)]
            with naming(placement, sbp):
                found = flow.autograd.grad(change(*leaves).sum(), leaves)
                assert_close([each.numpy() for each in found], expected)


@case
def a_change_through_a_view_of_the_shard_sends_nothing(me):
    x = spread(me, numbers(0, 12, 4), line(me), S(0), requires_grad=True)
    with boxing_steps() as steps:
        hidden = x * 1
        hidden.view(12, 2, 2)[:, 0].relu_()
        hidden.sum().backward()

    assert communication(steps) == []
    assert_close(x.grad.numpy(), np.where(np.arange(4) < 2, numbers(0, 12, 4) > 0, 1.0))


@case
def autograd_refuses_what_it_refuses_for_local_tensors(me):
    x = spread(me, numbers(0, 4, 4), line(me), S(0), requires_grad=True)
    with raises(RuntimeError, "leaf Variable"):
        x.add_(1)
    with raises(RuntimeError, "view of a leaf"):
        x[1].add_(1)
    result = x.exp()
    result.add_(1)
    with raises(RuntimeError, "modified by an inplace"):
        result.sum().backward()
    loss = x.square().sum()
    loss.backward()
    with raises(RuntimeError, "a second time"):
        loss.backward()


class Cube(flow.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3, x

    @staticmethod
    def backward(ctx, grad, unused):
        return 3 * ctx.saved_tensors[0] ** 2 * grad + unused


@case
def functions_hooks_and_checkpoints_take_global_tensors(me):
    from oneflow.utils.checkpoint import checkpoint

    def loss_of(x, weight):
        hidden = Cube.apply(x * 0.5)[0]
        hidden.retain_grad()
        hidden.register_hook(lambda grad: grad * 2)
        block = lambda h: nn.functional.dropout((h @ weight).tanh(), 0.25).softmax(0)  # noqa: E731
        flow.manual_seed(0)
        checkpoint(block, hidden, use_reentrant=False).square().sum().backward()
        return [x.grad, weight.grad, hidden.grad]

    values = numbers(0, 3, 4), numbers(1, 4, 5)
    expected = loss_of(*(me.tensor(value).requires_grad_() for value in values))
    for placement in (line(me), flow.placement(me.device, [me.last])):
        for sbps in ((S(0), B), (S(1), S(0)), (P, S(1))):
            leaves = [spread(me, v, placement, s, True) for v, s in zip(values, sbps, strict=True)]
            assert_close([grad.numpy() for grad in loss_of(*leaves)], expected)


@case
def tensors_made_on_its_device_are_global_too(me):
    x = flow.ones(3, 4, placement=line(me), sbp=S(1))

    made = [flow.arange(4, device=x.device), me.tensor([1, 2, 3, 4]).to(x.device), x.new_ones(4)]

    assert all((each.placement, each.sbp) == (line(me), (B,)) for each in made)
    assert (x + made[0]).tolist() == [[1, 2, 3, 4]] * 3
    assert (x.device.type, x.is_cuda, x.is_meta) == (me.device, me.device == "cuda", False)
    assert (
        len({x.device, made[0].device, x.to_local().device}) == 2
        and x.to_local().device != x.device
    )
    assert x.cpu().placement == flow.placement.all("cpu")
    assert flow.zeros_like(x).sbp == x.half().sbp == (S(1),)
    for where in (x, x.device):
        assert nn.Linear(4, 2).to(where)(x).placement == line(me)


@case
def a_module_keeps_its_parameters_when_it_becomes_global(me):
    flow.manual_seed(me.rank)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)).to(me.device)
    model[2].weight = model[0].weight
    parameters = list(model.parameters())
    flow.manual_seed(0)
    expected = nn.Linear(4, 4).weight

    with raises(ValueError, "1.num_batches_tracked.*no dimension 0"):
        model.to_global(line(me), S(0))
    assert all(each.is_local for each in parameters)
    assert model.to_global(line(me), B) is model
    model[0].to_global(sbp=S(0))
    twin = copy.deepcopy(model)

    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert all(each.is_global for each in model.state_dict().values())
    assert model[2].weight.sbp == twin[2].weight.sbp == (S(0),)
    assert model[2].weight.requires_grad and isinstance(twin[0].weight, nn.Parameter)
    assert_close(twin[0].weight.numpy(), expected)
    assert_close(
        model.to_local()[0].weight, shard_of(expected.detach().numpy(), line(me), S(0), me.rank)
    )


@case
def mistakes_are_raised_on_every_rank_and_break_nothing(me):
    x = flow.ones(4, 4, placement=line(me), sbp=S(0))
    local = flow.ones(4, 4, device=me.device)
    for kind, pattern, attempt in [
        (RuntimeError, "cannot be mixed.*'other'", lambda: x + local),
        (RuntimeError, "cannot be mixed", lambda: local.copy_(x)),
        (RuntimeError, "cannot be mixed", lambda: local.sum().add_(x.sum())),
        (RuntimeError, "same placement", lambda: x + x.to_global(flow.placement(me.device, [0]))),
        (RuntimeError, r"\[4, 4\].*\[3\]", lambda: x + x[0, :3]),
        (ValueError, "no dimension 2", lambda: x.to_global(sbp=S(2))),
        (ValueError, "each of the 1 axes", lambda: x.to_global(sbp=[B, B])),
        (ValueError, "has no rank 9", lambda: x.to_global(flow.placement(me.device, [9]))),
        (ValueError, "both a placement and an sbp", lambda: local.to_global(sbp=B)),
        (ValueError, "together", lambda: flow.ones(2, placement=line(me))),
        (ValueError, "not both", lambda: flow.ones(2, device="cpu", placement=line(me), sbp=B)),
        (TypeError, "not str", lambda: x.to_global(sbp="B")),
        (RuntimeError, "has no sbp", lambda: local.sbp),
        (RuntimeError, "to_local", x.data_ptr),
        (RuntimeError, "to_local", lambda: flow.comm.all_reduce(x)),
        (NotImplementedError, "cannot be the default", x.device.__enter__),
        (NotImplementedError, "cannot be the default", lambda: flow.set_default_device(x.device)),
        (ValueError, "need no wrapper", lambda: DistributedDataParallel(nn.Linear(2, 2).to(x))),
        (RuntimeError, "global_dst_rank", lambda: pickle.dumps(x)),
        (BufferError, "to_local", lambda: np.from_dlpack(x)),
        (RuntimeError, "must hold", lambda: local[: 1 + me.rank].to_global(line(me), S(0))),
        (RuntimeError, "must hold", lambda: local[: 1 + me.rank].to_global(line(me), B)),
        (
            RuntimeError,
            "do not fit",
            lambda: (local.int() if me.rank else local).to_global(line(me), B),
        ),
    ]:
        with naming(pattern), raises(kind, pattern):
            attempt()

    assert x.sum().item() == 16
