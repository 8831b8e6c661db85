"""Jacobians, gradcheck, anomaly detection, vmap, functional_call and assert_close."""

import numpy as np
import pytest

import oneflow as flow
from scenarios import as_in_pytorch, leaf, outcome


@as_in_pytorch
def test_jacobians_and_their_products(lib):
    tools, x, y = lib.autograd.functional, leaf(lib), leaf(lib, 0.5, -1.0)

    def pair(a, b):
        return a.sin().outer(b), b.exp()

    def number(a, b):
        return (a.outer(b) ** 3).sum()

    return [
        tools.jacobian(pair, (x, y)),
        tools.jacobian(lib.exp, x, create_graph=True),
        tools.vjp(pair, (x, y), pair(x, y)),
        tools.jvp(pair, (x, y), (x, y)),
        tools.hessian(number, (x, y)),
        *(product(number, (x, y), (x, y)) for product in (tools.vhp, tools.hvp)),
        outcome(tools.jacobian, pair, (x, y), strict=True),
        outcome(tools.vjp, lib.exp, x),
        outcome(tools.hessian, lib.exp, x),
        lib.autograd.grad(x * x, x, lib.eye(3, dtype=x.dtype), is_grads_batched=True),
    ]


@as_in_pytorch
def test_gradcheck_tells_right_from_wrong(lib):
    x, check, check_twice = leaf(lib), lib.autograd.gradcheck, lib.autograd.gradgradcheck

    def only_first_order(a):
        return a * a.detach() * 2 - a.detach() ** 2

    return [
        check(lambda a, power: (a**power, a.sum()), (x, 3)),
        check(lambda a: a * a.detach(), x, raise_exception=False),
        check(only_first_order, x),
        check_twice(lib.sin, x),
        check_twice(only_first_order, x, raise_exception=False),
        x,
    ]


def test_the_anomaly_mode_names_the_op_with_a_nan(device):
    x = flow.tensor([0.0], device=device, requires_grad=True)
    with flow.autograd.detect_anomaly(), pytest.raises(RuntimeError, match=r"Sqrt.*nan"):
        (x.sqrt() * 0).backward()
    assert x.grad is None and not flow.is_anomaly_enabled()
    (x.sqrt() * 0).backward()
    assert x.grad.isnan()


@as_in_pytorch
def test_vmap_maps_over_nested_arguments(lib):
    x = leaf(lib)
    table = x.outer(x).cos()

    def noisy(randomness):
        draws = lib.vmap(lambda a: lib.rand(()) + 0 * a, randomness=randomness)(x)
        return len(draws.unique())

    return [
        lib.vmap(lib.dot, (1, None))(table, x),
        lib.vmap(lambda d, k: (d["a"] * k, d["b"]), ({"a": 0, "b": 1}, None), (1, 0))(
            {"a": table, "b": table}, 2
        ),
        lib.autograd.grad(lib.vmap(lib.vmap(lib.sin))(table).sum(), x),
        outcome(lib.vmap(lib.add), x, x[:2]),
        [outcome(noisy, randomness) for randomness in ("error", "same", "different")],
    ]


@as_in_pytorch
def test_functional_call_replaces_tensors_for_one_call(lib):
    model = lib.nn.Sequential(*(lib.nn.Linear(1, 1, bias=False).double() for _ in range(2)))
    own = model[1].weight = lib.nn.init.ones_(model[0].weight)
    x, weights = leaf(lib, 2.0), {"0.weight": leaf(lib, [3.0])}
    call = lib.func.functional_call
    tied, untied = call(model, weights, x), call(model, weights, (x,), tie_weights=False)
    refused = outcome(call, model, {}, x, strict=True)
    return (
        tied,
        untied,
        lib.autograd.grad(tied, weights["0.weight"]),
        refused,
        model[1].weight is own,
    )


@as_in_pytorch
def test_assert_close_accepts_and_refuses(lib):
    def passes(a, b, **options):
        try:
            return outcome(lib.testing.assert_close, a, b, **options) or True
        except AssertionError:
            return False

    x, big = lib.ones(2), lib.tensor(2**60)
    return [
        *(passes(x, other) for other in (x + 1e-6, x + 1e-4, x.double(), x[:1], x.numpy())),
        passes(x, x.double(), check_dtype=False),
        passes(x, x + 0.5, rtol=0, atol=1),
        passes(x, x, rtol=0),
        passes(big, big + 1),
        *(passes(x * np.nan, x * np.nan, equal_nan=choice) for choice in (False, True)),
        *(passes({"a": [x, 1.0]}, {"a": items}) for items in ([x, 1.0], [x, 1.1], [x])),
    ]
