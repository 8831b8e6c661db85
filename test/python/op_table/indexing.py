"""Rows for subscripts, and for the ops that take indices or masks."""

from .inputs import (
    EACH_SIZE,
    FLOATS,
    TIED,
    Input,
    Layout,
    call,
    distinct,
    index,
    literal,
    mask,
    tensor,
)
from .row import Op

BOX = tensor(4, 5, 6)
MOVED = (*EACH_SIZE, "float64")
WRITABLE = [layout for layout in Layout if layout is not Layout.EXPANDED]
# Sums of these are exact in every dtype, in whichever order a GPU adds them.
ADDENDS = TIED


def unique(*shape, below):
    """Indices that do not repeat: of two writes to one element, a GPU may keep either."""
    return Input(shape, distinct(below), "int64")


def out_of_range(*args, **kwargs):
    """PyTorch raises RuntimeError from some of these ops, and IndexError from the others."""
    return call(*args, **kwargs).raising(IndexError)


def subscripts(positions):
    """`positions(count, below)` makes an index tensor."""
    whole = slice(None)
    return [
        2,
        (-1, 0, 3),
        slice(1, None, 2),
        (whole, slice(-3, 100), slice(4, 2)),
        (None, ..., 1, None),
        ...,
        (),
        True,
        (whole, False),
        [2, 0],
        positions(3, 4),
        (whole, positions(3, 5)),
        (..., positions(4, 6)),
        (positions(3, 4), positions(3, 5)),
        (positions(3, 4), whole, positions(3, 6)),
        (1, slice(1, 4), positions(2, 6)),
        (whole, literal([[0], [3]], "int64"), positions(3, 6)),
        (None, positions(3, 4), None, [0, -1, 2]),
        literal(2, "int64"),
        literal([3, -4], "int32"),
        Input((2,), distinct(4), "int64", on_cpu=True),
        index(0, below=4),
        mask(4),
        mask(4, 5, 6),
        (whole, mask(5, 6)),
        (mask(4, 5), 2),
    ]


BAD_SUBSCRIPTS = [
    4,
    (0, 0, 0, 0),
    1.5,
    slice(None, None, -1),
    literal([0, 4], "int64"),
    literal([-5], "int64"),
    tensor(2, dtype="float32"),
    mask(5),
    ([0, 1], [0, 1, 2]),
]


def subscript(library, source, key):
    return source[key]


def assign(library, target, key, value):
    target = target.clone() if target.requires_grad else target
    target[key] = value
    return target


SUBSCRIPTS = [
    Op(
        "Tensor.__getitem__",
        [
            *(
                call(BOX, key)
                for key in subscripts(lambda n, size: index(n, below=size, negative=True))
            ),
            call(tensor(500, 67), index(900, below=500)).only("float32", "bool"),
            call(tensor(50_000), index(70_001, below=50_000)).only("float32"),
            call(tensor(301, 257), mask(301, 257)).only("float32"),
            call(tensor(), ()),
            call(tensor(), None),
        ],
        MOVED,
        run=subscript,
        bad_calls=[*(call(BOX, key) for key in BAD_SUBSCRIPTS), call(tensor(0, 3), [0])],
    ),
    Op(
        "Tensor.__getitem__",
        list(call(BOX, (slice(None), index(2, 3, below=5))).in_layouts()),
        ("float32",),
        same_strides=False,
        run=subscript,
    ),
    Op(
        "Tensor.__setitem__",
        [
            *(
                call(BOX, key, value)
                for key in subscripts(lambda n, size: unique(n, below=size))
                for value in (1, tensor())
            ),
            call(BOX, 1, tensor(5, 1)),
            call(BOX, (slice(None), 2), tensor(1, 1, 4, 6)),
            call(BOX, slice(1, 3), tensor(6, dtype="int32")),
            call(BOX, (unique(3, below=4), slice(None), unique(3, below=6)), tensor(3, 5)),
            call(tensor(4, 2), literal([True, False, False, True], "bool"), tensor(2, 2)),
            *(
                call(
                    tensor(4, 5, 6, layout=layout), (slice(None), unique(3, below=5)), tensor(3, 6)
                )
                for layout in WRITABLE
            ),
            call(tensor(500, 167), unique(400, below=500), tensor(400, 167)).only(
                "float32", "bool"
            ),
        ],
        MOVED,
        run=assign,
        bad_calls=[
            *(call(BOX, key, 1) for key in BAD_SUBSCRIPTS),
            call(BOX, 0, tensor(7)),
            call(BOX, [0, 1], tensor(3, 5, 6)),
        ],
    ),
]

SUMMED = tensor(4, 5, 6, values=ADDENDS)

