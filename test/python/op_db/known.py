"""What op_db's entries leave open, and those that do not pass, each with its reason."""

import re

import torch

# Random or uninitialised results.
_RANDOM = """bernoulli cauchy exponential geometric log_normal multinomial normal normal.in_place
    normal.number_mean rand_like randint randint_like randn randn_like uniform empty empty_like
    empty_permuted empty_strided new_empty new_empty_strided resize_ resize_as_ svd_lowrank
    pca_lowrank"""
_RANDOM_LAYERS = """alpha_dropout dropout dropout2d dropout3d rrelu fractional_max_pool2d
    fractional_max_pool3d feature_alpha_dropout.with_train"""


def has_any_values(name, sample):
    """Whether PyTorch promises no particular ones."""
    if name == "argsort" and not sample.kwargs.get("stable"):
        return sample.input.unique().numel() < sample.input.numel()
    if name == "histogram" and sample.input.numel() == 1:
        # The one value may lie on an edge, where rounding picks its bin.
        return True
    if name == "nn.functional.multi_head_attention_forward":
        # With scores in the thousands, rounding the projections to 16 bits changes every weight.
        return sample.args[9] > 0 or sample.input.itemsize == 2
    listed = _RANDOM_LAYERS if name.startswith("nn.") else _RANDOM
    return (
        name.removeprefix("nn.functional.") in listed.split()
        or sample.kwargs.get("dropout_p", 0) > 0
    )


def is_accepted_on_purpose(case):
    """A number for a tensor; an `out` that overlaps or has another dtype; more than 2^24
    categories. See docs/pytorch.md."""
    sample = case.sample_input
    has_number = any(type(x) in (int, float) for x in (sample.input, *sample.args))
    about_out = "out" in sample.kwargs and re.search(
        "dtype|scalar type|Long|operation|memory", case.error_regex
    )
    about_categories = "number of categories" in case.error_regex
    return bool((has_number and case.error_regex == "") or about_out or about_categories)


# PyTorch has no more of these in float64. test_special_functions.py holds ours to SciPy's.
SIX_DIGITS = {"special.airy_ai", *(f"special.bessel_{name}" for name in ("j0", "j1", "y0", "y1"))}


def has_wrong_gradient(name, sample):
    """Whether PyTorch's is wrong."""
    if name == "logsumexp":
        # It subtracts the result's angle from one so large that no digit of it is left.
        return sample.input.is_complex() and bool((sample.input.imag.abs() > 1000).any())
    if name == "logcumsumexp":
        # It takes differences of results so large that float32 keeps three digits of them.
        return sample.input.dtype is torch.complex64 and bool((sample.input.abs() > 1000).any())
    # The input gets the gradient of the part that is replaced.
    return name == "as_strided_scatter"


# PyTorch gives a gradient to the triangle that these do not read.
READS_A_TRIANGLE = {"cholesky_inverse", "cholesky_solve"}

# PyTorch's gradient is not Hermitian if the seed has an imaginary part on the factor's diagonal.
HERMITIAN_GRADIENT = {"cholesky", "linalg.cholesky", "linalg.cholesky_ex"}

# PyTorch takes complex numbers in these, and we raise NotImplementedError.
_REAL_ONLY = """geqrf ormqr linalg.householder_product lu lu_solve lu_unpack linalg.lu
    linalg.lu_factor linalg.lu_factor_ex linalg.lu_solve svd_lowrank pca_lowrank
    softmax.with_dtype log_softmax.with_dtype nn.functional.softmin.with_dtype
    nn.functional.rms_norm nn.functional.feature_alpha_dropout.without_train
    nn.functional.triplet_margin_loss nn.functional.triplet_margin_with_distance_loss"""
REAL_ONLY = set(_REAL_ONLY.split())


def _without_phases(result):
    return [part * part.conj() for part in result]


def _first(result):
    return result[0] if isinstance(result, tuple) else result


def _thin(result):
    """The columns of U and V beyond the singular values are any basis."""
    return result[1]


def _without_order(values):
    """The sums of their first powers determine them."""
    return [(values**power).sum(-1) for power in range(1, values.shape[-1] + 1)]


def _without_order_and_phases(result):
    values, vectors = result
    return vectors * values.unsqueeze(-2) @ vectors.inverse(), vectors.abs().square().sum(-2)


# For each, the part of a result that is specified.
PARTLY_SPECIFIED = {
    "linalg.eigh": _without_phases,
    "linalg.eig": _without_order_and_phases,
    "linalg.eigvals": _without_order,
    **dict.fromkeys(("svd", "linalg.svd"), _thin),
    **dict.fromkeys(("topk", "sort", "mode", "kthvalue", "median", "nanmedian"), _first),
}

_REASONS = {
    "It is a part of PyTorch's own implementation.": """native_batch_norm _native_batch_norm_legit
        _batch_norm_with_update _upsample_bilinear2d_aa max_pool2d_with_indices_backward slice
        torch.ops.aten._safe_softmax.default _unsafe_masked_index _chunk_cat native_dropout_backward
        _unsafe_masked_index_put_accumulate""",
    "PyTorch has no CPU form to compare with.": """torch.ops.aten._flash_attention_forward
        torch.ops.aten._efficient_attention_forward nn.functional.batch_norm.without_cudnn
        jiterator_unary jiterator_binary jiterator_4inputs_with_extra_args
        jiterator_binary_return_by_ref jiterator_2inputs_2outputs torch._scaled_mm_v2""",
    "It takes a bool tensor as the start, which PyTorch refuses.": "narrow",
}
FAILING = {name: reason for reason, names in _REASONS.items() for name in names.split()}
