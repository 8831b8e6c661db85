"""Rows for the matrix products."""

from .inputs import FLOATS, Layout, between, call, tensor
from .row import Op

# As in PyTorch, a GPU multiplies no integer matrices.
WHOLE = ("int64", "int32")
FACTORS = between(-1, 2)
STRIDED = (Layout.CONTIGUOUS, Layout.MISALIGNED, Layout.TRANSPOSED, Layout.SLICED, Layout.EXPANDED)


def product(*shapes, **kwargs):
    return call(*(tensor(*shape, values=FACTORS) for shape in shapes), **kwargs)


def in_layout_pairs(a, b):
    for first in STRIDED:
        for second in STRIDED:
            yield call(
                tensor(*a, values=FACTORS, layout=first), tensor(*b, values=FACTORS, layout=second)
            ).only("float32", "float64", "bfloat16")


def row(name, calls, dtypes=FLOATS + WHOLE, **options):
    return Op(name, calls, dtypes, ulps=16, gradient_ulps=16, cpu_only_dtypes=WHOLE, **options)


ROWS = [
    row(
        "mm",
        [
            *in_layout_pairs((5, 7), (7, 9)),
            *(
                variant
                for m, k, n in [(1, 7, 9), (5, 1, 9), (5, 7, 1), (1, 1, 1), (1, 7, 1)]
                for variant in product((m, k), (k, n)).in_layouts(*STRIDED)
            ),
            product((101, 201), (201, 263)).only("float32", "float64", "float16", "int64"),
            product((0, 7), (7, 9)),
            product((5, 0), (0, 9)),
        ],
        bad_calls=[
            product((5, 7), (6, 9)),
            product((7,), (7, 9)),
            call(tensor(2, 2), tensor(2, 2, dtype="float64")),
        ],
    ),
    row(
        "bmm",
        [
            product((3, 5, 7), (3, 7, 9)),
            *in_layout_pairs((3, 5, 7), (3, 7, 9)),
            product((70, 9, 17), (70, 17, 11)).only("float32", "float64"),
            product((3, 70, 65), (3, 65, 67)).only("float32", "float64"),
            product((0, 5, 7), (0, 7, 9)),
        ],
        bad_calls=[product((3, 5, 7), (2, 7, 9))],
    ),
    row(
        "matmul",
        [
            product((7,), (7,)),
            product((5, 7), (7,)),
            product((7,), (7, 9)),
            product((5, 7), (7, 9)),
            *product((3, 5, 7), (7, 9)).in_layouts(*STRIDED),
            product((5, 7), (3, 7, 9)),
            product((7,), (2, 3, 7, 9)),
            product((2, 3, 5, 7), (7,)),
            product((2, 1, 5, 7), (3, 7, 9)),
        ],
        operator="matmul",
        bad_calls=[product((), (7,)), product((5, 7), (6,)), product((2, 5, 7), (3, 7, 9))],
    ),
    row("mv", list(product((5, 7), (7,)).in_layouts(*STRIDED))),
    row("dot", [product((70,), (70,)), product((0,), (0,))], bad_calls=[product((3,), (4,))]),
    row("outer", [product((5,), (7,))]),
    row(
        "addmm",
        [
            product((9,), (5, 7), (7, 9)),
            product((5, 9), (5, 7), (7, 9), beta=2, alpha=3),
            product((5, 1), (5, 7), (7, 9), beta=0),
            product((9,), (5, 0), (0, 9)),
        ],
        bad_calls=[product((8,), (5, 7), (7, 9))],
    ),
    row("addmv", [product((5,), (5, 7), (7,), beta=2, alpha=3)]),
    row("baddbmm", [product((5, 1), (3, 5, 7), (3, 7, 9), beta=2, alpha=3)]),
    row(
        "nn.functional.linear",
        [
            *product((5, 7), (9, 7), (9,)).in_layouts(*STRIDED),
            product((2, 3, 7), (9, 7), (9,)),
            product((7,), (9, 7)),
            product((0, 7), (9, 7), (9,)),
            product((64, 256), (128, 256), (128,)).only("float32", "bfloat16"),
        ],
        FLOATS,
        bad_calls=[product((5, 7), (9, 6)), product((5, 7), (9, 7), (8,))],
    ),
]
