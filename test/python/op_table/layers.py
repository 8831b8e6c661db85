"""Rows for convolution, pooling, normalisation and the losses."""

import math

from .inputs import (
    FLOATS,
    POSITIVE,
    TIED,
    Layout,
    between,
    call,
    constant,
    index,
    literal,
    one_of,
    tensor,
)
from .row import Op

IMAGE_LAYOUTS = (Layout.CONTIGUOUS, Layout.CHANNELS_LAST)
UNIT = between(-1, 1)
SIGNS = one_of(-1, 0, 1)


def layer(name, calls, ulps, gradient_ulps, **options):
    return Op(f"nn.functional.{name}", list(calls), FLOATS, ulps, gradient_ulps, **options)


def in_both_layouts(*calls):
    return [variant for described in calls for variant in described.in_layouts(*IMAGE_LAYOUTS)]


def conv(image, weight, bias=None, **kwargs):
    bias = None if bias is None else tensor(bias, values=UNIT)
    return call(tensor(*image, values=UNIT), tensor(*weight, values=UNIT), bias, **kwargs)


def conv32(*args, **kwargs):
    return conv(*args, **kwargs).only("float32")


CONVOLUTIONS = [
    layer(
        "conv1d",
        [
            conv((2, 4, 17), (6, 4, 3), 6),
            conv((2, 4, 17), (6, 2, 3), stride=2, padding=2, dilation=2, groups=2),
            conv32((4, 17), (6, 4, 4), 6, padding="same"),
        ],
        16,
        16,
        bad_calls=[conv((2, 4, 2), (6, 4, 3))],
    ),
    layer(
        "conv2d",
        [
            *conv((2, 3, 9, 8), (5, 3, 3, 2), 5).in_layouts(),
            *in_both_layouts(
                conv((2, 8, 9, 10), (6, 4, 3, 3), 6, stride=(2, 1), padding=(1, 2), groups=2),
                conv((2, 4, 11, 12), (8, 4, 3, 2), stride=2, padding=3, dilation=(2, 3)),
                conv((2, 32, 7, 7), (8, 32, 3, 3), padding=1),
                conv32((3, 1, 28, 28), (16, 1, 3, 3), 16, padding=1),
                conv32((2, 3, 33, 33), (64, 3, 7, 7), stride=2, padding=3),
                conv32((2, 24, 9, 9), (24, 1, 3, 3), padding=1, groups=24),
                conv32((3, 72, 8, 11), (72, 1, 5, 5), stride=2, padding=(2, 1), groups=72),
                conv32((2, 8, 9, 9), (16, 1, 3, 3), stride=2, groups=8),
                conv32((2, 64, 8, 8), (264, 64, 1, 1), stride=2),
                conv32((3, 32, 29, 31), (16, 32, 3, 2), stride=(1, 2), padding=2, dilation=(2, 1)),
                conv32((3, 32, 30, 30), (8, 32, 1, 1)),
                # With whole numbers, a sum of over a thousand products is still exact.
                call(
                    tensor(2, 128, 5, 5, values=SIGNS),
                    tensor(256, 128, 3, 3, values=SIGNS),
                    padding=1,
                ).only("float32"),
                conv32((2, 5, 1, 1), (7, 5, 1, 1), 7),
                conv32((2, 16, 6, 6), (16, 16, 1, 1), stride=3, padding=2),
            ),
            conv((1, 40, 28, 29), (4, 40, 3, 3)).only("float64"),
            conv32((3, 9, 8), (5, 3, 3, 3), 5),
            conv32((0, 3, 9, 8), (5, 3, 3, 3), 5),
            conv32((2, 3, 9, 8), (5, 3, 4, 3), padding="same", dilation=(1, 2)),
            conv32((2, 3, 9, 8), (5, 3, 3, 3), padding="valid"),
        ],
        32,
        64,
        aliases=(".conv2d",),
        bad_calls=[
            conv((2, 4, 9, 9), (5, 3, 3, 3)),
            conv((2, 3, 2, 2), (5, 3, 3, 3)),
            conv((2, 3, 9, 9), (5, 3, 3, 3), 4),
            conv((2, 4, 9, 9), (5, 2, 3, 3), groups=2),
            conv((2, 3, 9, 9), (5, 3, 3, 3), stride=0),
            conv((2, 3, 9, 9), (5, 3, 3, 3), padding=-1),
            conv((2, 3, 9, 9), (5, 3, 3, 3), stride=2, padding="same"),
            conv((9, 9), (5, 3, 3, 3)),
            call(tensor(2, 3, 9, 9), tensor(5, 3, 3, 3, dtype="float64")),
        ],
    ),
    layer(
        "conv3d",
        [
            conv((2, 3, 5, 6, 7), (4, 3, 2, 3, 3), 4),
            conv((2, 4, 5, 6, 7), (6, 2, 3, 2, 1), stride=(1, 2, 3), padding=1, groups=2),
            conv32((1, 2, 7, 7, 7), (3, 2, 2, 2, 2), dilation=(3, 2, 1)),
        ],
        32,
        32,
    ),
    layer("conv_transpose1d", [conv((2, 4, 9), (4, 3, 3), 3, stride=2, padding=1)], 16, 16),
    layer(
        "conv_transpose2d",
        in_both_layouts(
            conv((2, 4, 5, 6), (4, 3, 3, 2), 3),
            conv((2, 4, 5, 6), (4, 3, 3, 3), 6, stride=2, padding=1, output_padding=1, groups=2),
            conv32((2, 4, 5, 6), (4, 3, 3, 3), stride=(3, 1), dilation=2, output_padding=(2, 0)),
        ),
        32,
        32,
        bad_calls=[conv((2, 4, 5, 6), (4, 3, 3, 3), output_padding=1)],
    ),
    layer("conv_transpose3d", [conv((2, 3, 3, 4, 5), (3, 2, 2, 3, 2), 2, stride=2)], 32, 32),
]

