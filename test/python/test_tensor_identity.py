"""A tensor is one Python object while anything holds it, and shares memory as PyTorch's do."""

import gc
import weakref

import numpy as np
import pytest

import oneflow as flow


class Marked(flow.Tensor):
    pass


class Tracker:
    pass


def with_grad():
    x = flow.ones(3, requires_grad=True)
    x.sum().backward()
    return x


def saved_by_a_function(make):
    """What backward is given for the tensor that `make` returns."""
    seen = []

    class Scale(flow.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.save_for_backward(factor)
            return x * factor

        @staticmethod
        def backward(ctx, grad):
            seen.extend(ctx.saved_tensors)
            return grad, None

    Scale.apply(flow.ones(3, requires_grad=True), make()).sum().backward()
    return seen[0]


def tagged(tensor):
    tensor.tag = "kept"
    return tensor


def test_a_gradient_keeps_its_attributes_class_and_weak_references():
    x = with_grad()
    x.grad.tag = "kept"
    x.sum().backward()
    gc.collect()
    assert (x.grad.tag, x.grad.tolist()) == ("kept", [2, 2, 2])

    x.grad = flow.zeros(3).as_subclass(Marked)
    assert type(x.grad) is Marked

    x.grad = flow.ones(3)
    reference = weakref.ref(x.grad)
    assert reference().sum().item() == 3
    assert reference() is x.grad
    x.grad = None
    assert reference() is None


def test_the_base_of_a_view_and_the_leaf_of_a_graph_keep_their_attributes():
    assert tagged(flow.ones(3))[1:]._base.tag == "kept"
    result = tagged(flow.ones(3, requires_grad=True)) * 2
    assert result.grad_fn.next_functions[0][0].variable.tag == "kept"


def test_attributes_outlast_a_cycle_of_garbage_that_held_the_object():
    x = with_grad()
    cycle = [tagged(x.grad)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert x.grad.tag == "kept"


def test_an_object_found_through_a_weak_reference_outlives_its_holder():
    x = with_grad()
    reference = weakref.ref(tagged(x.grad))
    found = reference()
    del x
    assert (found.tag, found.tolist()) == ("kept", [1, 1, 1])


@pytest.mark.parametrize("refers_back", [False, True])
def test_attributes_end_with_the_tensor(refers_back):
    x = with_grad()
    x.grad.tracker = Tracker()
    x.grad.owner = x if refers_back else None
    tracker = weakref.ref(x.grad.tracker)
    del x
    if refers_back:
        gc.collect()
    assert tracker() is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: flow.ones(3),
        lambda: flow.nn.Parameter(flow.ones(3), requires_grad=False),
        lambda: flow.ones(3, requires_grad=True) * 2,
    ],
)
def test_a_function_gets_back_the_tensor_that_it_saved(make):
    held = make()
    assert saved_by_a_function(lambda: held) is held
    assert saved_by_a_function(lambda: tagged(make())).tag == "kept"


def test_views_follow_a_tensor_that_grows(device):
    x = flow.arange(4.0, device=device)
    view, twin = x[1:3], x.detach()
    x.resize_(100_000)
    assert x[:4].tolist() == [0, 1, 2, 3]
    x.fill_(7)
    assert (view.tolist(), twin.tolist()) == ([7, 7], [7] * 4)


def test_a_view_that_grows_keeps_its_base_and_its_offset(device):
    x = flow.arange(4.0, device=device)
    view = x[2:].resize_(5).fill_(7)
    assert (x.tolist(), view.storage_offset()) == ([0, 1, 7, 7], 2)


def test_an_array_keeps_its_memory_when_the_tensor_grows():
    x = flow.arange(4.0)
    view, array = x[:2], x.numpy()
    x.resize_(100_000).fill_(7)
    assert (array.tolist(), view.tolist()) == ([0, 1, 2, 3], [0, 1])


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (flow.Tensor, "float32"),
        (flow.FloatTensor, "float32"),
        (flow.LongTensor, "int64"),
        (flow.ones(1).double().new, "float64"),
    ],
)
def test_a_constructor_shares_an_array_of_its_dtype(make, dtype):
    array = np.zeros(3, dtype)
    make(array).add_(1)
    make(array.astype("int16")).add_(1)
    make(array[::-1]).add_(1)
    assert array.tolist() == [1, 1, 1]


def test_summing_a_number_to_its_own_size_makes_a_new_tensor():
    x = flow.tensor(1.0)
    x.sum_to_size(()).add_(1)
    assert x.item() == 1
