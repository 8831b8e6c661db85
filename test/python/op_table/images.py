"""Rows for resizing, sampling, patches and the norms over groups of channels."""

from .compositions import composed
from .inputs import POSITIVE, WIDE_FLOATS, Layout, between, call, constant, tensor

LINE = tensor(2, 3, 7)
IMAGE = tensor(2, 4, 5, 6)
VOLUME = tensor(1, 2, 3, 4, 5)
PER_CHANNEL = tensor(4)
STATISTIC = constant(4, values=POSITIVE)
PADDINGS = ("zeros", "border", "reflection")


def grid(*shape):
    return tensor(*shape, values=between(-2.5, 2.5))


def layer(name, *calls, **options):
    # A rounding error in a coordinate is multiplied by the image's slope.
    options = {"ulps": 64, "gradient_ulps": 128} | options
    return composed(f"nn.functional.{name}", *calls, **options)


ROWS = [
    layer(
        "interpolate",
        *(
            call(input, mode=mode, **target)
            for input in (LINE, IMAGE, VOLUME)
            for mode in ("nearest", "nearest-exact", "area")
            for target in ({"size": 4}, {"scale_factor": 1.7})
        ),
        *(
            call(input, mode=mode, align_corners=align, **target)
            for input, mode in zip(
                (LINE, IMAGE, IMAGE, VOLUME),
                ("linear", "bilinear", "bicubic", "trilinear"),
                strict=True,
            )
            for align in (False, True)
            for target in ({"size": 1}, {"size": 4}, {"scale_factor": 1.7})
        ),
        *(
            call(tensor(1, 2, 13, 6), size, mode=mode, antialias=True).only(*WIDE_FLOATS)
            for mode in ("bilinear", "bicubic")
            for size in ((4, 9), (13, 1))
        ),
        call(IMAGE, None, (0.7, 2.2), "bilinear", recompute_scale_factor=True),
        call(IMAGE, (5, 6), mode="bilinear"),
        call(tensor(2, 4, 5, 6, layout=Layout.CHANNELS_LAST), None, 2),
        bad=[
            call(IMAGE),
            call(IMAGE, 3, 2.0),
            call(IMAGE, (3,)),
            call(IMAGE, 0),
            call(IMAGE, 3, mode="linear"),
            call(IMAGE, 3, align_corners=True),
            call(IMAGE, 3, antialias=True),
        ],
        same_strides=True,
    ),
    layer(
        "grid_sample",
        *(
            call(IMAGE, grid(2, 3, 7, 2), mode, padding, align)
            for mode in ("bilinear", "nearest", "bicubic")
            for padding in PADDINGS
            for align in (False, True)
        ),
        *(call(VOLUME, grid(1, 2, 3, 4, 3), "bilinear", padding, False) for padding in PADDINGS),
        call(tensor(1, 1, 1, 3), grid(1, 2, 2, 2), "bilinear", "reflection", True),
        bad=[call(IMAGE, grid(1, 3, 3, 2)), call(IMAGE, grid(2, 3, 3, 2), "linear")],
        order=1,
        # Bicubic sums sixteen terms of both signs.
        ulps=256,
        gradient_ulps=1024,
    ),
    layer(
        "affine_grid",
        call(tensor(2, 2, 3), (2, 1, 4, 5), False),
        call(tensor(1, 3, 4), (1, 2, 1, 4, 3), True).only(*WIDE_FLOATS),
        bad=[call(tensor(2, 2, 2), (2, 1, 4, 5), False)],
    ),
    layer(
        "unfold",
        call(IMAGE, 2),
        call(tensor(2, 7, 6), (2, 3), (2, 1), (1, 2), (2, 3)),
        bad=[call(IMAGE, 6), call(IMAGE, 2, stride=0)],
    ),
    layer(
        "fold",
        call(tensor(2, 8, 12), (4, 5), 2),
        call(tensor(12, 12), (7, 6), (2, 3), (2, 1), (1, 2), (2, 3)),
        bad=[call(tensor(2, 8, 11), (4, 5), 2)],
    ),
    layer(
        "group_norm",
        call(IMAGE, 2, PER_CHANNEL, PER_CHANNEL),
        call(LINE, 1, eps=0.5),
        call(tensor(3, 4), 1, PER_CHANNEL),
        bad=[call(IMAGE, 3), call(IMAGE, 2, tensor(2))],
    ),
    layer(
        "instance_norm",
        call(LINE),
        call(IMAGE, STATISTIC, STATISTIC, PER_CHANNEL, PER_CHANNEL, True, 0.25),
        call(IMAGE, STATISTIC, STATISTIC, PER_CHANNEL, None, False),
        bad=[call(tensor(2, 3, 1)), call(IMAGE, use_input_stats=False)],
    ),
    layer(
        "local_response_norm", call(IMAGE, 2, 0.5).only(*WIDE_FLOATS), call(LINE, 5, 0.5, 0.5, 2.0)
    ),
]