WINDOWS = [
    {"kernel_size": 2},
    {"kernel_size": 3, "stride": 2, "padding": 1},
    {"kernel_size": (3, 2), "stride": (1, 3), "padding": (1, 0), "ceil_mode": True},
]
# Narrow and wide channel counts, with and without a remainder after whole vectors.
POOLED_IMAGES = [(2, 1, 9, 8), (3, 23, 7, 10), (2, 64, 19, 18)]
WITH_NAN = one_of(-math.inf, 0, 1, 2, 3, math.nan)


def pool2d_calls(*variants):
    yield from call(tensor(2, 3, 7, 8), **WINDOWS[1]).in_layouts()
    for shape in POOLED_IMAGES:
        for kwargs in (*WINDOWS, *variants):
            described = call(tensor(*shape), **kwargs)
            yield from in_both_layouts(described if shape[1] == 23 else described.only("float32"))
    yield call(tensor(3, 7, 8), 2)
    yield call(tensor(0, 3, 7, 8), 2)


def adaptive2d_calls(**kwargs):
    for size in (1, (3, 4), (None, 2), (9, 13)):
        yield from in_both_layouts(call(tensor(3, 23, 7, 10), size, **kwargs))
    yield from in_both_layouts(call(tensor(2, 512, 7, 7), 1, **kwargs).only("float32"))
    yield call(tensor(3, 7, 8), 2, **kwargs)


BAD_POOLS = [
    call(tensor(2, 3, 4, 4), 5),
    call(tensor(2, 3, 4, 4), 2, padding=2),
    call(tensor(2, 3, 4, 4), 0),
    call(tensor(4, 4), 2),
]

