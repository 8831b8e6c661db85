"""Rows for the ops that work along axes: reductions, scans, sorts and softmax."""

import math

from .inputs import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    TIED,
    Layout,
    Named,
    between,
    call,
    exactly,
    literal,
    one_of,
    tensor,
    whole_range,
)
from .row import Op

# A mean away from zero keeps sums from cancelling, so that their relative error is meaningful.
LOPSIDED = between(-1, 3)
NEAR_ONE = between(0.75, 1.25)
WITH_NAN = one_of(*range(-20, 20), -math.inf, math.inf, math.nan)
MOSTLY_ZERO = one_of(*[0] * 30, 1)
MOSTLY_ONE = one_of(*[1] * 30, 0)

# Shapes and an axis that reach each strategy of a kernel: a few long lines, many short ones, and
# the same across lines.
LINES = [
    ((100_003,), 0),
    ((3, 40_001), 1),
    ((130, 1031), 1),
    ((9001, 10), 1),
    ((20_001, 3), 0),
    ((2051, 67), 0),
    ((5, 9001), 0),
    ((3, 70, 300), 1),
    ((700, 9, 5), 1),
]
BAD_AXIS = call(tensor(3, 4), 2)


def large(values, *dtypes, **kwargs):
    return [
        call(tensor(*shape, values=values), dim=dim, **kwargs).only("float32", *dtypes)
        for shape, dim in LINES
    ]


def along_one_axis(values, **kwargs):
    return [
        *(call(tensor(3, 37, 5, values=values), dim=dim, **kwargs) for dim in (0, 1, -1)),
        *(
            variant.only("float32")
            for variant in call(tensor(3, 9, 4, 5, values=values), dim=1, **kwargs).in_layouts()
        ),
        call(tensor(values=values), dim=0, **kwargs).only("float32"),
        call(tensor(4, 1, values=values), dim=1, **kwargs).only("float32"),
        call(tensor(0, 3, values=values), dim=1, **kwargs).only("float32"),
    ]


def over_one_axis(values, **kwargs):
    return [
        *along_one_axis(values, **kwargs),
        call(tensor(3, 4, 5, values=values), dim=1, keepdim=True, **kwargs),
        call(tensor(3, 4, 5, values=values), **kwargs),
    ]


def over_many_axes(values, **kwargs):
    return [
        *over_one_axis(values, **kwargs),
        call(tensor(3, 4, 5, values=values), dim=(0, -1), keepdim=True, **kwargs),
        *(
            variant.only("float32")
            for dim in ((0, 2, 3), (2, 3), (0, 1, 2, 3))
            for variant in call(tensor(3, 20, 6, 7, values=values), dim=dim, **kwargs).in_layouts()
        ),
    ]


NOTHING = [call(tensor(0, 3)), call(tensor(0, 3), dim=0)]
NANS = [
    call(tensor(*shape, values=WITH_NAN), dim=dim).only(*FLOATS).without_gradient()
    for shape, dim in [((40, 40), 0), ((40, 40), 1), ((2, 40_000), 1)]
]
EXTREME_INTEGERS = call(tensor(5, 70, values=whole_range), dim=1).only(*INTEGERS)
NO_ELEMENTS = [BAD_AXIS, call(tensor(0, 3), 0), call(tensor(0, 3))]


def is_well_spread(described):
    """The deviation of a few values that happen to be close has an ill-conditioned gradient."""
    return described.args[0].layout is not Layout.EXPANDED and described.kwargs.get("dim") != 0


