"""Rows for attention. test_attention.py holds it to the flash kernels."""

import math

from .inputs import FLOATS, Layout, between, call, constant, literal, mask, one_of, tensor
from .row import Op

UNIT = between(-1, 1)
# Values of one sign keep their weighted sums from cancelling.
POSITIVE = between(0.5, 1.5)


def attend(query, key=None, value=None, **kwargs):
    key = key or query
    return call(
        tensor(*query, values=UNIT),
        tensor(*key, values=UNIT),
        tensor(*(value or key), values=POSITIVE),
        **kwargs,
    )


HEADS = (2, 4, 5, 6)
LONGER = (2, 4, 7, 6)
SECOND_SEES_NOTHING = [[True, False, True], [False, False, False], [False, True, True]]
SECOND_IS_INFINITE = [[0.5, -math.inf, 0], [-math.inf] * 3, [1, 2, 3]]


def differentiable_twice(library, *args, **kwargs):
    with library.nn.attention.sdpa_kernel(library.nn.attention.SDPBackend.MATH):
        return library.nn.functional.scaled_dot_product_attention(*args, **kwargs)


ROWS = [
    Op(
        "nn.functional.scaled_dot_product_attention",
        [
            *attend(HEADS).in_layouts(Layout.CONTIGUOUS, Layout.TRANSPOSED, Layout.SLICED),
            attend(HEADS, LONGER, (2, 4, 7, 3), scale=0.75),
            attend(HEADS, LONGER, is_causal=True),
            attend(LONGER, HEADS, is_causal=True),
            attend(HEADS, (2, 2, 7, 6), (2, 1, 7, 6), enable_gqa=True),
            attend(HEADS, (1, 1, 7, 6)),
            attend((5, 6)),
            attend((2, 1, 3, 5, 6), (4, 3, 7, 6)),
            attend(HEADS, LONGER, attn_mask=mask(2, 1, 1, 7)),
            attend(HEADS, LONGER, attn_mask=tensor(4, 5, 7, values=UNIT)),
            attend(
                HEADS, attn_mask=constant(5, 5, values=one_of(0, 1, -math.inf), dtype="float32")
            ),
            attend((2, 3, 4), attn_mask=literal(SECOND_SEES_NOTHING, "bool")),
            attend((2, 3, 4), attn_mask=literal(SECOND_IS_INFINITE)),
            attend(HEADS, dropout_p=1.0),
            attend(HEADS, (2, 4, 0, 6)).without_gradient(),
            attend((0, 4, 5, 6)).without_gradient(),
        ],
        FLOATS,
        ulps=8,
        gradient_ulps=16,
        run=differentiable_twice,
        bad_calls=[
            attend((6,)),
            attend(HEADS, (2, 4, 5, 7)),
            attend(HEADS, HEADS, LONGER),
            attend(HEADS, (2, 2, 5, 6)),
            attend(HEADS, (2, 3, 5, 6), enable_gqa=True),
            attend((5, 6), enable_gqa=True),
            attend(HEADS, dropout_p=1.5),
            attend(HEADS, attn_mask=mask(3, 2, 4, 5, 5)),
            attend(HEADS, attn_mask=mask(5, 4)),
            attend(HEADS, attn_mask=tensor(5, 5, dtype="int64")),
            call(tensor(5, 6), tensor(5, 6, dtype="float64"), tensor(5, 6)),
        ],
    )
]
