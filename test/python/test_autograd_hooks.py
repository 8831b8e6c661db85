"""Hooks on tensors and on nodes."""

import copy
import gc
import weakref

import pytest

import oneflow as flow
from scenarios import as_in_pytorch, leaf, outcome


@as_in_pytorch
def test_hooks_see_the_summed_gradient_in_order_and_may_replace_it(lib):
    x, seen = leaf(lib), []
    y = x * 2
    for tensor in (x, y):
        tensor.register_hook(lambda grad: grad + 1)
        tensor.register_hook(seen.append)
        tensor.register_hook(lambda grad: grad * 3)
    y.retain_grad()
    (y * y + y + x).sum().backward()
    return seen, x.grad, y.grad


@as_in_pytorch
def test_hooks_of_all_kinds_run_in_pytorchs_order(lib):
    x, order = leaf(lib), []
    first, second = x * 2, x * 3
    for name, tensor in (("first", first), ("second", second)):
        tensor.grad_fn.register_hook(lambda *_, name=name: order.append(f"after {name}"))
        tensor.grad_fn.register_prehook(lambda _, name=name: order.append(f"before {name}"))
        tensor.register_hook(lambda _, name=name: order.append(name))
    x.register_post_accumulate_grad_hook(lambda tensor: order.append((tensor is x, tensor.grad)))
    x.register_hook(lambda _: order.append(("leaf", x.grad)))
    (first + second).sum().backward()
    return order


@as_in_pytorch
def test_node_hooks_may_replace_gradients(lib):
    a, b = leaf(lib), leaf(lib, 4.0, 5.0, 6.0)
    y = a * b
    y.grad_fn.register_prehook(lambda grads: (grads[0] * 2,))
    y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] + outputs[0], None))
    y.sum().backward()
    return a.grad, b.grad


@as_in_pytorch
def test_a_removed_hook_does_not_run(lib):
    x, calls = leaf(lib), []
    x.register_hook(lambda _: calls.append("removed")).remove()
    with x.register_hook(lambda _: calls.append("scoped")):
        x.sum().backward()
    once = x.register_hook(lambda _: (calls.append("once"), once.remove())[0])
    for _ in range(2):
        x.sum().backward()
    once.remove()
    return calls


@as_in_pytorch
def test_a_copy_of_a_handle_leaves_the_hook_in_place(lib):
    x = leaf(lib)
    copy.deepcopy(x.register_hook(lambda grad: grad * 2)).remove()
    x.sum().backward()
    return x.grad


@as_in_pytorch
def test_a_hook_belongs_to_the_value_that_the_tensor_had_when_it_was_added(lib):
    y, seen = leaf(lib) * 1, []
    y.register_hook(seen.append)
    y.mul_(5)
    y.register_hook(seen.append)
    y.sum().backward()
    return seen


@as_in_pytorch
def test_grad_runs_tensor_hooks_but_not_those_after_accumulation(lib):
    x, calls = leaf(lib), []
    y = x * 2
    for tensor in (x, y):
        tensor.register_hook(lambda grad: grad * 10)
    x.register_post_accumulate_grad_hook(calls.append)
    return lib.autograd.grad(y.sum(), y), lib.autograd.grad(y.sum(), x), calls


@as_in_pytorch
def test_a_hook_on_one_output_leaves_the_others_alone(lib):
    x = leaf(lib)
    parts = x.unbind()
    parts[1].register_hook(lambda grad: grad * 10)
    (parts[0] + parts[1]).backward()
    return x.grad


@pytest.mark.parametrize(
    "hook", [lambda grad: grad[:2], lambda grad: grad.float(), lambda grad: int("x")]
)
@as_in_pytorch
def test_a_bad_hook_fails_the_pass_and_nothing_else(lib, hook):
    x = leaf(lib)
    with x.register_hook(hook):
        failure = outcome(x.sum().backward)
    x.sum().backward()
    return failure, x.grad, lib.is_grad_enabled()


@as_in_pytorch
def test_hooks_are_refused_where_they_could_never_run(lib):
    return [
        outcome(lib.ones(1).register_hook, print),
        outcome((leaf(lib) * 2).register_post_accumulate_grad_hook, print),
    ]


def test_a_hook_that_resizes_its_gradient_in_place_is_an_error():
    x = leaf(flow)
    x.register_hook(lambda grad: grad.resize_(50, 7))
    with pytest.raises(RuntimeError, match="hook was given"):
        (x * 2).sum().backward()
    assert x.grad is None


@as_in_pytorch
def test_a_hook_may_run_another_backward_pass(lib):
    x, other = leaf(lib), leaf(lib)
    inner = (other * other).sum()
    x.register_hook(lambda _: inner.backward())
    x.sum().backward()
    return x.grad, other.grad


@pytest.mark.parametrize(
    "is_leaf, register",
    [
        (True, lambda tensor: tensor.register_hook),
        (True, lambda tensor: tensor.register_post_accumulate_grad_hook),
        (False, lambda tensor: tensor.register_hook),
        (False, lambda tensor: tensor.grad_fn.register_hook),
        (False, lambda tensor: tensor.grad_fn.register_prehook),
    ],
)
def test_a_cycle_through_a_hook_is_collected(is_leaf, register):
    tensor = leaf(flow) if is_leaf else leaf(flow) * 2
    register(tensor)(lambda *_, kept=tensor: None)
    tensor.sum().backward()
    alive = weakref.ref(tensor)
    del tensor
    gc.collect()
    assert alive() is None


def test_the_collector_leaves_hooks_that_a_live_graph_can_still_reach():
    x = leaf(flow)
    y = x * 2
    y.register_hook(lambda grad, kept=y: grad * kept.detach())
    loss = y.sum()
    del y
    gc.collect()
    loss.backward()
    assert x.grad.tolist() == [4, 8, 12]
