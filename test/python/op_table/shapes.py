"""Rows for views, copies, casts, and the ops that join, split and rearrange tensors."""

from .inputs import (
    ALL,
    EACH_SIZE,
    FLOATS,
    INTEGERS,
    SPECIAL,
    Layout,
    Named,
    Placeholder,
    between,
    call,
    constant,
    literal,
    tensor,
    whole_range,
)
from .row import Op

BOX = tensor(3, 4, 5)
IMAGE = tensor(2, 3, 4, 5)
SCALAR = tensor()
EMPTY = tensor(0, 3)
CHANNELS_LAST = Named("channels_last")
CONTIGUOUS = Named("contiguous_format")


def view(name, *calls, bad=(), **options):
    """Views launch no kernel, so one dtype is enough. The first call is made in every layout."""
    return Op(
        name, [*calls[0].in_layouts(), *calls[1:]], ("float32", "float64"), bad_calls=bad, **options
    )


def mover(name, *calls, bad=(), dtypes=(*EACH_SIZE, "float64"), **options):
    strided = (variant.only("float32") for variant in calls[0].in_layouts())
    return Op(name, [*calls, *strided], dtypes, bad_calls=bad, **options)


VIEWS = [
    view(
        "Tensor.view",
        call(BOX, 3, 2, 2, 5),
        call(BOX, -1),
        call(BOX, (12, -1)),
        call(SCALAR, 1, 1),
        call(tensor(1), ()),
        call(EMPTY, 3, 0, 7),
        call(BOX, Named("uint8")).without_gradient(),
        call(tensor(3, 4, dtype="int16"), Named("int64")).without_gradient(),
        bad=[
            call(BOX, 7, -1),
            call(BOX, -1, -1),
            call(tensor(0, 6), 0, 3, -1),
            call(tensor(3, 4, layout=Layout.TRANSPOSED), 12),
            call(BOX, Named("float64")),
        ],
    ),
    view("Tensor.view_as", call(BOX, constant(3, 4, 1, 5))),
    view(
        "reshape",
        call(BOX, (12, 5)),
        call(BOX, (2, -1, 3)),
        call(EMPTY, (-1,)),
        bad=[call(BOX, (7,))],
    ),
    view("Tensor.reshape_as", call(BOX, constant(6, 10))),
    view(
        "flatten", call(IMAGE, 1), call(BOX), call(BOX, 0, -2), call(SCALAR), bad=[call(BOX, 2, 1)]
    ),
    view("ravel", call(BOX), call(SCALAR)),
    view("unflatten", call(BOX, 1, (2, -1)), bad=[call(BOX, 1, (3, -1))]),
    view("unsqueeze", call(BOX, 1), call(BOX, -1), call(SCALAR, 0), bad=[call(BOX, 4)]),
    view(
        "squeeze",
        call(tensor(1, 3, 1, 2)),
        call(tensor(1, 3, 1), -1),
        call(tensor(1, 3, 1), (0, 1)),
        call(SCALAR, 0),
        bad=[call(BOX, 3)],
    ),
    view(
        "permute",
        call(BOX, (2, 0, -2)),
        call(SCALAR, ()),
        bad=[call(BOX, (0, 1)), call(BOX, (0, 1, 1))],
    ),
    view(
        "transpose",
        call(BOX, 0, -1),
        call(SCALAR, 0, -1),
        bad=[call(BOX, 0, 3)],
        aliases=("swapaxes", "swapdims"),
    ),
    view("t", call(tensor(3, 4)), call(tensor(3)), call(SCALAR), bad=[call(BOX)]),
    view("Tensor.T", call(tensor(3, 4))),
    view("Tensor.mT", call(BOX)),
    view(
        "movedim",
        call(IMAGE, (0, 1), (-1, 0)),
        call(BOX, 0, 2),
        bad=[call(BOX, (0, 1), (1, 1))],
        aliases=("moveaxis",),
    ),
    view(
        "Tensor.expand",
        call(tensor(3, 1, 5), 2, -1, 4, 5),
        call(SCALAR, (2, 0)),
        bad=[call(BOX, 3, 8, 5), call(BOX, 4, 5), call(BOX, -1, 3, 4, 5)],
    ),
    view("Tensor.expand_as", call(tensor(4, 1), constant(3, 4, 5))),
    view("broadcast_to", call(tensor(4, 1), (3, 4, 5))),
    view("broadcast_tensors", call(tensor(4, 1), tensor(3, 1, 5), SCALAR), bad=[call(BOX, EMPTY)]),
    view(
        "narrow",
        call(BOX, 1, 1, 2),
        call(BOX, -1, -2, 2),
        call(BOX, 0, 3, 0),
        bad=[call(BOX, 0, 2, 2), call(BOX, 0, 4, 0)],
    ),
    view("select", call(BOX, 1, 2), call(BOX, -1, -5), bad=[call(BOX, 0, 3), call(SCALAR, 0, 0)]),
    view(
        "diagonal",
        call(BOX, 1, 2, 0),
        call(BOX),
        call(BOX, -2),
        call(BOX, 9),
        bad=[call(BOX, 0, 1, 1)],
    ),
    view(
        "as_strided",
        call(tensor(3, 12), (2, 3), (1, 2)),
        call(tensor(12), (3, 3), (2, 1), 2),
        call(tensor(12), (4, 2), (0, 3)),
        bad=[call(tensor(12), (4, 4), (4, 1)), call(tensor(12), (2,), (-1,))],
    ),
    view("Tensor.unfold", call(BOX, 2, 3, 1), call(tensor(11), 0, 2, 4), bad=[call(BOX, 0, 4, 1)]),
    view("detach", call(BOX), order=0),
    view(
        "split",
        call(BOX, 2, -1),
        call(BOX, [1, 0, 3], 1),
        call(EMPTY, 2),
        bad=[call(BOX, [1, 1]), call(BOX, 0), call(SCALAR, 1)],
    ),
    view(
        "chunk", call(BOX, 3, 2), call(BOX, 3, 1), call(BOX, 7), call(EMPTY, 2), bad=[call(BOX, 0)]
    ),
    view("unbind", call(BOX, 1), call(tensor(3))),
    view(
        "meshgrid", *(call(tensor(3), tensor(4), SCALAR, indexing=order) for order in ("ij", "xy"))
    ),
    Op("Tensor.resize_", [call(BOX, 2, 7), call(BOX, (60,))], ("float32",), order=0),
]


