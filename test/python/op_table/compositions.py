"""Rows for the ops in oneflow/_ops."""

import math

import numpy as np

from .inputs import (
    FLOATS,
    SPECIAL,
    TIED,
    WIDE_FLOATS,
    Placeholder,
    between,
    call,
    index,
    literal,
    mask,
    one_of,
    tensor,
)
from .row import Op

BOX = tensor(3, 4, 5)
MATRIX = tensor(3, 4)
VECTOR = tensor(4)
SCALAR = tensor()
TIES = tensor(6, 3, values=TIED)
ODD = literal(SPECIAL)
HOLES = tensor(4, 7, values=one_of(1, 2.5, -3, 4, math.nan))
STEPS = literal([-2, 0, 0, 1, 3, 3, 3])
COUNTED = {"dtypes": ("float32", "int64"), "order": 0}


def composed(name, *calls, bad=(), dtypes=FLOATS, **options):
    settings = {"ulps": 8, "gradient_ulps": 16} | options
    return Op(name, calls, dtypes, bad_calls=bad, **settings)


CONTRACTIONS = [
    composed(
        "einsum",
        call("bik,bkj->bij", BOX, tensor(3, 5, 2)),
        call("ij, kj", MATRIX, tensor(2, 4)),
        call("bA", MATRIX),
        call("ii", tensor(3, 3)),
        call("iji->ji", tensor(3, 2, 3)),
        call("...ij,...j->...i", tensor(2, 1, 3, 4), tensor(5, 4)),
        call("i...->i", BOX),
        call("ij,ij->i", MATRIX, tensor(3, 1)),
        call("i,j->ij", [VECTOR, tensor(3)]),
        call("ab,bc,cd,->da", MATRIX, tensor(4, 2), tensor(2, 5), SCALAR),
        call("ij,jk->ik", tensor(2, 0), tensor(0, 3)),
        call(MATRIX, [0, 1], BOX, [..., 1, 2], [2, ..., 0]),
        bad=[
            call("ij,jk", MATRIX, MATRIX),
            call("ijk", MATRIX),
            call("ii", MATRIX),
            call("ij->k", MATRIX),
            call("ij->ii", MATRIX),
            call("i1", MATRIX),
            call("ij,j", MATRIX),
        ],
        same_strides=False,
    ),
    composed(
        "tensordot",
        call(BOX, tensor(4, 5, 2)),
        call(BOX, MATRIX, ([1, 0], [-1, 0])),
        call(VECTOR, MATRIX, 0),
        bad=[call(BOX, MATRIX, 1), call(BOX, BOX, -1)],
    ),
    composed("inner", call(BOX, tensor(2, 5)), call(SCALAR, MATRIX), bad=[call(BOX, MATRIX)]),
    composed("kron", call(MATRIX, tensor(2, 2)), call(VECTOR, BOX)),
    composed("trace", call(MATRIX), bad=[call(BOX)], dtypes=WIDE_FLOATS),
    composed("cross", call(MATRIX, MATRIX), call(tensor(3, 3), tensor(1, 3), 1)),
    composed(
        "cdist",
        call(BOX, tensor(2, 5)),
        call(tensor(30, 4), MATRIX),
        call(MATRIX, tensor(2, 4), 1),
        bad=[call(BOX, MATRIX)],
        dtypes=WIDE_FLOATS,
        order=1,
        ulps=64,
        gradient_ulps=64,
    ),
]

NORMS = [
    composed("linalg.vector_norm", call(BOX), call(BOX, 1, (0, 2), True), order=1),
    composed(
        "linalg.matrix_norm",
        *(call(BOX, order, (2, 0)) for order in ("fro", 1, -1, math.inf)),
        bad=[call(VECTOR), call(BOX, 3)],
        order=1,
    ),
    composed(
        "linalg.norm", call(BOX), call(MATRIX, 1), call(MATRIX, 3, 0), bad=[call(BOX, 1)], order=1
    ),
    composed("linalg.cross", call(tensor(3, 3), tensor(3, 3))),
    composed("linalg.vecdot", call(MATRIX, VECTOR)),
]

SQUARES = tensor(
    2, 3, 3, values=lambda rng, shape, dtype: rng.uniform(-1, 1, shape) + 3 * np.eye(3)
)
TALL = tensor(5, 3)
# PyTorch leaves these to LAPACK, which has no 16-bit floats and stores by columns.
LAPACK = {"dtypes": WIDE_FLOATS, "same_strides": False}
CONDITIONED = {"ulps": 256, "gradient_ulps": 256, **LAPACK}
SOLVERS = [
    composed(
        "linalg.solve",
        call(SQUARES, MATRIX),
        call(SQUARES, tensor(2, 3)),
        call(SQUARES, tensor(2, 4, 3), left=False),
        bad=[call(MATRIX, MATRIX), call(SQUARES, VECTOR)],
        **CONDITIONED,
    ),
    composed(
        "linalg.inv",
        call(SQUARES),
        bad=[call(literal([[1, 2], [2, 4]])).raising(RuntimeError)],
        **CONDITIONED,
    ),
    composed(
        "linalg.pinv",
        call(TALL),
        call(tensor(2, 2, 5)),
        call(TALL, atol=5.0).without_gradient(),
        call(SQUARES, rtol=0.8, hermitian=True).without_gradient(),
        **CONDITIONED,
    ),
    composed(
        "linalg.lstsq",
        *(call(TALL, tensor(5, 2), driver=driver) for driver in ("gels", "gelsy", "gelsd")),
        call(MATRIX, tensor(3), driver="gelss"),
        order=0,
        **CONDITIONED,
    ),
]

