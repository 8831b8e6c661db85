"""Subclasses of Tensor and `__torch_function__`, against PyTorch."""

import copy
import io
import pickle

import pytest
import torch

import oneflow as flow


class Tagged(flow.Tensor):
    pass


def same_in_both(program):
    assert program(flow) == program(torch)


def test_ops_keep_the_most_derived_class():
    def program(library):
        class Base(library.Tensor):
            pass

        class Derived(Base):
            pass

        leaf = library.arange(4.0, requires_grad=True)
        x, y = leaf.as_subclass(Base), library.ones(4).as_subclass(Derived)
        results = [x + 1, 2 * x, x * y, x[1:], library.cat([leaf, x]), *x.max(0), *x.chunk(2)]
        results += [y.add_(1), y.clone(), library.nn.Parameter(leaf) * 2]
        (x * y).sum().backward()
        described = [(type(result).__name__, result.tolist()) for result in results]
        return described, leaf.grad.tolist(), x == "text", results[-3] is y

    same_in_both(program)


def test_an_override_sees_functions_methods_and_subscripts():
    def program(library):
        calls = []

        class Logged(library.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                calls.append((func.__name__, len(types), len(args), list(kwargs or ())))
                if func is library.sin:
                    return "replaced"
                return super().__torch_function__(func, types, args, kwargs)

        x = library.ones(3).as_subclass(Logged)
        x[0] = 2
        total = library.mul(library.ones(2), other=x[:2]).sum(dim=0).item()
        return total, library.sin(x), calls

    same_in_both(program)


@pytest.mark.parametrize("library", [flow, torch])
def test_unrelated_subclasses_do_not_mix(library):
    one, other = (library.ones(1).as_subclass(type(name, (library.Tensor,), {})) for name in "AB")
    with pytest.raises(TypeError, match="__torch_function__"):
        library.add(one, other)


def test_a_subclass_can_be_printed_copied_and_saved():
    x = flow.arange(3.0).as_subclass(Tagged)
    x.tag = "kept"
    flow.save(x, file := io.BytesIO())
    loaded = flow.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (loaded, copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (repr(twin), twin.tag) == ("Tagged([0., 1., 2.])", "kept")