SUMS = [
    Op(
        "sum",
        [
            *over_many_axes(LOPSIDED),
            *large(LOPSIDED, "bfloat16", "int8"),
            *NOTHING,
            *NANS,
            EXTREME_INTEGERS,
            *(
                variant.only("float32")
                for channels in (3, 64, 1030)
                for variant in call(
                    tensor(4, channels, 9, 11, values=LOPSIDED), (0, 2, 3)
                ).in_layouts(Layout.CONTIGUOUS, Layout.CHANNELS_LAST)
            ),
            call(tensor(2, 3, 2, 3, 2, 3, 2, values=LOPSIDED), (0, 2, 4, 6)),
            call(tensor(300, 301, values=LOPSIDED, layout=Layout.SLICED)).only("float32"),
            call(tensor(5, 70, values=LOPSIDED), 1, dtype=Named("float64")),
            call(tensor(5, 70, values=LOPSIDED), dtype=Named("float32")).only("float16", "int32"),
            # Adding these one by one would lose several digits.
            call(tensor(3_000_000, values=exactly(0.1))).only("float32").without_gradient(),
            call(tensor(1_000_000, 2, values=exactly(0.1)), 0).only("float32").without_gradient(),
        ],
        ulps=8,
        bad_calls=[BAD_AXIS, call(tensor(3, 4), (1, -1))],
    ),
    Op(
        "mean",
        [
            *over_many_axes(LOPSIDED),
            *NOTHING,
            # The sum overflows float16, but the mean does not.
            call(tensor(70_000, values=between(1, 3))).without_gradient(),
            call(tensor(5, 70, values=LOPSIDED, dtype="int32"), dtype=Named("float32")).only(
                "float32"
            ),
        ],
        FLOATS,
        ulps=8,
        bad_calls=[BAD_AXIS, call(tensor(3, dtype="int64"))],
    ),
    Op(
        "prod",
        [
            *over_one_axis(NEAR_ONE),
            *NOTHING,
            call(tensor(6, 5, values=TIED), dim=1),
            call(literal([[2, 0], [3, 1]])),
            *(c.without_gradient() for c in large(one_of(-1, 1), "int64")),
        ],
        ulps=16,
        gradient_ulps=16,
        bad_calls=[BAD_AXIS],
    ),
    *(
        Op(
            name,
            [
                *(c for c in over_many_axes(LOPSIDED) if is_well_spread(c)),
                call(tensor(5, 9), 1, unbiased=False),
                call(tensor(5, 9), 1, correction=2),
                call(tensor(5, 900, values=between(999, 1001)), 1)
                .only("float32")
                .without_gradient(),
            ],
            FLOATS,
            ulps=8,
            gradient_ulps=16,
        )
        for name in ("var", "std")
    ),
    *(
        Op(
            name,
            [
                call(tensor(5, 9, values=LOPSIDED), 1),
                call(tensor(5, 9, values=LOPSIDED), correction=0),
            ],
            FLOATS,
            8,
            16,
        )
        for name in ("var_mean", "std_mean")
    ),
    Op(
        "sum_to_size",
        [call(tensor(3, 4, 5, values=LOPSIDED), 4, 1)],
        FLOATS,
        8,
        bad_calls=[call(tensor(3), 2)],
    ),
    Op(
        "norm",
        [
            call(tensor(5, 9)),
            call(tensor(5, 9), "fro"),
            *(call(tensor(3, 9, 5), p, 1) for p in (0, 1, 2, 3, math.inf, -math.inf)),
            call(tensor(3, 9, 5), 2, (0, 2), True),
            # The squares overflow float16.
            call(tensor(9, values=between(300, 400))),
        ],
        FLOATS,
        ulps=4,
        gradient_ulps=8,
    ),
    Op("norm", [call(literal([0.0, 0.0]))], FLOATS, order=1),
    Op(
        "logsumexp",
        [
            *(c for c in over_many_axes(between(-20, 20)) if "dim" in c.kwargs),
            call(
                literal([[-math.inf] * 2, [math.inf, 0.0], [1000.0, 1000.0]]), 1
            ).without_gradient(),
        ],
        FLOATS,
        ulps=4,
        gradient_ulps=32,
    ),
    Op("any", [*over_many_axes(MOSTLY_ZERO), *NOTHING], order=0),
    Op("all", [*over_many_axes(MOSTLY_ONE), *NOTHING], order=0),
    Op(
        "count_nonzero",
        [call(tensor(4, 9, values=TIED)), call(tensor(4, 9, values=TIED), 1)],
        order=0,
    ),
]

WIDE = between(-1000, 1000)

EXTREMES = [
    *(
        Op(
            name,
            [*over_many_axes(TIED), *large(WIDE, "int16"), *NANS, EXTREME_INTEGERS],
            bad_calls=NO_ELEMENTS,
        )
        for name in ("amax", "amin")
    ),
    *(
        Op(
            name,
            [
                *over_one_axis(TIED),
                *large(WIDE, "bfloat16"),
                *NANS,
                EXTREME_INTEGERS,
                call(tensor(3, 4, values=TIED), tensor(4, values=TIED)),
                call(literal([[-math.inf] * 3, [math.inf] * 3]), dim=1).only(*FLOATS),
            ],
            bad_calls=NO_ELEMENTS,
        )
        for name in ("max", "min")
    ),
    *(
        Op(
            name,
            [*over_one_axis(TIED), *NANS, call(tensor(4, 5, layout=Layout.TRANSPOSED))],
            NUMBERS,
            order=0,
            bad_calls=NO_ELEMENTS,
        )
        for name in ("argmax", "argmin")
    ),
]

SCANS = [
    Op(
        "cumsum",
        [
            *along_one_axis(between(0, 3)),
            *large(between(0, 3), "int64"),
            call(tensor(5, 9), 1, dtype=Named("float64")),
        ],
        ulps=16,
        gradient_ulps=32,
        bad_calls=[BAD_AXIS],
    ),
    Op(
        "cumprod",
        [
            *along_one_axis(NEAR_ONE),
            call(tensor(6, 5, values=TIED), dim=1),
            *(c.without_gradient() for c in large(one_of(-1, 1), "int64")),
        ],
        ulps=16,
        gradient_ulps=16,
    ),
]


def shuffled(rng, shape, dtype):
    """Values that are all different, in every dtype but bool."""
    return rng.permutation(math.prod(shape)).reshape(shape)