ELEMENTWISE = [
    composed("deg2rad", call(BOX)),
    composed("rad2deg", call(BOX), takes_out=True),
    composed("logit", call(tensor(9, values=between(0.1, 0.9))), call(BOX, 0.125)),
    composed(
        "erfinv",
        call(tensor(500, values=between(-1, 1))),
        call(
            literal([-2, -1, -1 + 2**-24, 0, 1e-30, 1e-4, 0.99999, 1, math.nan])
        ).without_gradient(),
        gradient_ulps=64,
    ),
    composed("logaddexp", call(BOX, tensor(5)), call(ODD, ODD).without_gradient()),
    composed(".asinh", call(BOX), call(literal([0, 1e-20, -1e30])), call(ODD).without_gradient()),
    composed(".acosh", call(tensor(9, values=between(1.1, 9))), call(ODD).without_gradient()),
    composed(".atanh", call(tensor(9, values=between(-0.9, 0.9))), call(ODD).without_gradient()),
    # PyTorch cannot differentiate their in-place forms.
    *(composed(name, call(BOX), order=0) for name in ("asinh", "acosh", "atanh")),
    composed("hypot", call(BOX, tensor(5)), call(ODD, literal([1e30])).without_gradient()),
    # PyTorch sets the sign of a NaN that it converts to bfloat16.
    composed("signbit", call(ODD), dtypes=(*WIDE_FLOATS, "float16")),
    composed("copysign", call(BOX, tensor(5)), call(BOX, -0.0)),
    composed("sgn", call(BOX)),
    composed("dist", call(BOX, tensor(5), 3), order=1),
    composed("logspace", call(-2, 3, 7, 2.5, device=Placeholder.DEVICE)),
    composed("isposinf", call(ODD)),
    composed("isneginf", call(ODD)),
    composed("fmax", call(HOLES, HOLES)),
    composed("fmin", call(HOLES, HOLES)),
    composed("rsub", call(BOX, 2), call(BOX, BOX, alpha=3)),
    composed("nansum", call(HOLES), call(HOLES, 1, True)),
    composed("nanmean", call(HOLES), call(HOLES, 1, True)),
]

ORDERING = [
    composed("aminmax", call(BOX), call(BOX, dim=1, keepdim=True), takes_out=True, **COUNTED),
    *(
        composed(name, call(TIES, 0), call(HOLES, -1), call(SCALAR, 0), call(tensor(0, 2), 0))
        for name in ("cummax", "cummin")
    ),
    composed("argwhere", call(TIES), same_strides=False, **COUNTED),
    composed("kthvalue", call(BOX, 2), call(BOX, 3, 0, True), call(SCALAR, 1), bad=[call(BOX, 6)]),
    composed("median", call(BOX, 1), call(BOX, 0, True), call(TIES), call(ODD, 0), call(SCALAR)),
    composed("nanmedian", call(BOX, 1), call(HOLES), call(literal([3, math.nan, 1, 2]), 0)),
    composed(
        "quantile",
        call(BOX, 0.3),
        call(BOX, literal([0.125, 0.75]), 1, True),
        call(HOLES, 0.5, 0).without_gradient(),
        *(
            call(BOX, 0.4, 2, interpolation=how)
            for how in ("lower", "higher", "nearest", "midpoint")
        ),
        bad=[call(BOX, 1.5)],
        dtypes=WIDE_FLOATS,
        ulps=32,
    ),
    composed(
        "searchsorted",
        call(STEPS, BOX),
        call(STEPS, TIES, right=True),
        call(STEPS, 0.5, out_int32=True),
        call(STEPS, ODD).only("float32"),
        call(
            literal([[3, 1, 2], [0, 2, 1]]),
            tensor(2, 4),
            sorter=literal([[1, 2, 0], [0, 2, 1]], "int64"),
        ),
        call(tensor(0), VECTOR, side="right"),
        bad=[call(MATRIX, tensor(2, 4)), call(STEPS, BOX, side="left", right=True)],
        **COUNTED,
    ),
    composed("bucketize", call(TIES, STEPS), call(TIES, STEPS, right=True), **COUNTED),
    composed(
        "isin",
        call(TIES, STEPS),
        call(TIES, tensor(20, values=one_of(1, 3, 7)), invert=True),
        call(ODD, HOLES).only("float32"),
        call(TIES, 2),
        call(2, TIES),
        **COUNTED,
    ),
    composed(
        "unique",
        call(TIES),
        call(TIES, True, True, True),
        call(tensor(2, 9, values=one_of(0, 1)), return_inverse=True, return_counts=True, dim=1),
        call(tensor(0), return_counts=True),
        call(SCALAR, return_inverse=True),
        same_strides=False,
        **COUNTED,
    ),
    composed("unique_consecutive", call(TIES, True, True), call(TIES, dim=0), **COUNTED),
    composed(
        "bincount",
        call(index(20, below=5)),
        call(index(4, below=3), VECTOR, 6),
        bad=[call(literal([-1], "int64")), call(VECTOR)],
        **COUNTED,
    ),
    composed(
        "histc", call(BOX), call(BOX, 5, -1, 2), call(SCALAR, 3), call(TIES, 4, 0, 3), order=0
    ),
]

