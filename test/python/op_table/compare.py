"""Runs one call under oneflow and under PyTorch on the CPU, and compares all that it did."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import oneflow as flow

from .inputs import FLOATS, NARROW_FLOATS, Arguments, Call, Input, Layout, between, call, tensor
from .row import Form, Match, Op

# Where that package is installed, it changes the order of the products and so the result's strides.
torch.backends.opt_einsum.enabled = False

REFUSALS = (RuntimeError, IndexError, TypeError, ValueError)


def dtype_name(value) -> str:
    return str(value.dtype).rpartition(".")[2]


def to_array(value) -> np.ndarray:
    value = value.detach().cpu()
    if value.is_complex():
        return value.cdouble().numpy(force=True)
    return (value.float() if dtype_name(value) == "bfloat16" else value).numpy()


def flatten(result) -> list:
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in flatten(item)]
    return [result]


def _errors(actual, expected, least_scale: float, computed_in: str) -> np.ndarray:
    """In epsilons, relative to the element or to a typical one if larger.

    An element that is small because larger terms cancelled cannot be more accurate than they were.
    """
    dtype = getattr(torch, dtype_name(actual))
    info = torch.finfo(dtype)
    epsilon = max(info.eps, torch.finfo(getattr(torch, computed_in)).eps)
    got, exact = to_array(actual), to_array(expected.double())
    rounded = to_array(expected.to(dtype))
    finite = np.isfinite(rounded)
    sizes = np.abs(exact)
    sample = sizes[finite & (sizes > 0)][:: 1 + sizes.size // 1000]
    scale = max(np.median(sample) if sample.size else 0, least_scale, info.tiny)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(got - exact) / (np.maximum(sizes, scale) * epsilon)
    # What overflows the dtype must be infinite.
    agrees = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    return np.where(finite & np.isfinite(got), errors, np.where(agrees, 0, np.inf)).ravel()


def assert_close(
    actual, expected, ulps: float, *, rival=None, least_scale=0.0, computed_in="float64"
) -> None:
    """Allows `ulps` epsilons, but in 16 bits at most one more than twice the error of a `rival`.

    A limit that suits float32 would be a tenth of a 16-bit value, so PyTorch's result sets theirs.
    """
    name = dtype_name(actual)
    if name not in FLOATS or ulps == 0:
        np.testing.assert_array_equal(to_array(actual), to_array(expected), strict=True)
        return
    if rival is not None and name in NARROW_FLOATS:
        ulps = min(ulps, 1 + 2 * _errors(rival, expected, least_scale, computed_in).max(initial=0))
    errors = _errors(actual, expected, least_scale, computed_in)
    if not (errors <= ulps).all():
        worst = np.argmax(errors)
        got, exact = (to_array(value.double()).flat[worst] for value in (actual, expected))
        raise AssertionError(
            f"{got} should be {exact}: off by {errors[worst]:.3g} epsilons of {name}, where "
            f"{ulps:.3g} are allowed (element {worst} of {errors.size})"
        )


def assert_same_distribution(actual, expected) -> None:
    """The two-sample Kolmogorov-Smirnov test, with a false alarm once in 10^9 runs."""
    samples = [np.sort(to_array(value.double()), axis=None) for value in (actual, expected)]
    count = samples[0].size
    if count:
        points = np.concatenate(samples)
        ours, theirs = (np.searchsorted(sample, points, "right") for sample in samples)
        assert np.abs(ours - theirs).max() / count <= math.sqrt(math.log(2e9) / count)


def assert_same_metadata(actual, expected, *, strides: bool) -> None:
    assert isinstance(actual, flow.Tensor)
    assert dtype_name(actual) == dtype_name(expected)
    assert tuple(actual.shape) == tuple(expected.shape)
    if (strides or expected.is_contiguous()) and expected.numel():
        axes = [axis for axis, size in enumerate(expected.shape) if size > 1]
        assert [actual.stride(a) for a in axes] == [expected.stride(a) for a in axes], "strides"


class Run:
    """One library's arguments for a call, and what it returned."""

    def __init__(self, library, form: Form, described: Call, dtype, device="cpu", **options):
        self.library = library
        self.arguments = Arguments(library, described, dtype, device, **options)
        args = list(self.arguments.args)
        if form.in_place and args[0].requires_grad:
            args[0] = args[0].clone()
        self.first = args[0] if args else None
        self.results = flatten(form.invoke(library, *args, **self.arguments.kwargs))

    def tensors(self) -> list:
        """The results, then the whole storage of each argument, gaps included."""
        results = [value for value in self.results if isinstance(value, self.library.Tensor)]
        return results + self.arguments.storages

    def shared_arguments(self) -> list[list[int]]:
        """For each result that has elements, the arguments whose memory it shares."""
        identify = flow._C.storage_id if self.library is flow else _storage_address
        arguments = [identify(storage) for storage in self.arguments.storages]
        return [
            [i for i, argument in enumerate(arguments) if argument == identify(value)]
            for value in self.results
            if isinstance(value, self.library.Tensor) and value.numel()
        ]


def _storage_address(value: torch.Tensor) -> int:
    return value.untyped_storage().data_ptr()


def refusal_by_pytorch(form: Form, described: Call, dtype: str) -> type[Exception] | None:
    try:
        Run(torch, form, described, dtype)
    except REFUSALS as error:
        return type(error)
    return None


