from functools import partial

import numpy as np

from cases import Case, ragged, sample, tensor
from image_formulas import adaptive_pool, last, pool
from paddle.fluid import layers

IMAGES, VOLUMES = sample(2, 3, 6, 7), sample(2, 2, 4, 5, 3)
NONE, ONE = (0, 0), (1, 1)
# A behaviour, the window, the strides, the padding that the options should come to, the options.
PLACEMENTS = [
    ("drops a partial window", (2, 2), (2, 2), [NONE, NONE], {}),
    ("with padding", (3, 3), (2, 2), [ONE, ONE], {"pool_padding": 1}),
    ("padded past half a window", (3, 3), (1, 1), [(2, 2), (2, 2)], {"pool_padding": 2}),
    ("ceil_mode keeps a partial window", (3, 2), (2, 2), [(0, 1), (0, 1)], {"ceil_mode": True}),
    ("pads each end", (3, 3), (2, 1), [(0, 2), (1, 0)], {"pool_padding": [0, 2, 1, 0]}),
    ("SAME", (3, 3), (2, 2), [(0, 1), ONE], {"pool_padding": "SAME"}),
    ("lets one window hang over", (8, 8), (8, 8), [(0, 2), (0, 1)], {}),
    ("global", (6, 7), (1, 1), [NONE, NONE], {"global_pooling": True, "pool_padding": 1}),
    ("with channels last", (3, 2), (2, 2), [ONE, ONE], {"pool_padding": 1, "data_format": "NHWC"}),
    ("wider than an axis", (2, 3, 4), (2, 2, 1), [ONE] * 3, {"pool_padding": 1}),
    (
        "with channels last and ceil_mode",
        (2, 2, 2),
        (2, 2, 2),
        [NONE, (0, 1), (0, 1)],
        {"ceil_mode": True, "data_format": "NDHWC"},
    ),
]


def pooled(kind, exclusive, behaviour, window, strides, pads, options):
    name, x = ("pool2d", IMAGES) if len(window) == 2 else ("pool3d", VOLUMES)
    out = pool(x, kind, window, strides, pads, exclusive)
    if "data_format" in options:
        x, out = last(x), last(out)
    options = dict(options, pool_size=window, pool_stride=strides, exclusive=exclusive)
    return Case(
        f"{name} {kind}{'' if exclusive else ' counting padding'} {behaviour}",
        layer=partial(getattr(layers, name), pool_type=kind, **options),
        inputs={"input": ragged(x, [1, 1])},
        outputs={"out": ragged(out, [1, 1])},
    )


def adapted(kind, x, sizes):
    name = f"adaptive_pool{len(sizes)}d"
    return Case(
        f"{name} {kind} with bins that overlap",
        layer=partial(getattr(layers, name), pool_size=sizes, pool_type=kind),
        inputs={"input": x},
        outputs={"out": adaptive_pool(x, kind, sizes)},
    )


def pyramid(kind):
    levels = [
        pool(IMAGES, kind, (6, 7), (6, 7), [NONE, NONE]),
        pool(IMAGES, kind, (3, 4), (3, 4), [NONE, (1, 0)]),
        pool(IMAGES, kind, (2, 2), (2, 2), [ONE, (1, 0)]),
    ]
    return Case(
        f"{kind} pads each level to fit its bins",
        op="spp",
        inputs={"X": IMAGES},
        attrs={"pyramid_height": 3, "pooling_type": kind},
        outputs={"Out": np.hstack([level.reshape(2, -1) for level in levels])},
    )


GRID = [[[[1.0, 5.0, 2.0], [7.0, 3.0, 4.0], [0.0, 6.0, 9.0]]]]
KINDS = ("max", "avg")
CASES = [
    *(
        pooled(kind, exclusive, *placement)
        for kind, exclusive in [("max", True), ("avg", True), ("avg", False)]
        for placement in PLACEMENTS
    ),
    *(adapted(kind, IMAGES, [4, 3]) for kind in KINDS),
    *(adapted(kind, VOLUMES, [3, 2, 2]) for kind in KINDS),
    *map(pyramid, KINDS),
    Case(
        "the first of equal maxima takes the gradient",
        op="pool2d",
        inputs={"X": [[[[1.0, 2.0], [2.0, 2.0]]]]},
        attrs={"pooling_type": "max", "ksize": [2, 2]},
        outputs={"Out": [[[[2.0]]]]},
        grads={"X": [[[[0.0, 1.0], [0.0, 0.0]]]]},
    ),
    Case(
        "counts places without the padding",
        op="max_pool2d_with_index",
        inputs={"X": GRID},
        attrs={"ksize": [2, 2], "strides": [2, 2], "paddings": [1, 1]},
        outputs={
            "Out": [[[[1.0, 5.0], [7.0, 9.0]]]],
            "Mask": tensor([[[[0, 1], [3, 8]]]], "int32"),
        },
    ),
    Case(
        "adaptive_pool2d gives the places of the maxima",
        layer=partial(layers.adaptive_pool2d, pool_size=[2, 1], require_index=True),
        inputs={"input": GRID},
        outputs={"out": [[[[7.0], [9.0]]]], "places": tensor([[[[3], [8]]]], "int32")},
    ),
]
