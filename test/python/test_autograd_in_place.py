"""In-place ops, views and version checks."""

import random

import numpy as np
import pytest
import torch

import oneflow as flow
from scenarios import as_in_pytorch, leaf, outcome


@pytest.mark.parametrize(
    "name", ["cos", "exp", "log", "sqrt", "tanh", "relu", "abs", "reciprocal", "square", "erf"]
)
def test_an_in_place_op_has_the_gradient_of_its_out_of_place_form(device, name):
    gradients = []
    for method in (name, name + "_"):
        x = flow.tensor([0.5, 1.0, 2.0], device=device, requires_grad=True)
        getattr(x + 1, method)().sum().backward()
        gradients.append(x.grad.tolist())
    assert gradients[0] == gradients[1]


@pytest.mark.parametrize("name", ["exp", "tanh", "relu", "sin", "mul", "div", "pow"])
def test_an_in_place_op_that_saves_tensors_can_change_a_view_of_a_view(name):
    def two_orders(in_place):
        x, other = leaf(flow, [0.5, 1.0, 2.0], [1.5, 0.2, 0.7]), leaf(flow, 1.1, 0.3)
        base, arguments = x * 1, [other] * (name in ("mul", "div", "pow"))
        if in_place:
            getattr(base.t()[1:], name + "_")(*arguments)
        else:
            base = flow.cat([base[:, :1], getattr(base.t()[1:], name)(*arguments).t()], 1)
        (first,) = flow.autograd.grad(base.sin().sum(), x, create_graph=True)
        second = flow.autograd.grad(first.square().sum(), [x, *arguments])
        return flow.cat([each.flatten() for each in (base, first, *second)]).tolist()

    assert two_orders(True) == pytest.approx(two_orders(False), 1e-12)