SHAPES = [
    composed("rot90", *(call(BOX, k, (2, 0)) for k in range(-1, 3)), bad=[call(BOX, 1, (0, -3))]),
    composed("flipud", call(BOX), bad=[call(SCALAR)]),
    composed("fliplr", call(BOX), bad=[call(VECTOR)]),
    composed("split_with_sizes", call(BOX, [1, 3], 1)),
    composed(
        "tensor_split", call(BOX, 3, -1), call(BOX, indices=[1, -1, 9], dim=1), bad=[call(BOX, 0)]
    ),
    *(
        composed(f"atleast_{n}d", call(SCALAR), call(VECTOR, MATRIX), call([BOX]))
        for n in (1, 2, 3)
    ),
    composed("dstack", call([VECTOR, VECTOR]), call([BOX, MATRIX])),
    composed("column_stack", call([tensor(3), MATRIX])),
    composed("broadcast_shapes", call((3, 1), 4, (0, 1, 1)), bad=[call((2,), (3,))], order=0),
    composed("cartesian_prod", call(VECTOR, tensor(2)), call(VECTOR)),
    composed("diff", call(BOX), call(BOX, 2, 0, BOX, tensor(1, 4, 5)), call(mask(7)), call(BOX, 9)),
    composed("diag_embed", call(MATRIX), call(MATRIX, -1, 2, 0)),
    composed(
        "take_along_dim", call(BOX, index(1, 2, 5, below=4), 1), call(BOX, index(3, below=60))
    ),
    composed(
        "masked_scatter",
        call(MATRIX, mask(4), BOX),
        bad=[call(MATRIX, literal([True], "bool"), VECTOR)],
    ),
    composed("pixel_shuffle", call(tensor(2, 8, 2, 3), 2), bad=[call(BOX, 2)]),
    composed("pixel_unshuffle", call(tensor(2, 4, 6), 2), bad=[call(BOX, 2)]),
    composed("channel_shuffle", call(tensor(2, 6, 3), 2), bad=[call(BOX, 3)]),
    *(
        composed(name, call(3, 4, 1, device=Placeholder.DEVICE), order=0)
        for name in ("tril_indices", "triu_indices")
    ),
]

LISTS = [MATRIX, VECTOR]
WRITING = [
    composed(
        "scatter_reduce",
        *(
            call(MATRIX, 1, index(2, 5, below=4), tensor(2, 5), how, include_self=own)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for own in (True, False)
        ),
        call(MATRIX, 1, index(2, 5, below=4), tensor(3, 6), "prod").without_gradient(),
        call(TIES, 0, index(6, 3, below=3), TIES, "amax"),
        call(HOLES, 1, index(4, 7, below=3), HOLES, "amin").without_gradient().only("float32"),
        bad=[call(MATRIX, 0, index(1, 4, below=3), MATRIX, "median")],
        dtypes=(*FLOATS, "int64"),
        order=1,
    ),
    composed("select_scatter", call(MATRIX, VECTOR, 0, -1), bad=[call(MATRIX, VECTOR, 1, 0)]),
    composed("slice_scatter", call(MATRIX, tensor(3, 2), -1, 1, None, 2)),
    composed(
        "Tensor.fill_diagonal_",
        call(MATRIX, 7),
        call(tensor(7, 2), 7, True),
        call(tensor(3, 3, 3), 7),
        bad=[call(BOX, 7)],
    ),
    composed("._foreach_lerp", call(LISTS, LISTS, 0.25), bad=[call(LISTS, [MATRIX], 0.25)]),
    composed("._foreach_addcmul", call(LISTS, LISTS, LISTS, [2, 3])),
    composed("._foreach_add", call(LISTS, LISTS, alpha=2)),
    composed("._foreach_maximum", call(LISTS, 1), call(LISTS, LISTS)),
    composed("._foreach_norm", call(LISTS, 1), order=1),
]

ROWS = [*WRITING, *CONTRACTIONS, *NORMS, *SOLVERS, *ELEMENTWISE, *ORDERING, *SHAPES]