BY_INDEX = [
    Op(
        "gather",
        [
            *(call(BOX, dim, index(3, 4, 2, below=4)) for dim in (0, 1, -1)),
            *call(BOX, 1, index(4, 9, 6, below=5)).only("float32").in_layouts(),
            call(tensor(300, 257), 1, index(300, 130, below=257)).only("float32"),
            call(tensor(), 0, index(below=1)),
            call(BOX, 0, index(0, 5, 6, below=4)),
        ],
        MOVED,
        bad_calls=[
            out_of_range(BOX, 0, literal([[[4]]], "int64")),
            out_of_range(BOX, 0, literal([[[-1]]], "int64")),
            call(BOX, 0, index(2, 6, 6, below=4)),
            call(BOX, 0, index(2, below=4)),
            call(BOX, 0, BOX),
        ],
    ),
    Op(
        "scatter",
        [
            call(BOX, 2, unique(4, 5, 3, below=6), tensor(4, 5, 3)),
            call(BOX, -1, unique(2, 3, 4, below=6), BOX).without_gradient(),
            call(BOX, 0, index(2, 5, 6, below=4), 1),
            call(tensor(300, 257), 1, unique(300, 130, below=257), tensor(300, 130)).only(
                "float32"
            ),
        ],
        MOVED,
        bad_calls=[
            out_of_range(BOX, 0, literal([[[4]]], "int64"), 1),
            call(BOX, 0, index(2, 5, 6, below=4), tensor(1, 5, 6)),
            call(BOX, 0, index(2, 5, 6, below=4), tensor(2, 5, 6, dtype="float64")),
        ],
    ),
    Op(
        "scatter_add",
        [
            *(call(SUMMED, dim, index(4, 5, 6, below=4), SUMMED) for dim in (0, 1, -1)),
            *(
                call(
                    tensor(300, 257, values=ADDENDS),
                    dim,
                    index(300, 257, below=9),
                    tensor(300, 257, values=ADDENDS),
                ).only("float32", "int64")
                for dim in (0, 1)
            ),
        ],
    ),
    Op(
        "index_select",
        [
            *(call(BOX, dim, index(7, below=4)) for dim in (0, 1, -1)),
            *call(BOX, 1, index(7, below=5)).only("float32").in_layouts(),
            call(BOX, 0, index(3, below=4, dtype="int32")),
            call(BOX, 0, index(below=4)),
            call(BOX, 0, index(0, below=4)),
        ],
        MOVED,
        bad_calls=[call(BOX, 0, literal([4], "int64")), call(BOX, 0, index(2, 2, below=4))],
    ),
    Op(
        "index_add",
        [
            call(SUMMED, 1, index(9, below=5), tensor(4, 9, 6, values=ADDENDS)),
            call(SUMMED, 0, index(2, below=4), tensor(2, 5, 6, values=ADDENDS), alpha=2).only(
                *FLOATS
            ),
        ],
    ),
    Op(
        "index_put",
        [
            call(BOX, (unique(3, below=4), index(3, below=5)), tensor(3, 6)),
            call(SUMMED, (index(9, below=4),), tensor(9, 5, 6, values=ADDENDS), accumulate=True),
            call(BOX, (mask(4, 5),), tensor(6)),
        ],
        MOVED,
    ),
    Op(
        "index_copy",
        [call(BOX, 1, unique(3, below=5), tensor(4, 3, 6))],
        MOVED,
        bad_calls=[call(BOX, 0, literal([4], "int64"), tensor(1, 5, 6))],
    ),
    Op(
        "index_fill",
        [
            call(BOX, 1, index(3, below=5, negative=True), 1),
            call(BOX, -1, unique(3, below=6), tensor()),
        ],
        MOVED,
    ),
    Op(
        "take",
        list(
            call(BOX, index(3, 9, below=120, negative=True)).in_layouts(
                Layout.CONTIGUOUS, Layout.SLICED
            )
        ),
        MOVED,
        bad_calls=[call(BOX, literal([120], "int64"))],
    ),
    Op(".where", [call(mask(4, 5))], ("bool",), order=0, same_strides=False),
    Op("masked_select", [call(BOX, mask(4, 5, 6)), call(tensor(5, 1), mask(6))], MOVED),
    Op(
        "nonzero",
        [
            *call(tensor(4, 5, 6, values=TIED)).in_layouts(),
            call(tensor(4, 5, values=TIED), as_tuple=True),
            call(tensor(301, 257, values=TIED)).only("float32", "bool"),
            call(tensor()),
            call(tensor(0, 3)),
        ],
        EACH_SIZE,
        order=0,
        same_strides=False,
    ),
    Op(
        "nn.functional.embedding",
        [
            call(index(3, 7, below=5), tensor(5, 6)),
            call(index(3, 7, below=5), tensor(5, 6), padding_idx=-2),
            call(index(4, below=5, dtype="int32"), tensor(5, 6, layout=Layout.TRANSPOSED)),
            call(index(20, 30, below=50), tensor(50, 257)).only("float32"),
            call(index(3, 7, below=9), tensor(9, 16), 1, scale_grad_by_freq=True),
            # Each row is looked up hundreds of times.
            call(index(700, below=3), tensor(4, 16), padding_idx=1),
            call(index(below=5), tensor(5, 8)),
            call(index(0, below=5), tensor(5, 8)),
        ],
        FLOATS,
        gradient_ulps=8,
        bad_calls=[call(literal([value], "int64"), tensor(5, 6)) for value in (5, -1)],
    ),
    Op(
        "nn.functional.embedding",
        [call(index(2, 3, below=9), tensor(9, 4), max_norm=4.0, norm_type=p) for p in (1.0, 2.0)],
        FLOATS,
        ulps=4,
    ),
    Op(
        "nn.functional.one_hot",
        [call(index(3, 4, below=5), 7), call(index(9, below=5)), call(index(0, below=5), 3)],
        ("int64",),
        bad_calls=[out_of_range(literal([value]), 5) for value in (5, -1)],
    ),
]

ROWS = SUBSCRIPTS + BY_INDEX