@as_in_pytorch
def test_leaves_and_their_views_change_in_place_only_under_no_grad(lib):
    x = leaf(lib)
    changes = [x.zero_, x[1:].neg_, lambda: x.add_(1), lambda: x.__setitem__(0, 5), x.normal_]
    refusals = [outcome(change) for change in changes]
    with lib.no_grad():
        x[1:].neg_()
    return refusals, x, x.is_leaf


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y.add_(1),
        lambda y: y[1:].zero_(),
        lambda y: y.detach().mul_(2),
        lambda y: y.__setitem__([0], 1.0),
        lambda y: y.detach().uniform_(),
        lambda y: y.detach().copy_(y.detach() + 1),
    ],
)
def test_changing_a_saved_tensor_makes_backward_an_error(change):
    y = leaf(flow).exp()
    loss = y.sum()
    change(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_optimizer_step_between_forward_and_backward_is_noticed():
    x = leaf(flow)
    x.grad = flow.ones_like(x)
    loss = (x * x).sum()
    flow.optim.SGD([x], 0.1).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@as_in_pytorch
def test_transposing_a_saved_leaf_in_place_is_noticed(lib):
    x = leaf(lib, [1.0, 2.0], [3.0, 4.0])
    loss = (x * x).sum()
    with lib.no_grad():
        x.t_()
    return outcome(loss.backward), x.grad


@as_in_pytorch
def test_changes_through_data_go_unnoticed(lib):
    x = leaf(lib)
    loss = (x * x).sum()
    x.data.mul_(2)
    loss.backward(retain_graph=True)
    first = x.grad.clone()
    x.data = x.data + 1
    loss.backward()
    return first, x.grad


@pytest.mark.parametrize("replacement", [flow.ones(1, 1, 1, 1), flow.ones(2, 3, 3, 3).double()])
def test_giving_a_saved_leaf_data_of_another_kind_makes_backward_an_error(replacement):
    x, weight = flow.ones(1, 3, 8, 8).requires_grad_(), flow.ones(2, 3, 3, 3).requires_grad_()
    loss = flow.conv2d(x, weight).sum()
    weight.data = replacement
    with pytest.raises(RuntimeError, match="replaced"):
        loss.backward()


@as_in_pytorch
def test_writing_into_a_view_gives_its_base_and_older_views_a_history(lib):
    x, base = leaf(lib), lib.zeros(2, 3, dtype=lib.float64)
    column = base[:, 1]
    base[1].copy_(x * x)
    column.sum().backward()
    return x.grad, base, column, column.is_leaf


@as_in_pytorch
def test_a_view_made_under_no_grad_cannot_join_a_history(lib):
    x, base = leaf(lib), lib.zeros(3, dtype=lib.float64)
    with lib.no_grad():
        view = base[:]
    written = outcome(view.add_, x)
    base.add_(x)
    return written, outcome(lambda: (view * x).sum().backward())


@pytest.mark.parametrize(
    "op",
    [
        lambda lib, x: x @ x[0].t(),
        lambda lib, x: x[0] @ x[0, 0],
        lambda lib, x: x.sum(1),
        lambda lib, x: x.max(1).values,
        lambda lib, x: x.repeat(2, 1, 1),
        lambda lib, x: x[:, [0, 1]],
        lambda lib, x: lib.stack([x, x]),
        lambda lib, x: lib.conv1d(x, x),
        lambda lib, x: lib.nn.functional.embedding(lib.tensor([[0, 1]]), x[0]),
    ],
)
@as_in_pytorch
def test_a_new_result_made_under_no_grad_is_nobodys_view(lib, op):
    scale = leaf(lib, 2.0)
    with lib.no_grad():
        result = op(lib, lib.ones(2, 3, 4, dtype=lib.float64))
    result.mul_(scale).sum().backward()
    return scale.grad, result.detach_()


@as_in_pytorch
def test_an_expanded_tensor_cannot_be_changed_in_place(lib):
    return outcome(lib.ones(1).expand(3).add_, lib.arange(3))


def test_changes_to_column_slices_leave_the_other_columns_alone(device):
    array = np.arange(-40000, 40000, dtype=np.float32).reshape(-1, 8)
    tensor = flow.tensor(array, device=device)
    tensor[:, 1:3] += 5
    tensor[:, 0::4].clamp_(-7, 9)
    tensor[:, 7].mul_(tensor[:, 6])
    array[:, 1:3] += 5
    array[:, 0::4] = array[:, 0::4].clip(-7, 9)
    array[:, 7] *= array[:, 6]
    np.testing.assert_array_equal(tensor.cpu().numpy(), array)


@pytest.mark.parametrize("size", [5, 300])
def test_an_in_place_op_reads_an_overlapping_source_as_it_was(device, size):
    array = np.arange(size * size).reshape(size, size)
    tensor = flow.tensor(array, device=device)
    for x in (array, tensor):
        x[1:] += x[:-1]
        x += x.T
        x -= x[0]
        x[:, :-1] = x[:, 1:]
    np.testing.assert_array_equal(tensor.cpu().numpy(), array)


def random_view(rng, x):
    dim = rng.randrange(x.ndim) if x.ndim else None
    views = [lambda: x.unsqueeze(rng.randint(0, x.ndim)), x.squeeze]
    if x.is_contiguous():
        views += [lambda: x.view(-1), lambda: x.view(2 - x.numel() % 2, -1)]
    if dim is not None:
        start = rng.randrange(x.shape[dim])
        views += [
            lambda: x.select(dim, start),
            lambda: x.narrow(dim, start, rng.randint(1, x.shape[dim] - start)),
            lambda: x[..., :: rng.randint(1, 2)],
            lambda: x.permute(rng.sample(range(x.ndim), x.ndim)),
        ]
    if x.ndim > 1:
        views.append(x.diagonal)
    return rng.choice(views)()


def random_program(lib, seed, device):
    """Views of views, changed in place. Returns the tensors, then two orders of gradients."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    leaves = []

    def constant(shape):
        return lib.tensor(numbers.uniform(-1, 1, tuple(shape)), device=device)

    def new_leaf(shape):
        leaves.append(constant(shape).requires_grad_())
        return leaves[-1]

    def operand(x):
        # Through ops that save nothing, so that later changes leave backward possible.
        return new_leaf(x.shape[rng.randint(0, x.ndim) :]) + rng.choice(pool).mean()

    pool = [new_leaf((3, 4)).clone(), new_leaf((2, 3, 2)).permute(2, 0, 1) + 1, constant((4, 4))]
    changes = [
        lambda x: x.add_(operand(x), alpha=0.5),
        lambda x: x.copy_(x.clone() * operand(x)),
        lambda x: x.copy_(operand(x)),
        lambda x: x.copy_(constant(x.shape)),
        lambda x: x.mul_(constant(x.shape)),
        lambda x: x.masked_fill_(constant(x.shape) > 0, 0.25),
        lambda x: x.__setitem__(constant(x.shape) > 0, new_leaf(())),
        lambda x: x.__setitem__(..., x.clone().sin()),
        lambda x: x.fill_(0.5),
        lambda x: x.neg_(),
    ]
    for _ in range(30):
        x, action = rng.choice(pool), rng.random()
        if action < 0.45:
            pool.append(random_view(rng, x))
        elif action < 0.55:
            pool.append((x.expand(2, *x.shape) + operand(x)).contiguous())
        else:
            if lib is torch:
                # It takes a view whose base has gained a history for a leaf until this is read.
                _ = x.grad_fn
            rng.choice(changes)(x)
    loss = sum((x * constant(x.shape)).sum().sin() for x in pool + leaves)
    first = lib.autograd.grad(loss, leaves, create_graph=True)
    sum(gradient.square().sum() for gradient in first).backward()
    return [*pool, *first, *(x.grad for x in leaves)]


@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_random_programs_of_views_and_in_place_ops_equal_pytorch(device, first_seed):
    for seed in range(first_seed, first_seed + 30):
        results = random_program(flow, seed, device), random_program(torch, seed, "cpu")
        for ours, theirs in zip(*results, strict=True):
            assert (ours.shape, ours.requires_grad) == (theirs.shape, theirs.requires_grad), seed
            np.testing.assert_allclose(
                ours.numpy(force=True), theirs.numpy(force=True), 1e-8, 1e-8, err_msg=f"{seed=}"
            )
