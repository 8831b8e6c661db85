"""Which ops take complex numbers, by the name of the plain form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from oneflow._ops import copies

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
# For an in-place form that has no plain one, or can do better than to copy its result.
IN_PLACE_RULES: dict[str, Callable[..., Any]] = {}

# None of these may have a parameter for a number: the core keeps only real ones.
_IN_THE_CORE = """as_strided bool broadcast_tensors cat cdouble cfloat chalf clone complex
    contiguous cpu cuda data_ptr empty empty_like eye get_device hstack is_pinned meshgrid new_empty
    new_ones new_zeros ones ones_like pin_memory pos promote_types resize stack storage_bytes
    storage_id view vstack zero zero_grads zeros zeros_like _complex_product _lu _reflect
    _expand_reflections _eig _eigh _svd"""
IN_THE_CORE = frozenset(_IN_THE_CORE.split())

_MOVING = """adjoint as_strided_scatter as_tensor atleast_1d atleast_2d atleast_3d block_diag
    cartesian_prod channel_shuffle column_stack combinations diag_embed diagflat diagonal
    diagonal_scatter dsplit dstack empty_permuted fill_diagonal fliplr flipud hsplit
    masked_scatter narrow_copy new_empty_strided pixel_shuffle pixel_unshuffle positive put
    resize_as rot90 select_scatter set slice_scatter split_with_sizes take_along_dim tensor
    tensor_split vsplit apply is_conj is_neg is_nonzero is_same_size is_set_to is_signed argwhere"""

_COMPUTING = """addbmm addr conj conj_physical cross cumulative_trapezoid diff dist einsum gradient
    imag inner kron real resolve_conj resolve_neg normalize tensordot trace trapezoid vander vdot
    vecdot fft fft2 fftn fftshift hfft hfft2 hfftn ifft ifft2 ifftn ifftshift irfft irfft2 irfftn
    istft stft corrcoef cov fold unfold l1_loss pairwise_distance renorm softsign tanhshrink
    bilinear cumsum scatter_reduce dropout1d dropout2d dropout3d"""

_ON_MATRICES = """chain_matmul cholesky cholesky_inverse cholesky_solve cond det eig eigh eigvals
    eigvalsh inv inverse lstsq matrix_norm matrix_power matrix_rank multi_dot norm pinv pinverse
    qr slogdet solve svd svdvals tensorinv tensorsolve triangular_solve vector_norm ldl_factor
    ldl_factor_ex ldl_solve"""

# The composed ops whose steps are right as they are. One that lacks a conjugation would not be.
BY_THEIR_STEPS = frozenset([*f"{_MOVING} {_COMPUTING} {_ON_MATRICES}".split(), *copies.FUNCTIONS])


def rule(names: str, table: dict[str, Callable[..., Any]] = RULES) -> Callable[[_Rule], _Rule]:
    """Makes a function the rule of these ops."""

    def add(function: _Rule) -> _Rule:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return add
