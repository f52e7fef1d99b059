"""Pooling by means, dense priors, and the layers of text detectors."""

import itertools

import numpy as np

from cases import Case, ragged, sample, tensor
from paddle.fluid import layers

X = sample(2, 12, 5, 6)
BOXES = np.float32([[0.7, 1.3, 8.1, 6.9], [4.9, 3.1, 15.3, 9.7], [-2.7, 0.9, 5.3, 4.1]])
IMAGES, ROIS = [0, 1, 1], ragged(BOXES, [1, 2])
BINS = list(itertools.product(range(3), range(2), range(3)))
SHIFTS = sample(3, 4, 2, 3)


def triangles(places, size):
    return np.maximum(1 - abs(np.reshape(places, (-1, 1)) - np.arange(size)), 0)


def position_sensitive():
    out = np.zeros((3, 2, 2, 3), "float32")
    for n, i, j in BINS:
        x1, y1, x2, y2 = (BOXES[n].round() + np.float32([0, 0, 1, 1])) / 2
        ys, xs = np.linspace(y1, y2, 3).clip(0), np.linspace(x1, x2, 4).clip(0)
        rows, columns = (slice(int(e[k]), int(np.ceil(e[k + 1]))) for e, k in ((ys, i), (xs, j)))
        part = X[IMAGES[n], 3 * i + j :: 6, rows, columns]
        out[n, :, i, j] = part.mean((1, 2)) if part.size else 0
    return out


def precise():
    out, fine = np.zeros((3, 12, 2, 3), "float32"), (np.arange(4000) + 0.5) / 4000
    for n, i, j in BINS:
        x1, y1, x2, y2 = BOXES[n] / 2
        down = triangles(y1 + (i + fine) * (y2 - y1) / 2, 5).mean(0)
        across = triangles(x1 + (j + fine) * (x2 - x1) / 3, 6).mean(0)
        out[n, :, i, j] = down @ X[IMAGES[n]] @ across
    return out


