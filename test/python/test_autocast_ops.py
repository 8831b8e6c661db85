"""Runs the op table under autocast, against PyTorch.

PyTorch's fake tensors pass through its CUDA autocast and need no GPU, so they are the oracle there.
"""

import functools

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

import oneflow as flow
from op_table import ROWS
from op_table.compare import REFUSALS, Run, dtype_name, flatten
from op_table.inputs import FLOATS, Input, Named, Placeholder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OPS = [op for op in ROWS if set(op.dtypes) & set(FLOATS)]
# They have no row in the policy's table, because they look at autocast themselves.
CAST_FOR_THEMSELVES = {
    *("softmax", "log_softmax", "cross_entropy", "layer_norm", "scaled_dot_product_attention"),
    *(
        "sum_to_size",
        "normalize",
        "einsum",
        "vecdot",
        "addbmm",
        "addr",
        "matrix_power",
        "multi_dot",
    ),
    *("cdist", "dist", "erfinv", "renorm", "trapezoid", "cumulative_trapezoid"),
    *("vector_norm", "matrix_norm", "interpolate", "group_norm", "local_response_norm"),
}
# Fake tensors skip the matrix products inside these, which autocast lowers. The CPU test has them.
HIDDEN_PRODUCTS = {"linalg.pinv", "nn.functional.affine_grid"}
FAKE_MODE = FakeTensorMode(allow_non_fake_inputs=True)


def trials(op, dtypes, calls_of_main_form):
    """Some calls of the op's main form, and one of each other form."""
    forms = op.forms()
    for dtype in (dtype for dtype in dtypes if dtype in op.dtypes):
        for number, form in enumerate(forms):
            calls = [call for call in op.calls if dtype in call.dtypes and form.accepts(call)]
            spread = calls[:: max(1, len(calls) // calls_of_main_form)]
            for call in spread if number == 0 else calls[:1]:
                yield form, call, dtype


def dtypes_of(results):
    return [dtype_name(value) for value in results if isinstance(value, torch.Tensor | flow.Tensor)]


def dtypes_on_fake_gpu(form, call, dtype, autocast):
    """None if fake tensors cannot make the call."""

    def build(argument):
        if isinstance(argument, Input):
            kind = getattr(torch, argument.dtype or dtype)
            meta = torch.empty(argument.shape, dtype=kind, device="meta")
            return FakeTensor(FAKE_MODE, meta, torch.device("cpu" if argument.on_cpu else "cuda:0"))
        if isinstance(argument, Named) or argument is Placeholder.DTYPE:
            return getattr(torch, argument.name if isinstance(argument, Named) else dtype)
        return "meta" if argument is Placeholder.DEVICE else argument

    built = call.map_arguments(build)
    torch.set_autocast_enabled("cuda", autocast)
    try:
        return dtypes_of(flatten(form.invoke(torch, *built.args, **built.kwargs)))
    except (*REFUSALS, AssertionError):
        return None
    finally:
        torch.set_autocast_enabled("cuda", False)


def short_name(form):
    name = form.name.rpartition(".")[2]
    return name.strip("_") if name.startswith("__") else name


def cuda_policy(form):
    name = short_name(form)
    return "own" if name in CAST_FOR_THEMSELVES else flow._C._autocast_rule(name)[1]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_result_dtypes_on_the_cpu(op):
    for form, call, dtype in trials(op, ("float32", "bfloat16"), 4):
        try:
            with torch.autocast("cpu"):
                expected = dtypes_of(Run(torch, form, call, dtype).results)
        except REFUSALS:
            continue
        with flow.autocast("cpu"):
            actual = dtypes_of(Run(flow, form, call, dtype).results)
        assert actual == expected, f"{form.name}{call!r} on {dtype}"


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_the_cuda_policy_changes_what_pytorchs_does(op):
    changes = {}
    for form, call, dtype in trials(op, ("float32", "float16"), 1):
        plain, cast = map(functools.partial(dtypes_on_fake_gpu, form, call, dtype), (False, True))
        if plain and cast:
            changes.setdefault(form, set()).update(set(cast) - set(plain))
    expected = {"lower": {"float16"}, "convolution": {"float16"}, "none": set(), "widest": set()}
    for form, changed_to in changes.items():
        if (policy := cuda_policy(form)) != "own":
            assert changed_to == expected.get(policy, {"float32"}), f"{form.name} is {policy}"


@pytest.mark.cuda
@pytest.mark.parametrize(
    "op", [op for op in OPS if op.name not in HIDDEN_PRODUCTS], ids=lambda op: op.name
)
def test_result_dtypes_on_cuda(op):
    for form, call, dtype in trials(op, ("float32", "float16"), 1):
        if (expected := dtypes_on_fake_gpu(form, call, dtype, True)) is not None:
            with flow.autocast("cuda"):
                actual = dtypes_of(Run(flow, form, call, dtype, "cuda").results)
            assert actual == expected, f"{form.name}{call!r} on {dtype}"


@pytest.mark.parametrize(
    ("place", "mix"),
    [
        ("cpu", lambda low, wide, index: low.index_copy(0, index, wide)),
        *(
            pytest.param("cuda", mix, marks=pytest.mark.cuda)
            for mix in (
                lambda low, wide, index: low.dot(wide),
                lambda low, wide, index: low.index_put((index,), wide),
                lambda low, wide, index: low.scatter_add(0, index, wide) - low,
                lambda low, wide, index: low.addcmul(low, wide[0]) - low,
            )
        ),
    ],
)
def test_mixed_arguments_meet_in_float32(place, mix):
    low = flow.ones(1, dtype=flow.bfloat16, device=place)
    wide, index = flow.full((1,), 1.001, device=place), flow.tensor([0], device=place)
    with flow.autocast(place, flow.bfloat16):
        assert mix(low, wide, index).item() == pytest.approx(1.001)