def cast_calls(*args):
    # Casting a float that an integer cannot hold is undefined.
    return [
        call(tensor(5, 67, values=between(0, 100)), *args),
        call(tensor(70, values=whole_range), *args).only(*INTEGERS),
    ]


CASTS = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "bool": "bool",
}
# Around the limits of float16: ties, the subnormals and overflow.
ROUNDED = literal(
    [*SPECIAL, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 2**-24, 2**-25, 3e-6, 65519, 65520]
)

COPIES = [
    *(Op(f"Tensor.{name}", cast_calls(), ALL) for name in CASTS),
    Op(
        "Tensor.to",
        [
            *(call(ROUNDED, Named(name)).only(*FLOATS) for name in (*FLOATS, "bool")),
            *(call(tensor(70), Named(name)).only(*FLOATS) for name in ("int64", "int32", "int8")),
            *call(IMAGE, Named("float64")).only("float32", "uint8").in_layouts(),
            call(tensor(301, 257, layout=Layout.SLICED), Named("bfloat16")).only("float32"),
            call(BOX, Placeholder.DEVICE),
            call(BOX, Placeholder.DEVICE, Named("float64")),
            call(BOX, constant(2, dtype="float64")),
            call(BOX, copy=True),
            call(IMAGE, memory_format=CHANNELS_LAST),
        ],
    ),
    Op("Tensor.type_as", [call(BOX, constant(2, dtype="float64"))], EACH_SIZE),
    mover(
        "clone",
        call(IMAGE),
        call(IMAGE, memory_format=CHANNELS_LAST),
        call(tensor(3, 4, layout=Layout.TRANSPOSED), memory_format=CONTIGUOUS),
        call(SCALAR),
        call(EMPTY),
        bad=[call(BOX, memory_format=CHANNELS_LAST)],
    ),
    mover(
        "Tensor.contiguous",
        call(IMAGE),
        *(
            described
            for shape in [(2, 3, 37, 41), (3, 70, 9, 11), (2, 64, 32, 32)]
            for described in (
                call(tensor(*shape), memory_format=CHANNELS_LAST),
                call(tensor(*shape, layout=Layout.CHANNELS_LAST)),
            )
        ),
        call(tensor(301, 257, layout=Layout.TRANSPOSED)),
    ),
    Op(
        "Tensor.copy_",
        [
            *(
                call(tensor(3, 20, 9, layout=target), tensor(3, 20, 9, layout=source, dtype=dtype))
                for target in Layout
                for source in (Layout.CONTIGUOUS, Layout.TRANSPOSED, Layout.EXPANDED)
                for dtype in (None, "int32")
                if target is not Layout.EXPANDED
            ),
            call(BOX, tensor(4, 1)),
            call(BOX, SCALAR),
            call(tensor(3, 4, layout=Layout.SLICED), constant(4, on_cpu=True)),
        ],
        EACH_SIZE,
        bad_calls=[call(BOX, tensor(4)), call(tensor(3, 4, layout=Layout.EXPANDED), tensor(3, 4))],
    ),
    mover(
        "Tensor.fill_",
        call(tensor(3, 20, 9), 3),
        call(tensor(100_003, layout=Layout.MISALIGNED), 1.5),
        call(BOX, SCALAR),
        call(EMPTY, 1),
        dtypes=ALL,
        bad=[call(tensor(3, dtype="int8"), 300), call(BOX, tensor(2))],
    ),
    mover("Tensor.zero_", call(BOX)),
    Op(
        "Tensor.item",
        [call(SCALAR), call(tensor(1, 1, layout=Layout.SLICED))],
        order=0,
        bad_calls=[call(BOX)],
    ),
]