def deformable(shifts, grouped):
    out = np.zeros((3, 2 if grouped else 12, 2, 3), "float32")
    for (n, i, j), c in itertools.product(BINS, range(out.shape[1])):
        x1, y1, x2, y2 = (BOXES[n].round() + np.float32([0, 0, 1, 1])) / 2 - 0.5
        dx, dy = 0.2 * shifts[n].reshape(2, 2, 2, 3)[2 * c // out.shape[1], :, i, j]
        ys = y1 + (y2 - y1) * ((i + np.array([0, 0.5])) / 2 + dy)
        xs = x1 + (x2 - x1) * ((j + np.array([0, 0.5])) / 3 + dx)
        ys, xs = ys[abs(ys - 2) <= 2.5].clip(0, 4), xs[abs(xs - 2.5) <= 3].clip(0, 5)
        if len(ys) and len(xs):
            plane = X[IMAGES[n], 6 * c + 3 * i + j if grouped else c]
            out[n, c, i, j] = (triangles(ys, 5) @ plane @ triangles(xs, 6).T).mean()
    return out


def deformable_row(behaviour, out, zero_grad=(), **options):
    sizes = {"pooled_height": 2, "pooled_width": 3, "sample_per_part": 2}
    return Case(
        "deformable_roi_pooling " + behaviour,
        layer=lambda x, rois, trans: layers.deformable_roi_pooling(
            x, rois, trans, spatial_scale=0.5, trans_std=0.2, **sizes, **options
        ),
        inputs={"x": X, "rois": ROIS, "trans": SHIFTS},
        outputs={"out": out},
        no_grad=["rois"],
        zero_grad=zero_grad,
    )


def dense_priors():
    boxes = [
        [(x + dx - w) / 18, (y + dy - h) / 15, (x + dx + w) / 18, (y + dy + h) / 15]
        for y in np.arange(1.5, 15, 3)
        for x in np.arange(1.5, 18, 3)
        for w, h in [(2, 2), (4, 1)]
        for dy in (-1, 0)
        for dx in (-1, 0)
    ]
    return np.float32(boxes).clip(0, 1)


def square(x, y=0.0):
    return [x, y, x + 4, y, x + 4, y + 4, x, y + 4]


def detections(behaviour, layer, boxes, scores, rows):
    return Case(
        behaviour,
        layer=lambda boxes, scores: layer(boxes, scores, 0.1, -1, -1, 0.3, background_label=-1),
        inputs={"boxes": np.float32([boxes]), "scores": np.float32([[scores]])},
        outputs={"out": ragged(np.float32(rows), [len(rows)])},
        no_grad=True,
    )


# The dart lies in the triangle, and covers a quarter of it. The wide one covers half.
TRIANGLE, DART, WIDE_DART = ([0, 0, 2, notch, 4, 0, 2, 4] for notch in (0, 3, 2))
STRIP = np.zeros((1, 12, 3, 6), "float32")
STRIP[0, ..., :5] = X[1, :, 1:4, 0:5]
PLACES = np.tile(4 * np.stack(np.meshgrid(range(6), range(5))), (6, 1, 1)).astype("float32")

CASES = [
    Case(
        "psroi_pool averages what lies in the image",
        layer=lambda x, rois: layers.psroi_pool(x, rois, 2, 0.5, 2, 3),
        inputs={"x": X, "rois": ROIS},
        outputs={"out": position_sensitive()},
        no_grad=["rois"],
    ),
    Case(
        "prroi_pool integrates, and moves the regions",
        layer=lambda x, rois: layers.prroi_pool(x, rois, 0.5, 2, 3),
        inputs={"x": X, "rois": ROIS},
        outputs={"out": precise()},
    ),
    Case(
        "prroi_pool counts regions by a tensor",
        layer=lambda x, rois, counts: layers.prroi_pool(x, rois, 0.5, 2, 3, counts),
        inputs={"x": X, "rois": BOXES, "counts": [1, 2]},
        outputs={"out": precise()},
    ),
    deformable_row("shifts two classes of channels", deformable(SHIFTS, False)),
    deformable_row("without shifts", deformable(0 * SHIFTS, False), ["trans"], no_trans=True),
    deformable_row(
        "by position", deformable(SHIFTS, True), position_sensitive=True, group_size=[2, 3]
    ),
    Case(
        "density_prior_box steps by whole pixels, and stays in the image",
        layer=lambda x, image: layers.density_prior_box(
            x, image, [2], [4], [1, 4], flatten_to_2d=True
        ),
        inputs={"x": X, "image": sample(2, 1, 15, 18)},
        outputs={"boxes": dense_priors(), "variances": [[0.1, 0.1, 0.2, 0.2]] * 240},
        no_grad=True,
    ),
    Case(
        "polygon_box_transform",
        layer=layers.polygon_box_transform,
        inputs={"input": X},
        outputs={"out": PLACES - X},
        no_grad=True,
    ),
    detections(
        "multiclass_nms measures polygons that are not convex",
        layers.multiclass_nms,
        [DART, TRIANGLE, WIDE_DART, square(9)],
        [0.7, 0.9, 0.8, 0.5],
        [[0, 0.9, *TRIANGLE], [0, 0.7, *DART], [0, 0.5, *square(9)]],
    ),
    detections(
        "locality_aware_nms merges neighbours, and suppresses the others",
        layers.locality_aware_nms,
        [square(0), square(1), square(2), square(20), square(1, 1)],
        [0.25, 0.5, 0.25, 0.3, 0.9],
        [[0, 1, *square(1)], [0, 0.3, *square(20)]],
    ),
    detections(
        "locality_aware_nms ends a long run where it leaves the mean behind",
        layers.locality_aware_nms,
        [[x, 0, x + 20, 1] for x in range(30)],
        [0.5] * 30,
        [[0, 10.5, 10, 0, 30, 1], [0, 4.5, 25, 0, 45, 1]],
    ),
    Case(
        "roi_perspective_transform keeps a region's proportions",
        layer=lambda x, rois: layers.roi_perspective_transform(x, rois, 3, 6, 0.5),
        inputs={"x": X, "rois": ragged([[0.0, 2, 8, 2, 8, 6, 0, 6]], [0, 1])},
        outputs={
            "out": ragged(STRIP, [0, 1]),
            "mask": tensor([[[[1, 1, 1, 1, 1, 0]] * 3]], "int32"),
            "matrix": [[1.0, 0, 0, 0, 1, 1, 0, 0, 1]],
        },
        no_grad=["rois"],
        detached=["matrix"],
    ),
]