POOLS = [
    layer(
        "max_pool1d",
        [
            call(tensor(2, 3, 17), 2),
            call(tensor(3, 17), 3, 2, 1, 2, ceil_mode=True, return_indices=True),
        ],
        0,
        2,
    ),
    layer(
        "max_pool2d",
        [
            *pool2d_calls(
                {"kernel_size": 3, "stride": 1, "padding": 1, "dilation": 2, "return_indices": True}
            ),
            *in_both_layouts(
                call(tensor(2, 20, 6, 7, values=TIED), 3, 2, 1, return_indices=True),
                call(tensor(2, 20, 6, 7, values=WITH_NAN), 2, 1, return_indices=True),
            ),
        ],
        0,
        4,
        bad_calls=BAD_POOLS,
    ),
    layer(
        "avg_pool1d",
        [call(tensor(2, 3, 17), 2), call(tensor(3, 17), 3, 2, 1, True, False)],
        4,
        4,
    ),
    layer(
        "avg_pool2d",
        pool2d_calls(
            {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
            {"kernel_size": 3, "padding": 1, "ceil_mode": True, "count_include_pad": False},
            {"kernel_size": 2, "divisor_override": 3},
        ),
        8,
        4,
        bad_calls=[*BAD_POOLS[:3], call(tensor(2, 3, 4, 4), 2, divisor_override=0)],
    ),
    layer("adaptive_avg_pool1d", [call(tensor(2, 3, 17), n) for n in (1, 5, 20)], 8, 4),
    layer(
        "adaptive_avg_pool2d", adaptive2d_calls(), 16, 4, bad_calls=[call(tensor(2, 3, 0, 4), 2)]
    ),
    layer("adaptive_max_pool1d", [call(tensor(2, 3, 17), n, True) for n in (1, 5, 20)], 0, 4),
    layer(
        "adaptive_max_pool2d", [*adaptive2d_calls(), *adaptive2d_calls(return_indices=True)], 0, 4
    ),
]


def norm(*shape, values=None, affine=True, running=True, stats_dtype=None, **kwargs):
    def per_channel(make, wanted, values):
        return make(shape[1], values=values, dtype=stats_dtype) if wanted else None

    return call(
        tensor(*shape, values=values or between(-2, 4)),
        per_channel(constant, running, UNIT),
        per_channel(constant, running, POSITIVE),
        per_channel(tensor, affine, between(0.5, 1.5)),
        per_channel(tensor, affine, UNIT),
        **{"training": True, **kwargs},
    )


def row_norm(*shape, axes=1, parameters=2, parameter_dtype=None, values=None, **kwargs):
    last = shape[len(shape) - axes :]
    ranges = (between(0.5, 1.5), UNIT)[:parameters]
    affine = [tensor(*last, values=drawn, dtype=parameter_dtype) for drawn in ranges]
    return call(tensor(*shape, values=values or between(-2, 4)), last, *affine, **kwargs)


def row_norm_calls(parameters):
    def make(*shape, **kwargs):
        return row_norm(*shape, **{"parameters": parameters, **kwargs})

    yield from make(3, 5, 24).in_layouts()
    yield make(3, 4, 5, axes=2, eps=0.125)
    yield make(7, 33, parameters=0, eps=1e-6)
    yield make(16, eps=1e-6)
    yield make(9, 64, parameter_dtype="float32").only("float16", "bfloat16")
    yield make(0, 8)
    yield make(3, 0).without_gradient()
    # Rows for part of a warp, a warp, several and a block, and ones too long to be held.
    for shape in [(70, 768), (5, 1001), (3, 4104), (2, 8192), (3, 8200), (2, 4099)]:
        yield make(*shape).only("float32", "bfloat16")
    # More rows than the GPU's backward kernel takes at once.
    yield make(300, 2056).only("float32")


BAD_ROW_NORMS = [
    call(tensor(3, 8), (7,)),
    call(tensor(3, 8), ()),
    call(tensor(3, 8), (2, 3, 8)),
    call(tensor(3, 8), (8,), tensor(7)),
    call(tensor(3, 8, dtype="int64"), (8,)),
]

NORMS = [
    layer(
        "layer_norm",
        [
            *row_norm_calls(2),
            row_norm(5, 24, parameters=1),
            call(tensor(5, 8), (8,), None, tensor(8)).only("float32"),
        ],
        8,
        32,
        aliases=(".layer_norm",),
        bad_calls=[*BAD_ROW_NORMS, row_norm(3, 8, parameter_dtype="float64")],
    ),
    layer(
        "layer_norm",
        [row_norm(4, 768, values=between(999, 1001)).only("float32")],
        4096,
        0,
        order=0,
    ),
    layer("rms_norm", row_norm_calls(1), 8, 32, aliases=(".rms_norm",), bad_calls=BAD_ROW_NORMS),
    layer(
        "batch_norm",
        [
            *norm(4, 5, 6, 7).in_layouts(
                *IMAGE_LAYOUTS, Layout.MISALIGNED, Layout.TRANSPOSED, Layout.SLICED
            ),
            *in_both_layouts(
                norm(4, 24, 6, 7, training=False),
                norm(4, 24, 6, 7, affine=False, momentum=0.25, eps=0.125),
                norm(4, 24, 6, 7, running=False),
                norm(4, 24, 6, 7, stats_dtype="float32").only("float16", "bfloat16"),
                *(
                    norm(*shape).only("float32")
                    for shape in [(5, 1, 90, 91), (6, 3, 57, 59), (4, 64, 28, 28), (3, 1030, 3, 3)]
                ),
                norm(8, 6, 1, 1),
            ),
            norm(37, 10),
            norm(3000, 33).only("float32"),
            norm(5, 4, 9),
            norm(2, 3, 4, 5, 6),
            norm(1, 4, training=False),
            norm(0, 4, 3, 3).without_gradient(),
        ],
        16,
        64,
        bad_calls=[
            norm(1, 4),
            norm(3, 4, running=False, training=False),
            call(tensor(3, 4), constant(5), constant(5)),
        ],
    ),
    # Rounding a mean of 1000 to float32 costs some 400 epsilons. Taking the variance as the mean
    # square less the squared mean would cost a million.
    layer(
        "batch_norm",
        in_both_layouts(norm(8, 20, 20, 20, values=between(999, 1001)).only("float32")),
        1024,
        0,
        order=0,
    ),
    layer("normalize", [call(tensor(5, 9)), call(tensor(3, 4, 5), 1.0, -1)], 4, 8),
    layer("cosine_similarity", [call(tensor(40, 9), tensor(40, 9))], 8, 8),
]

REDUCTIONS = ("mean", "sum", "none")


def class_loss_calls(*variants):
    weight = constant(7, values=POSITIVE)
    for kwargs in ({}, {"weight": weight}, {"ignore_index": 2}, *variants):
        for reduction in REDUCTIONS:
            yield call(
                tensor(19, 7, values=SCORES), index(19, below=7), reduction=reduction, **kwargs
            )
        yield call(tensor(3, 7, 4, 5, values=SCORES), index(3, 4, 5, below=7), **kwargs)
    yield from call(tensor(19, 7, values=SCORES), index(19, below=7)).in_layouts()
    yield call(tensor(7, values=SCORES), index(below=7))
    yield call(tensor(5, 7, values=SCORES), index(5, below=7), None, False, 2)
    yield call(tensor(5, 7, values=SCORES), index(5, below=7), reduce=False)
    yield call(tensor(70, 1000, values=SCORES), index(70, below=1000)).only("float32")
    yield call(tensor(3, 7, values=SCORES), literal([1, -100, 6], "int64"))
    yield call(tensor(2, 7), literal([-100, -100], "int64")).without_gradient()
    yield call(tensor(0, 7), index(0, below=7)).without_gradient()
    # An ignored sample must not count, even if its scores are infinite.
    yield call(literal([[-1.0, -2.0], [-math.inf, 0.0]]), literal([1, -100], "int64"))


SCORES = between(-5, 0)
BAD_TARGETS = [
    call(tensor(3, 7), literal([0, 7, 1], "int64")),
    call(tensor(3, 7), literal([0, -1, 1], "int64")),
    call(tensor(3, 7), index(4, below=7)),
    call(tensor(3, 7), index(3, below=7), constant(6)),
    call(tensor(3, 7), index(3, below=7), reduction="average"),
]

LOSSES = [
    layer("nll_loss", class_loss_calls(), 4, 4, bad_calls=BAD_TARGETS),
    layer(
        "cross_entropy",
        [
            *class_loss_calls(
                {"label_smoothing": 0.25},
                {
                    "label_smoothing": 0.25,
                    "weight": constant(7, values=POSITIVE),
                    "ignore_index": 2,
                },
            ),
            # Long rows, each of which starts at another alignment.
            call(tensor(9, 9001), index(9, below=9001), reduction="none"),
            call(tensor(3, 2056), index(3, below=2056), label_smoothing=0.25, reduction="sum"),
            call(tensor(9, 40, values=between(1000, 1004)), index(9, below=40)).only("float32"),
            call(literal([[-math.inf, 1.0, -math.inf, 2.0]]), literal([1], "int64")),
            call(tensor(19, 7), tensor(19, 7, values=between(0, 0.25))),
            call(
                tensor(3, 7, 4),
                tensor(3, 7, 4, values=between(0, 0.25)),
                constant(7, values=POSITIVE),
                label_smoothing=0.25,
            ),
        ],
        4,
        8,
        bad_calls=[*BAD_TARGETS, call(tensor(3, 7), index(3, below=7), label_smoothing=1.5)],
    ),
]

ROWS = CONVOLUTIONS + POOLS + NORMS + LOSSES