SORTS = [
    Op(
        "sort",
        [
            *along_one_axis(TIED, stable=True),
            *along_one_axis(TIED, stable=True, descending=True),
            *large(WIDE, "int64", stable=True),
            call(tensor(3, 2049, values=WIDE), stable=True, descending=True),
            call(tensor(3, 300, values=whole_range), stable=True).only(*INTEGERS),
            *(
                call(
                    tensor(3, size, values=one_of(-1, -0.0, 0.0, math.inf, math.nan, -math.nan)),
                    stable=True,
                    descending=descending,
                ).only(*FLOATS)
                for size in (20, 5000)
                for descending in (False, True)
            ),
            call(tensor(4, 9, values=shuffled), 0, True).only(*NUMBERS),
        ],
        bad_calls=[BAD_AXIS],
    ),
    Op(
        "argsort",
        [
            call(tensor(4, 9, values=shuffled)).only(*NUMBERS),
            call(tensor(4, 9, values=TIED), dim=0, descending=True, stable=True),
        ],
        order=0,
    ),
    Op(
        "topk",
        [
            *(call(tensor(4, 9, values=shuffled), k) for k in (0, 1, 5, 9)),
            call(tensor(9, 4, 3, values=shuffled), 2, 0, False),
            call(tensor(20, 1000, values=shuffled), 5).only("float32"),
        ],
        NUMBERS,
        bad_calls=[call(tensor(4, 9), 10), call(tensor(4, 9), -1)],
    ),
]

MASKED = literal([[0.0, -math.inf, 1.0], [-math.inf] * 3, [1000.0, 999.0, -1000.0]])

SOFTMAXES = [
    Op(
        name,
        [
            *along_one_axis(between(-4, 4)),
            *large(between(-4, 4)),
            *(
                call(tensor(5, size), -1).only("float32", "float16")
                for size in (32, 128, 1000, 4096)
            ),
            *(call(MASKED, dim).without_gradient() for dim in (0, 1)),
            call(tensor(5, 9), 1, dtype=Named("float64")),
            call(tensor(9, 4099), 1),
            call(tensor(3, 2050, values=one_of(-math.inf, -math.inf, 0, 1)), 1).without_gradient(),
            *(
                call(tensor(5, size), 1, dtype=Named("float32")).only("bfloat16")
                for size in (9, 64, 4099)
            ),
        ],
        FLOATS,
        ulps=8,
        # The gradient exponentiates the rounded logarithms, which are as large as 16.
        gradient_ulps=64 if name == "log_softmax" else 16,
        aliases=(f"nn.functional.{name}",),
        bad_calls=[BAD_AXIS, call(tensor(3, dtype="int64"), 0)],
    )
    for name in ("softmax", "log_softmax")
]


def segment_calls(reduce):
    def cut(data, **options):
        cuts = {k: literal(v, "int64") for k, v in options.items() if isinstance(v, list)}
        return call(data, reduce, **(options | cuts))

    def data(*shape, **options):
        return tensor(*shape, **{"values": NEAR_ONE, **options})

    # Rounding to 16 bits makes ties, among which PyTorch shares only a positive gradient.
    def without_ties(described):
        if reduce not in ("max", "min"):
            return [described]
        return [described.only("float64"), described.without_gradient()]

    calls = [
        cut(data(6), lengths=[2, 0, 3, 1]),
        cut(data(6, 300, layout=Layout.TRANSPOSED), lengths=[4, 0, 2], initial=1.125),
        cut(data(2, 5, 3), lengths=[[1, 4], [5, 0]], axis=1, unsafe=True),
        cut(data(2, 7), offsets=[[1, 3, 6], [0, 0, 7]], axis=-1),
        cut(data(150, 2), lengths=[70, 0, 80], initial=0.875),
        cut(data(0, 3), lengths=[0, 0]),
        call(data(4), reduce, lengths=literal([1, 3], "int32")),
    ]
    return [
        *(variant for described in calls for variant in without_ties(described)),
        cut(data(60, values=WITH_NAN), lengths=[6] * 10).without_gradient(),
    ]


SEGMENTS = [
    Op(
        ".segment_reduce",
        [
            *(c for how in ("sum", "prod", "mean", "max", "min") for c in segment_calls(how)),
            call(literal([0, 2, 3, 0, 0, 5]), "prod", lengths=literal([3, 3], "int64")),
        ],
        FLOATS,
        ulps=16,
        gradient_ulps=16,
        order=1,
        bad_calls=[
            call(tensor(4), "sum"),
            call(tensor(4), "median", lengths=literal([4], "int64")),
            call(tensor(4), "sum", lengths=literal([1, 2], "int64")),
            call(tensor(4), "sum", lengths=literal([5, -1], "int64")),
            call(tensor(4), "sum", lengths=literal([[4]], "int64")),
            call(tensor(4), "sum", lengths=literal([4], "float32")),
            call(tensor(4), "sum", lengths=literal([4], "int64"), axis=1),
        ],
    )
]

ROWS = SUMS + EXTREMES + SCANS + SORTS + SOFTMAXES + SEGMENTS
