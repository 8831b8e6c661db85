"""Where oneflow knowingly answers a call otherwise than PyTorch. docs/pytorch.md tells users."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from op_table.inputs import FLOATS, Input, Layout

from .spoiling import Refilled


class Disagreement(NamedTuple):
    # Without its namespace, and without the underscores of an operator or an in-place form.
    op: str
    # "refused" or "accepted" by oneflow alone, or other "metadata", "values" or "gradient".
    kind: str
    detail: str
    tensors: list[Input]
    numbers: list[float]
    in_place: bool
    device: str


class Rule(NamedTuple):
    """Regular expressions for the kind, the op and part of the detail, and a further condition."""

    kind: str
    op: str = ".*"
    detail: str = ""
    when: Callable[[Disagreement], bool] = lambda d: True

    def covers(self, d: Disagreement) -> bool:
        is_named = re.fullmatch(self.kind, d.kind) and re.fullmatch(self.op, d.op)
        return bool(is_named and re.search(self.detail, d.detail) and self.when(d))


def empty(d: Disagreement) -> bool:
    return any(0 in tensor.shape for tensor in d.tensors)


def huge(d: Disagreement) -> bool:
    """NaN too."""
    return any(not abs(number) < 2**40 for number in d.numbers)


def some_float(d: Disagreement) -> bool:
    return any(t.dtype in FLOATS for t in d.tensors) or float in map(type, d.numbers)


def odd_dtypes(d: Disagreement) -> bool:
    dtypes = {tensor.dtype for tensor in d.tensors}
    return len(dtypes) > 1 or not dtypes <= {*FLOATS}


def overlapping(d: Disagreement) -> bool:
    return any(tensor.layout is Layout.EXPANDED for tensor in d.tensors)


def refilled(d: Disagreement) -> bool:
    """Values that were sorted, or all different, may no longer be."""
    return any(isinstance(tensor.values, Refilled) for tensor in d.tensors)


def with_nan(d: Disagreement) -> bool:
    return any(math.isnan(getattr(tensor.values, "odd", None) or 0) for tensor in d.tensors)


def on_gpu(d: Disagreement) -> bool:
    return d.device == "cuda"


ANY = ".*"
ABOUT_DTYPES = (
    r"(?i)not implemented for '|dtype|(scalar|result|input) type|type promot|floating.point"
    r"|\b(bool|integral) .*not supported|boolean tensor|long tensor for|indices (must|should) be"
    r"|have the same type as"
)

KNOWN = {
    "Ranks, windows, counts of pieces and of elements, and integers have stated limits.": [
        Rule("refused", detail=r"at most 12 dim|to 2\^30|limit is|too many elem|fit in 64 bits"),
    ],
    "Some options are missing. So are the kernels for integers that PyTorch's GPUs lack too.": [
        Rule("refused", detail="^NotImplementedError.*(is missing|no meaning|integer matrices)"),
        Rule("refused", ".*(conv|pool|response_norm|dropout).*", "expected a floating-point"),
    ],
    "Ops share kernels and promotion, so they take dtypes, and mixtures, that PyTorch's do not.": [
        Rule("accepted", detail=ABOUT_DTYPES),
        Rule("metadata|values", ".*_loss|binary_cross.*|kl_div|einsum|block_diag", when=odd_dtypes),
    ],
    "A huge number becomes infinite in a float op, and wraps in an integer sum. With one, or with "
    "NaN, the order of a formula decides what overflows.": [
        Rule("accepted", detail="without overflow", when=some_float),
        Rule("accepted", ".*(add|sub).*|histc", "without overflow"),
        Rule("values", detail="nan|inf", when=huge),
        Rule("values", "[cp]dist|isclose|allclose|.*norm|linspace|lstsq", when=huge),
        Rule("gradient", detail="^result", when=huge),
    ],
    "An empty tensor is an ordinary operand, which some ops of PyTorch refuse or answer oddly.": [
        Rule("accepted", when=empty),
        Rule("gradient", ".*_lowrank", when=empty),
        Rule("values", "stride|is_contiguous|multi.*margin_loss", when=empty),
        Rule(
            ANY,
            "conv.*|pixel_unshuffle|addmv|lstsq|pinv|multinomial|.*trapezoid|trapz|.*median|adaptive_avg.*",
            when=empty,
        ),
    ],
    "Unspecified: ties, new memory, the signs of NaN and of singular vectors, how far NaN spreads, "
    "integer overflow, which write wins, gradients at a matrix that lacks rank, and integer "
    "division by zero on a GPU.": [
        Rule("values", "sort|kthvalue|.*median", "^result 1"),
        Rule("values", "argsort|topk|resize(_as)?|signbit"),
        Rule("values", "svd|eigh|qr|cholesky_ex"),
        Rule("values|refused", ".*triangular.*|cholesky_.*|.*det", "nan|singular|0. 0", refilled),
        Rule("gradient", "qr|matrix_norm|nuclear_norm", when=refilled),
        Rule("values", "lcm|ldexp|gcd", when=lambda d: odd_dtypes(d) or refilled(d)),
        Rule("values", "searchsorted|bucketize", when=refilled),
        Rule("values", "conv.*|multilabel_margin_loss|matrix_power", "nan"),
        Rule("metadata|values", "unique|slogdet|householder_product", when=with_nan),
        Rule("refused", detail="single memory location", when=overlapping),
        Rule(ANY, when=lambda d: d.in_place and overlapping(d)),
        Rule(
            "values|gradient", "(index_)?put|index_copy|scatter|setitem|max_unpool.d", when=on_gpu
        ),
        Rule("accepted", detail="ZeroDivisionError", when=on_gpu),
    ],
    "PyTorch lacks a check, and ignores the argument, reads out of bounds or makes up a value.": [
        Rule("refused", ".*tensor|asarray|setitem", "sequence of length|float16 without overflow"),
        Rule("refused", "take_along_dim|ctc_loss|max_unpool.d", "out of bounds|has size 0"),
        Rule("refused", "embedding_bag", "offsets must rise"),
        Rule("refused", "nll_loss", "a weight for each"),
        Rule("refused", "segment_reduce", "out of bounds|cannot cut|must not fall"),
        Rule("refused", "fractional_max_pool.d", r"reshape|samples|does not hold \[(.*, )?0"),
        Rule("refused", "(instance|batch)_norm", "running statistic|eps must|lerp_"),
        Rule("refused", "multi_head.*|scaled_dot.*|cross_entropy", "must be from 0 to 1"),
        Rule("refused", "affine_grid", r"size \[\d+, (-|0)"),
        Rule("refused", "conv.*|addmv", "same dtype"),
        Rule("refused", "binomial|addbmm", "out of range|does not fit"),
        Rule("refused", "pad", r"cannot pad.*PyTorch gives \w+\[(.*, )?0"),
        Rule("values", "arange"),
    ],
    "PyTorch's own arithmetic on sizes overflows, or its own composition fails.": [
        Rule(ANY, "chunk|unfold|roll|.split|slice_scatter|tri[lu]_indices|.*pool.*", when=huge),
        Rule(
            ANY,
            ".*trapezoid|trapz",
            when=lambda d: len(d.tensors[-1].shape) > len(d.tensors[0].shape),
        ),
        Rule("accepted", "index_put", "INTERNAL ASSERT"),
        Rule("accepted", "kron|take_along_dim", "view size is not compatible"),
        Rule("accepted", "logsumexp|isclose|allclose", "doesn't match the broadcast shape"),
        Rule("metadata|values", "unique_consecutive", r"int64\[0\]|^result 1"),
    ],
    "PyTorch's gradient is not the derivative: of a tall matrix's trace, of the determinant of a "
    "singular matrix, of the blocks after an empty one, and of what a reduction leaves out.": [
        Rule("gradient", "(scatter|index)_reduce", "^result"),
        Rule(
            "gradient", "trace", "^result", lambda d: d.tensors[0].shape[0] > d.tensors[0].shape[1]
        ),
        Rule("gradient", "det", "^result", refilled),
        Rule("gradient", "block_diag", "^result", empty),
    ],
    "On a GPU, checking the offsets of bags would mean waiting for them.": [
        Rule("accepted", "embedding_bag", "(?i)offset", on_gpu),
    ],
    "The call has one obvious meaning, although PyTorch refuses it.": [
        Rule(
            "accepted", detail="unexpected keyword|invalid combination", when=lambda d: not huge(d)
        ),
        Rule("accepted", detail="must be bool, not"),
        Rule("accepted", "adaptive_.*", "-1"),
        Rule(
            "accepted", "avg_pool3d|fractional.*", "kernel size|too large|single Int|3 dimensions"
        ),
        Rule("accepted", "scatter.*", "same number of dimensions as src"),
        Rule("accepted", "(instance|batch)_norm", "eps must be positive, but got 0"),
        Rule("accepted", "solve|lstsq|vecdot|pinv", "shapes|size|input.dim|invalid combination"),
    ],
}


def is_known(disagreement: Disagreement) -> bool:
    return any(rule.covers(disagreement) for rules in KNOWN.values() for rule in rules)
