"""Runs the op table against PyTorch."""

from contextlib import contextmanager

import pytest

import oneflow as flow
from op_table import ROWS
from op_table.compare import (
    check_gradients,
    check_out,
    check_refusal,
    check_values,
    refusal_by_pytorch,
)
from op_table.inputs import FLOATS, Layout

# Both libraries warn about some of the table's edge cases.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _full_precision(monkeypatch):
    monkeypatch.setattr(flow.backends.cudnn, "allow_tf32", False)


def cases(wanted):
    return [
        pytest.param(op, dtype, id=f"{op.name}-{dtype}")
        for op in ROWS
        for dtype in op.dtypes
        if wanted(op, dtype)
    ]


def calls_of(op, dtype, device):
    if device == "cuda" and dtype in op.cpu_only_dtypes:
        pytest.skip("only the CPU takes this dtype")
    return [call for call in op.calls if dtype in call.dtypes]


@contextmanager
def naming(form, call):
    try:
        yield
    except BaseException as error:
        error.add_note(f"in {form.name}{call!r}")
        raise


@pytest.mark.parametrize(("op", "dtype"), cases(lambda op, dtype: True))
def test_values(op, dtype, device):
    form = op.forms()[0]
    for call in calls_of(op, dtype, device):
        with naming(form, call):
            check_values(op, form, call, dtype, device)


@pytest.mark.parametrize(("op", "dtype"), cases(lambda op, dtype: op.order and dtype in FLOATS))
def test_gradients(op, dtype, device):
    form = op.forms()[0]
    for call in calls_of(op, dtype, device):
        if call.differentiate:
            with naming(form, call):
                check_gradients(op, form, call, dtype, device)


@pytest.mark.parametrize(
    ("op", "dtype"), cases(lambda op, dtype: dtype in ("float32", "int64") and op.forms()[1:])
)
def test_methods_operators_and_in_place_forms(op, dtype, device):
    for form in op.forms()[1:]:
        for call in filter(form.accepts, calls_of(op, dtype, device)):
            with naming(form, call):
                if refusal_by_pytorch(form, call, dtype) is not None:
                    # In place, a call may ask for a shape or a dtype that the tensor does not have.
                    if form.in_place:
                        check_refusal(form, call, dtype, device)
                    continue
                # PyTorch lets a few ops write to one element many times, with no defined result.
                if form.in_place and call.args[0].layout is Layout.EXPANDED:
                    continue
                check_values(op, form, call, dtype, device)
                if form.in_place and op.order and call.differentiate and dtype in FLOATS:
                    check_gradients(op, form, call, dtype, device)


@pytest.mark.parametrize(
    ("op", "dtype"), cases(lambda op, dtype: op.takes_out and dtype in ("float32", "int64"))
)
def test_out_receives_the_result(op, dtype, device):
    form = op.forms()[0]
    for call in calls_of(op, dtype, device)[:6]:
        with naming(form, call):
            check_out(op, form, call, dtype, device)


@pytest.mark.parametrize(
    ("op", "call"),
    [
        pytest.param(op, call, id=f"{op.name}-{number}")
        for op in ROWS
        for number, call in enumerate(op.bad_calls)
    ],
)
def test_bad_call_raises_what_pytorch_raises(op, call, device):
    form = op.forms()[0]
    with naming(form, call):
        check_refusal(form, call, op.dtypes[0], device)


# What these do is no function of their arguments' values, so other test files cover them.
NOT_IN_THE_TABLE = {
    *("cpu", "cuda", "get_device", "pin_memory", "is_pinned", "data_ptr"),
    *("storage_bytes", "storage_id", "requires_grad_", "retain_grad"),
    *("sgd_step", "adam_step", "zero_grads", "scale_many", "clamp_many", "norm_many"),
    *("_recurrent_scan", "_recurrent_scan_gradient", "_resample"),
    *("_roi_align", "_roi_pool", "_deform_conv2d", "_suppress_boxes"),
    "grouped_mm",  # it has test_grouped_mm.py
    "conv_with_epilogue",  # it has test_conv_epilogues.py
    *("_group_norm", "_cpu_group_norm"),  # they have test_fusion_loops.py
    *(
        "_reduce_bags",
        "_log_scan",
        "_search_sorted",
        "_count_bins",
        "_scatter_reduce",
        "_index_at_rank",
        "_sorted_values",
        "_require",
    ),
    "_with_zero_curvature",
    # These have test_complex.py and test_op_db.py.
    *("view_as_real", "view_as_complex", "complex", "chalf", "cfloat", "cdouble"),
    *("_from_pairs", "_complex_product", "_fft"),
    *("_lu", "_pivot_order", "_lu_solve", "_cholesky", "_solve_triangle"),
    *("_reflect", "_expand_reflections", "_eig", "_eigh", "_svd"),
    *("bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1"),
    *("_bessel_k", "_polynomial", "_log_gamma_draw", "_poisson_draw", "_binomial_draw"),
    *("_heaviside", "_real_angle", "_softshrink", "_ldexp", "_mantissa", "_binary_exponent"),
    *("_next_float", "_huber", "_smooth_l1", "_log_loss", "_squared_gap", "_hardshrink", "_prelu"),
    *(
        "_without_nan",
        "_clamped_sqrt",
        "_quotient_or_zero",
        "_distances",
        "_sum_differences",
        "_ctc",
    ),
    *("_grid_sample", "_grid_sample_gradient"),
}


def test_every_op_has_a_row():
    forms = [form.name for op in ROWS for form in op.forms()]
    covered = {(name.rpartition(".")[2], name.startswith("Tensor.")) for name in forms}
    # An activation with `inplace=True` is its in-place function.
    covered |= {(f"{op.name.rpartition('.')[2]}_", False) for op in ROWS if op.takes_inplace}
    exported = {(name, is_method) for name, is_method, *_ in flow._C._describe_ops()}
    missing = [entry for entry in exported - covered if entry[0] not in NOT_IN_THE_TABLE]
    assert sorted(missing) == []