REARRANGEMENTS = [
    mover(
        "cat",
        call([IMAGE, tensor(2, 1, 4, 5), tensor(2, 0, 4, 5)], 1),
        call((BOX, BOX)),
        call([BOX, tensor(0), BOX], dim=-1),
        call([BOX, tensor(3, 4, 2, dtype="float64")], 2),
        call([tensor(size) for size in range(40)]),
        aliases=("concat", "concatenate"),
        takes_out=True,
        bad=[call([BOX, tensor(3, 4, 6)]), call([SCALAR]), call([BOX], 3), call([])],
    ),
    mover(
        "stack",
        call([BOX, BOX], 1),
        call([BOX], -1),
        call([SCALAR, SCALAR]),
        bad=[call([BOX, IMAGE])],
    ),
    mover("hstack", call([BOX, BOX]), call([tensor(3), SCALAR])),
    mover("vstack", call([BOX, BOX]), call([tensor(3), tensor(2, 3)])),
    mover(
        "Tensor.repeat",
        call(BOX, 2, 1, 3),
        call(tensor(3), (2, 2)),
        call(BOX, 1, 0, 1),
        bad=[call(BOX, 2), call(BOX, 1, 1, -1)],
    ),
    mover("tile", call(BOX, (2,)), call(tensor(3), (2, 2))),
    mover("repeat_interleave", call(BOX, 2, 1), call(BOX, 3), call(BOX, 0, 0)),
    mover(
        "flip",
        call(BOX, (0, -1)),
        call(BOX, (1,)),
        call(SCALAR, (0,)),
        call(EMPTY, (0, 1)),
        bad=[call(BOX, (0, 0))],
    ),
    mover(
        "roll",
        call(BOX, (1, -7), (0, 2)),
        call(BOX, 7),
        call(BOX, 4, 1),
        call(EMPTY, 1, 0),
        call(EMPTY, 1),
        bad=[call(BOX, (1, 2), (0,))],
    ),
    *(
        mover(name, call(BOX), call(tensor(5, 3), -1), call(tensor(3, 5), 9), bad=[call(tensor(3))])
        for name in ("tril", "triu")
    ),
    mover("diag", call(tensor(4, 5), 1), call(tensor(3)), call(tensor(3), -2), bad=[call(BOX)]),
    mover(
        "nn.functional.pad",
        call(IMAGE, (1, 2, 0, 3)),
        call(BOX, (2, -1, -1, 1, 1, 0), value=1),
        *(
            call(image, amounts, mode).only("float32", "float64", "int64")
            for mode in ("reflect", "replicate", "circular")
            for image, amounts in [(BOX, (3, 1)), (IMAGE, (1, 2, 3, 0))]
        ),
        bad=[call(BOX, (1,)), call(BOX, (5, 0), "reflect"), call(BOX, (1, 1), "mirror")],
    ),
]


def query(name, *calls):
    return Op(name, [v for c in calls for v in c.in_layouts()], ("float32", "int16"), order=0)


QUERIES = [
    query("Tensor.size", call(IMAGE), call(IMAGE, -1), call(SCALAR)),
    query("Tensor.stride", call(IMAGE), call(IMAGE, 1)),
    query("is_contiguous", call(IMAGE), call(IMAGE, memory_format=CHANNELS_LAST), call(EMPTY)),
    *(
        query(name, call(IMAGE), call(SCALAR))
        for name in (
            "dim",
            "ndimension",
            "numel",
            "nelement",
            "storage_offset",
            "element_size",
            "is_floating_point",
            "is_complex",
        )
    ),
    Op(
        "result_type",
        [
            call(a, b)
            for a in (BOX, SCALAR)
            for b in (True, 1, 1.5, *(tensor(dtype=name) for name in ALL))
        ],
        order=0,
        run=lambda library, a, b: str(library.result_type(a, b)).split(".")[1],
    ),
    Op(
        "promote_types",
        [call(Placeholder.DTYPE, Named(name)) for name in ALL],
        order=0,
        run=lambda library, a, b: str(library.promote_types(a, b)).split(".")[1],
    ),
]

ROWS = QUERIES + VIEWS + COPIES + REARRANGEMENTS