def check_refusal(form: Form, described: Call, dtype: str, device: str) -> None:
    expected = refusal_by_pytorch(form, described, dtype)
    assert expected is not None, "PyTorch accepts this call"
    with pytest.raises(described.error or expected):
        # An error that a kernel finds is raised when its result is read.
        for value in Run(flow, form, described, dtype, device).tensors():
            to_array(value)


def check_values(op: Op, form: Form, described: Call, dtype: str, device: str) -> Run:
    """Returns PyTorch's run."""
    theirs = Run(torch, form, described, dtype)
    ours = Run(flow, form, described, dtype, device)
    assert len(ours.results) == len(theirs.results)
    for actual, expected in zip(ours.results, theirs.results, strict=True):
        if isinstance(expected, torch.Tensor):
            assert_same_metadata(actual, expected, strides=op.same_strides)
            assert actual.device.type == device
        else:
            assert type(actual) is type(expected)
            assert actual == expected or (actual != actual and expected != expected)
    if form.in_place:
        assert ours.results[0] is ours.first
    assert ours.shared_arguments() == theirs.shared_arguments(), "aliasing"
    if op.match is Match.DISTRIBUTION:
        assert_same_distribution(ours.results[0], theirs.results[0])
    if op.match is not Match.VALUES:
        return theirs

    widen = op.ulps != 0 and dtype in FLOATS and dtype != "float64"
    exact = Run(torch, form, described, dtype, widen=True) if widen else theirs
    for actual, expected, rival in zip(
        ours.tensors(), exact.tensors(), theirs.tensors(), strict=True
    ):
        assert_close(actual, expected, op.ulps, rival=rival)
    if op.ulps == 0:
        # A result changes with the arguments if it is a view, and only then.
        for storage in ours.arguments.storages + theirs.arguments.storages:
            storage.zero_()
        for actual, expected in zip(ours.results, theirs.results, strict=True):
            if isinstance(expected, torch.Tensor):
                assert_close(actual, expected, 0)
    return theirs


def check_out(op: Op, form: Form, described: Call, dtype: str, device: str) -> None:
    """Repeats a call with `out=`, into tensors with gaps."""
    outs = tuple(
        tensor(*result.shape, dtype=dtype_name(result), layout=Layout.SLICED)
        for result in Run(torch, form, described, dtype).results
    )

    def invoke(library, *args, out, **kwargs):
        returned = form.invoke(library, *args, out=out if len(out) > 1 else out[0], **kwargs)
        assert all(a is b for a, b in zip(flatten(returned), out, strict=True))
        return returned

    with_out = replace(described, kwargs={**described.kwargs, "out": outs})
    check_values(op, replace(form, invoke=invoke), with_out, dtype, device)


def differentiate(run: Run, outputs: list, dtypes: list[str], create_graph: bool) -> list:
    """The gradients of a random weighted sum of `outputs`, with weights that `dtypes` can hold."""
    weights = call(
        *(
            Input(tuple(output.shape), between(-0.5, 1.5), dtype)
            for output, dtype in zip(outputs, dtypes, strict=True)
        )
    )
    built = Arguments(run.library, weights, None, outputs[0].device.type).args
    return list(
        run.library.autograd.grad(
            outputs,
            run.arguments.leaves,
            [weight.to(output.dtype) for weight, output in zip(built, outputs, strict=True)],
            create_graph=create_graph,
            allow_unused=True,
        )
    )


def check_gradients(op: Op, form: Form, described: Call, dtype: str, device: str) -> None:
    """Compares with PyTorch's float64 gradients; in float64, second gradients as well."""
    theirs = Run(torch, form, described, dtype, widen=True, track=True)
    ours = Run(flow, form, described, dtype, device, track=True)
    actual, expected = ours.results, theirs.results
    assert [a.requires_grad for a in actual] == [e.requires_grad for e in expected]

    rivals = [None] * len(ours.arguments.leaves)
    if dtype in NARROW_FLOATS:
        narrow = Run(torch, form, described, dtype, track=True)
        if outputs := [value for value in narrow.results if value.requires_grad]:
            rivals = differentiate(narrow, outputs, list(map(dtype_name, outputs)), False)
            rivals = [None if rival is None else rival.clone() for rival in rivals]

    order = op.order if dtype == "float64" else 1
    for remaining in reversed(range(order)):
        live = [i for i, value in enumerate(expected) if value is not None and value.requires_grad]
        live = [i for i in live if actual[i].requires_grad or actual[i].numel()]
        if not live:
            return
        dtypes = [dtype_name(actual[i]) for i in live]
        expected = differentiate(theirs, [expected[i] for i in live], dtypes, remaining > 0)
        actual = differentiate(ours, [actual[i] for i in live], dtypes, remaining > 0)
        for i, leaf in enumerate(ours.arguments.leaves):
            # A gradient of None stands for zeros.
            if expected[i] is not None and expected[i].requires_grad and leaf.numel():
                assert actual[i] is not None, "no gradient"
                assert actual[i].requires_grad, "the gradient cannot be differentiated"
            if actual[i] is None:
                actual[i] = flow.zeros_like(leaf)
            if expected[i] is None or expected[i]._is_zerotensor():
                expected[i] = torch.zeros_like(theirs.arguments.leaves[i])
            assert (actual[i].dtype, actual[i].shape) == (leaf.dtype, leaf.shape)
            ulps = op.gradient_ulps * (1 if remaining == order - 1 else 16)
            assert_close(
                actual[i], expected[i], ulps, rival=rivals[i], least_scale=0.25, computed_in=dtype
            )
