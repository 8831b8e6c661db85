"""Rows for the ops that make a tensor from no values, random ones included."""

import math

from .inputs import (
    ALL,
    EACH_SIZE,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Layout,
    Named,
    Placeholder,
    between,
    call,
    exactly,
    tensor,
)
from .row import Match, Op

HERE = {"device": Placeholder.DEVICE}
TYPED = {"dtype": Placeholder.DTYPE, **HERE}
# Enough samples to tell distributions apart whose quantiles differ by 2%.
SAMPLES = 100_003
CANVAS = tensor(SAMPLES)


def maker(name, calls, dtypes=ALL, **options):
    return Op(name, calls, dtypes, order=0, **options)


def like_calls(*args):
    return [
        *call(tensor(2, 3, 4, 5), *args).in_layouts(),
        call(tensor(3, 4), *args, dtype=Named("float64")),
        call(tensor(2, 3, 4, 5), *args, memory_format=Named("channels_last")),
        call(tensor(), *args),
    ]


def sized_calls(*first):
    return [
        call(*first, (3, 67), **TYPED),
        call(*first, (), **TYPED),
        call(*first, [0, 3], **HERE),
        call(*first, 2, 3, **HERE),
    ]


def filled(name, match=Match.VALUES):
    return [
        maker(
            name, sized_calls(), match=match, bad_calls=[call(-1), call(2.5), call((2**40, 2**40))]
        ),
        maker(f"{name}_like", like_calls(), EACH_SIZE, match=match),
        maker(f"new_{name}", sized_calls(tensor(2, dtype="int16")), EACH_SIZE, match=match),
    ]


FILLED = [
    *filled("zeros"),
    *filled("ones"),
    *filled("empty", Match.METADATA),
    maker(
        "full",
        [call((3, 67), 2.5, **TYPED), *(call((3,), value, **HERE) for value in (True, 7, 0.1))],
        bad_calls=[call((3,), 300, dtype=Named("int8"))],
    ),
    maker("full_like", like_calls(2.5), EACH_SIZE),
    maker("new_full", [call(tensor(2), (3, 4), 2.5)]),
    maker(
        "arange",
        [
            call(100, **TYPED),
            call(90, 3, -7, **TYPED),
            call(4, 4, **TYPED),
            call(-1, 2.1, 0.1, **TYPED).only(*FLOATS),
            call(SAMPLES, **TYPED).only("float32", "int64"),
            call(2**62, 2**62 + 5, **HERE).only("int64"),
            call(0, 1, 0.25, **HERE).only("float32"),
        ],
        NUMBERS,
        ulps=1,
        bad_calls=[call(0, 5, 0), call(0, 5, -1), call(0, float("inf"))],
    ),
    maker(
        "linspace",
        [
            *(call(0, 96, steps, **TYPED) for steps in (0, 1, 2, 25)),
            call(-1, 2.5, 1001, **HERE).only("float32"),
        ],
        NUMBERS,
        ulps=2,
        bad_calls=[call(0, 1, -1)],
    ),
    maker("eye", [call(3, **TYPED), call(3, 5, **TYPED), call(0, **HERE)], bad_calls=[call(-1)]),
]


def random(name, calls, dtypes=FLOATS, **options):
    return maker(name, calls, dtypes, match=Match.DISTRIBUTION, **options)


def fill_calls(*args):
    return [call(CANVAS, *args), call(tensor(301, 101, layout=Layout.SLICED), *args)]


WEIGHTS = [0, 3, 0.5, 0, 1, 2, 0]

RANDOM = [
    *(random(name, [call(SAMPLES, **TYPED), call((0, 3), **HERE)]) for name in ("rand", "randn")),
    *(random(name, fill_calls()) for name in ("rand_like", "randn_like")),
    random(
        "randint",
        [
            call(3, 100, (SAMPLES,), **TYPED),
            call(-(2**62), 2**62, (SAMPLES,), **HERE).only("int64"),
            call(2, (SAMPLES,), **TYPED),
        ],
        NUMBERS,
        bad_calls=[call(3, 3, (2,)), call(300, (2,), dtype=Named("int8"))],
    ),
    random("randint_like", fill_calls(7) + fill_calls(2, 7), ("int64", "float32")),
    random(
        "randperm", [call(SAMPLES, **HERE), call(100, **TYPED), call(0, **HERE)], ("int64", "int8")
    ),
    random(
        ".normal",
        [
            call(1.0, 2.0, (SAMPLES,), **TYPED),
            call(CANVAS, 0.5),
            call(1.0, tensor(SAMPLES, values=between(1, 3))),
        ],
    ),
    random("Tensor.uniform_", fill_calls(-1, 3), bad_calls=[call(CANVAS, 1, 0)]),
    random("Tensor.normal_", fill_calls(1, 2), bad_calls=[call(CANVAS, 0, -1)]),
    random("Tensor.exponential_", fill_calls(2.0)),
    random(
        "Tensor.random_", fill_calls(9) + fill_calls(3, 9) + [call(CANVAS).only(*INTEGERS)], NUMBERS
    ),
    random("Tensor.bernoulli_", fill_calls(0.25), ALL, bad_calls=[call(CANVAS, 1.5)]),
    random(
        ".bernoulli", [call(tensor(SAMPLES, values=between(0, 0.5)))], aliases=("Tensor.bernoulli",)
    ),
    random(
        "multinomial",
        [
            call(tensor(7, values=exactly(WEIGHTS)), SAMPLES, True),
            call(tensor(SAMPLES // 2, 7, values=exactly(WEIGHTS)), 2),
            call(tensor(SAMPLES, 7, values=exactly(WEIGHTS)), 1, replacement=True),
            call(tensor(3, 1, values=exactly(2)), 2, True),
        ],
        bad_calls=[
            *(call(tensor(2, values=exactly(w)), 1) for w in ([2, -1], [0, 0], [1, math.inf])),
            *(call(tensor(7, values=exactly(WEIGHTS)), count) for count in (0, 8)),
            call(tensor(2, 2, 7, values=exactly(WEIGHTS)), 1),
        ],
    ),
    random(
        "nn.functional.dropout",
        [
            *(call(tensor(SAMPLES, values=exactly(3)), p) for p in (0.0, 0.25, 1.0)),
            call(CANVAS, 0.5, training=False),
        ],
        takes_inplace=True,
        bad_calls=[call(CANVAS, 1.5)],
    ),
]

ROWS = FILLED + RANDOM
