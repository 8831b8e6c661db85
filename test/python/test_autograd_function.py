"""autograd.Function."""

import gc
import weakref

import pytest

import oneflow as flow
from scenarios import as_in_pytorch, leaf, outcome


def function(lib, forward, backward, **more):
    members = {"forward": forward, "backward": backward, **more}
    members = {name: staticmethod(member) for name, member in members.items()}
    return type("Custom", (lib.autograd.Function,), members).apply


def two_orders(lib, y, x):
    (first,) = lib.autograd.grad(y.sum(), x, create_graph=True)
    return y, first, outcome(lib.autograd.grad, first.square().sum(), x)


@as_in_pytorch
def test_inputs_and_outputs_may_be_any_values(lib):
    seen = []

    def forward(ctx, a, scale, b):
        seen.append((lib.is_grad_enabled(), ctx.needs_input_grad))
        ctx.scale = scale
        ctx.save_for_backward(b, None)
        return a * b * scale, "text", a.argmax(), None

    def backward(ctx, *grads):
        seen.append((lib.is_grad_enabled(), grads, ctx.saved_tensors))
        return grads[0] * ctx.saved_tensors[0] * ctx.scale, None, None

    x = leaf(lib)
    outputs = function(lib, forward, backward)(x, 3, x.detach() + 1)
    outputs[0].sum().backward()
    return outputs, seen, x.grad, outputs[0].grad_fn.name()


@pytest.mark.parametrize("saved", ["input", "output", "output that is a view"])
@as_in_pytorch
def test_saved_tensors_keep_their_history_for_a_second_derivative(lib, saved):
    def forward(ctx, x):
        y = x[:] if saved.endswith("view") else x.exp()
        ctx.save_for_backward(x if saved == "input" else y)
        return y

    x = leaf(lib)
    y = function(lib, forward, lambda ctx, grad: grad * ctx.saved_tensors[0])(x)
    return two_orders(lib, y * x, x)


@as_in_pytorch
def test_setup_context_gets_the_inputs_with_defaults_and_the_output(lib):
    def setup_context(ctx, inputs, output):
        ctx.power = inputs[1]
        ctx.save_for_backward(inputs[0], output)

    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        return grad * ctx.power * y / x, None

    power = function(lib, lambda x, power=2: x**power, backward, setup_context=setup_context)
    x = leaf(lib)
    return two_orders(lib, power(x) + power(x, 3), x)


@pytest.mark.parametrize("materialize", [True, False])
@as_in_pytorch
def test_an_unused_output_gets_zeros_or_none(lib, materialize):
    seen = []

    def forward(ctx, x):
        ctx.set_materialize_grads(materialize)
        mask = x * 0
        ctx.mark_non_differentiable(mask)
        return x * 2, x[:2] * 3, mask

    outputs = function(lib, forward, lambda ctx, *grads: seen.append(grads))(x := leaf(lib))
    outputs[0].sum().backward()
    return outputs, seen, x.grad


@pytest.mark.parametrize("target", ["whole", "view", "leaf"])
@as_in_pytorch
def test_a_dirty_input_takes_the_functions_history(lib, target):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    double = function(lib, forward, lambda ctx, grad: grad * 7)
    x = leaf(lib)
    if target == "leaf":
        return outcome(double, x)
    y = x.clone()
    given = y if target == "whole" else y[1:]
    same = double(given) is given
    (y * y).sum().backward()
    return same, y, x.grad


@as_in_pytorch
def test_a_returned_input_is_a_view_that_cannot_bypass_the_function(lib):
    reverse = function(lib, lambda ctx, x: x, lambda ctx, grad: -grad)
    x = leaf(lib)
    base = x.clone()
    y = reverse(base)
    (y * 2 + reverse(x)).sum().backward()
    refused = outcome(y.mul_, 2)
    base.mul_(2)
    return y is base, x.is_leaf, x.grad, refused, outcome(lambda: y * 2)


@as_in_pytorch
def test_a_tensor_returned_twice_gets_both_gradients(lib):
    x = leaf(lib)
    a, b = function(lib, lambda ctx, x: (x * 2,) * 2, lambda ctx, a, b: (a + b) * 2)(x)
    (a + b * 3).sum().backward()
    return x.grad


@as_in_pytorch
def test_nothing_is_recorded_without_a_need(lib):
    double = function(lib, lambda ctx, x: x * 2, lambda ctx, grad: grad)
    with lib.no_grad():
        unrecorded = double(leaf(lib))
    return unrecorded, double(lib.ones(2))


@pytest.mark.parametrize(
    "backward",
    [
        lambda ctx, grad: grad,
        lambda ctx, grad: (grad, None, None),
        lambda ctx, grad: (grad, None, grad),
        lambda ctx, grad: (grad, grad),
        lambda ctx, grad: (grad[:2], None),
        lambda ctx, grad: (grad.expand(4, 3).float(), None),
        lambda ctx, grad: (1.0, None),
        lambda ctx, grad: int("x"),
    ],
)
@as_in_pytorch
def test_what_backward_returns_is_checked_and_conformed(lib, backward):
    x = leaf(lib)
    return outcome(function(lib, lambda ctx, x, n: x * n, backward)(x, 2).sum().backward), x.grad


@as_in_pytorch
def test_saved_tensors_are_version_checked_and_freed(lib):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sum()

    total = function(lib, forward, lambda ctx, grad: ctx.saved_tensors[0])
    y = leaf(lib).clone()
    used, stale = total(y), total(y)
    used.backward()
    y.add_(1)
    return outcome(used.backward), outcome(stale.backward)


@as_in_pytorch
def test_once_differentiable_refuses_a_second_derivative(lib):
    backward = lib.autograd.function.once_differentiable(lambda ctx, grad: grad * 2)
    x = leaf(lib)
    y = function(lib, lambda ctx, x: x * 2, backward)(x)
    (first,) = lib.autograd.grad(y.square().sum(), x, create_graph=True)
    return first, outcome(first.sum().backward)


@as_in_pytorch
def test_backward_may_recompute_and_differentiate_the_forward_pass(lib):
    weight = leaf(lib, 0.1, 0.2, 0.3)

    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x * weight).sin()

    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with lib.enable_grad():
            (x * weight).sin().backward(grad)
        return x.grad

    layer, x = function(lib, forward, backward), leaf(lib)
    (layer(layer(x)) * weight).sum().backward()
    return x.grad, weight.grad


@pytest.mark.parametrize(
    "keep", [lambda ctx, y: ctx.save_for_backward(y), lambda ctx, y: setattr(ctx, "y", y)]
)
def test_a_context_that_keeps_its_own_output_is_freed(keep):
    contexts = []

    def forward(ctx, x):
        contexts.append(weakref.ref(ctx))
        y = x.exp()
        keep(ctx, y)
        return y

    function(flow, forward, lambda ctx, grad: grad)(leaf(flow))
    gc.collect()
    assert contexts[0]() is None
