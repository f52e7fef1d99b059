import numpy as np

from cases import Case, ragged, sample, tensor
from paddle.fluid import layers

PRIORS = [[0.0, 0.0, 0.5, 0.5], [0.5, 0.0, 1.0, 0.5], [0.0, 0.5, 0.5, 1.0], [0.1, 0.1, 0.9, 0.9]]
TRUTH = [[0.1, 0.0, 0.5, 0.4], [0.2, 0.2, 1.0, 1.0], [0.5, 0.1, 0.9, 0.5]]
UNITS = [0.1, 0.1, 0.2, 0.2]
SIMILARITY = ragged([[0.9, 0.8, 0.6, 0.0], [0.95, 0.1, 0.3, 0.0], [0.2, 0.4, 0.4, 0.1]], [2, 1])
LOSSES = [[0.3, 0.9, 0.5, 0.7], [0.2, 0.1, 0.4, 0.3]]
MATCHES = tensor([[0, -1, -1, -1], [-1, -1, -1, -1]], "int32")
CROWD = [[[0.0, 0.0, 4.0, 4.0], [0.0, 0.0, 4.0, 3.0], [5.0, 5.0, 6.0, 6.0]]]
VOTES = [[[0.9, 0.9, 0.9], [0.8, 0.7, 0.2], [0.05, 0.6, 0.5]]]
PLANE = np.arange(16, dtype="float32").reshape(1, 1, 4, 4)
ANCHORS = [4, 4, 12, 10, 6, 14]
# Two objects, a box for an anchor of another scale, and padding.
OBJECTS = [
    [[0.3, 0.6, 0.2, 0.3], [0.7, 0.2, 0.8, 0.6]],
    [[0.4, 0.4, 0.35, 0.9], [0.0, 0.0, 0.0, 0.0]],
]
KINDS = tensor([[1, 0], [1, 0]], "int32")
FOUND = ragged(
    [[1, 0.9, *TRUTH[0]], [1, 0.8, *TRUTH[0]], [2, 0.3, *TRUTH[1]], [1, 0.7, *TRUTH[2]]], [3, 1]
)
LABELS = ragged([[1, 0, *TRUTH[0]], [2, 1, *PRIORS[0]], [1, 0, *TRUTH[2]]], [2, 1])


def centres_and_sizes(boxes):
    boxes = np.array(boxes, "float32")
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def encoded(units):
    centres, sizes = centres_and_sizes([[box] for box in TRUTH])
    origins, scales = centres_and_sizes(PRIORS)
    codes = np.concatenate([(centres - origins) / scales, np.log(sizes / scales)], -1)
    return codes / np.float32(units)


def around_the_centre(*sizes):
    return [[[[0.5 - w / 20, 0.5 - h / 20, 0.5 + w / 20, 0.5 + h / 20] for w, h in sizes]]]


def mined(behaviour, negatives, matches, **attrs):
    strengths = [[0.9, 0.6, 0.1, 0.1], [0.0] * 4]
    return Case(
        behaviour,
        op="mine_hard_examples",
        inputs={"ClsLoss": LOSSES, "MatchIndices": MATCHES, "MatchDist": strengths},
        attrs=attrs,
        outputs={"NegIndices": negatives, "UpdatedMatchIndices": matches},
    )


def ssd_loss(codes, logits, truth, kinds, priors):
    return layers.ssd_loss(codes, logits, truth, kinds, priors, UNITS, neg_pos_ratio=1.0)


def head(fine, coarse, image):
    codes, logits, priors, _ = layers.multi_box_head(
        [fine, coarse], image, 10, 3, [[], []], min_sizes=[2.0, 4.0], max_sizes=[[], 9.0]
    )
    return layers.reduce_sum(codes, 1), layers.reduce_sum(logits, 1), priors


def yolo_loss(x, boxes, kinds, scores=None, smooth=True):
    return layers.yolov3_loss(x, boxes, kinds, ANCHORS, [0, 1], 2, 0.3, 8, scores, smooth)


CASES = [
    *(
        Case(
            f"prior_box with the squares {'first' if first else 'apart'}",
            layer=lambda x, image, first=first: layers.prior_box(
                x, image, 4, [9.0], [4, 1, 4], flip=True, min_max_aspect_ratios_order=first
            ),
            inputs={"x": sample(1, 1, 1, 1), "image": sample(1, 1, 10, 10)},
            outputs={"boxes": around_the_centre(*sizes), "variances": [[[UNITS] * 4]]},
            no_grad=True,
        )
        for first, sizes in [
            (False, [(4, 4), (8, 2), (2, 8), (6, 6)]),
            (True, [(4, 4), (6, 6), (8, 2), (2, 8)]),
        ]
    ),
    Case(
        "prior_box takes steps, and clips",
        layer=lambda x, image: layers.prior_box(x, image, 4, clip=True, steps=[3, 2], offset=0)[0],
        inputs={"x": sample(1, 1, 1, 2), "image": sample(1, 1, 5, 10)},
        outputs={"boxes": [[[[0.0, 0.0, 0.2, 0.4]], [[0.1, 0.0, 0.5, 0.4]]]]},
        no_grad=True,
    ),
    *(
        Case(
            f"iou_similarity with box_normalized={normalized}",
            layer=lambda x, y, normalized=normalized: layers.iou_similarity(x, y, normalized),
            inputs={"x": ragged(CROWD[0][:1], [1]), "y": CROWD[0]},
            outputs={"out": ragged([[1.0, overlap, 0.0]], [1])},
            no_grad=True,
        )
        for normalized, overlap in [(True, 12 / 16), (False, 20 / 25)]
    ),
    Case(
        "box_coder encodes each box against each prior",
        layer=lambda priors, units, boxes: layers.box_coder(priors, units, boxes),
        inputs={"priors": PRIORS, "units": [UNITS] * 4, "boxes": ragged(TRUTH, [2, 1])},
        outputs={"codes": ragged(encoded(UNITS), [2, 1])},
        no_grad=True,
    ),
    Case(
        "box_coder decodes",
        layer=lambda priors, codes: layers.box_coder(priors, UNITS, codes, "decode_center_size"),
        inputs={"priors": PRIORS, "codes": encoded(UNITS)},
        outputs={"boxes": [[box] * 4 for box in TRUTH]},
        no_grad=True,
    ),
    Case(
        "box_coder decodes pixels, with the priors along axis 0",
        op="box_coder",
        inputs={"PriorBox": CROWD[0], "TargetBox": [[[1.0, 0.0, 0.0, 0.0]]] * 3},
        attrs={"code_type": "decode_center_size", "box_normalized": False, "axis": 1},
        outputs={"OutputBox": [[[5.0, 0, 9, 4]], [[5, 0, 9, 3]], [[7, 5, 8, 6]]]},
        no_grad=True,
    ),
    Case(
        "bipartite_match gives a beaten row its next column, and a tie to the first",
        layer=lambda x: layers.bipartite_match(x),
        inputs={"x": SIMILARITY},
        outputs={
            "rows": tensor([[1, 0, -1, -1], [-1, 0, -1, -1]], "int32"),
            "strengths": [[0.95, 0.8, 0, 0], [0, 0.4, 0, 0]],
        },
        no_grad=True,
    ),
    Case(
        "bipartite_match per prediction",
        layer=lambda x: layers.bipartite_match(x, "per_prediction", 0.4),
        inputs={"x": SIMILARITY},
        outputs={
            "rows": tensor([[1, 0, 0, -1], [-1, 0, 0, -1]], "int32"),
            "strengths": [[0.95, 0.8, 0.6, 0], [0, 0.4, 0.4, 0]],
        },
        no_grad=True,
    ),
    Case(
        "target_assign weighs matches and negatives",
        layer=lambda x, matches, negatives: layers.target_assign(x, matches, negatives, 9),
        inputs={
            "x": ragged([[[1]], [[2]], [[3]]], [2, 1], "int32"),
            "matches": tensor([[1, -1, -1], [-1, 0, 0]], "int32"),
            "negatives": ragged([[2]], [1, 0], "int32"),
        },
        outputs={
            "targets": tensor([[[2], [9], [9]], [[9], [3], [3]]], "int32"),
            "weights": [[[1.0], [0], [1]], [[0], [1], [1]]],
        },
    ),
    mined("passes over priors near a box", ragged([[3]], [1, 0], "int32"), MATCHES),
    mined("takes what there is", ragged([[2], [3]], [2, 0], "int32"), MATCHES, neg_pos_ratio=5.0),
    mined(
        "hard_example drops an easy match",
        ragged([[1], [3], [2], [3]], [2, 2], "int32"),
        tensor([[-1] * 4] * 2, "int32"),
        mining_type="hard_example",
        sample_size=2,
    ),
    Case(
        "multiclass_nms keeps the best of an image, in order of class",
        layer=lambda boxes, scores: layers.multiclass_nms(boxes, scores, 0.1, -1, 3),
        inputs={"boxes": CROWD, "scores": VOTES},
        outputs={
            "found": ragged([[1, 0.8, 0, 0, 4, 4], [2, 0.6, 0, 0, 4, 3], [2, 0.5, 5, 5, 6, 6]], [3])
        },
        no_grad=True,
    ),
    Case(
        "an image may have no detection",
        op="multiclass_nms2",
        inputs={"BBoxes": CROWD * 2, "Scores": [[[0.0] * 3] * 3, *VOTES]},
        attrs={"score_threshold": 0.1, "nms_top_k": 1, "keep_top_k": -1},
        outputs={
            "Out": ragged([[1, 0.8, 0, 0, 4, 4], [2, 0.6, 0, 0, 4, 3]], [0, 2]),
            "Index": ragged([[3], [4]], [0, 2], "int32"),
        },
        no_grad=True,
    ),
    Case(
        "multiclass_nms with a box for each class lists them in their order",
        layer=lambda boxes, scores: layers.multiclass_nms(boxes, scores, 0.1, -1, -1),
        inputs={
            "boxes": ragged([[PRIORS[0], box] for box in CROWD[0]], [3]),
            "scores": ragged([[0.9, 0.2], [0.9, 0.3], [0.9, 0.4]], [3]),
        },
        outputs={"found": ragged([[1, 0.3, 0, 0, 4, 3], [1, 0.4, 5, 5, 6, 6]], [2])},
        no_grad=True,
    ),
    Case(
        "detection_output",
        layer=lambda codes, logits, priors, units: layers.detection_output(
            codes, logits, priors, units, score_threshold=0.5, return_index=True
        ),
        inputs={
            "codes": encoded(UNITS)[:1],
            "logits": np.log(np.float32([[[1, 2], [1, 4], [1, 3], [9, 1]]])),
            "priors": PRIORS,
            "units": [UNITS] * 4,
        },
        outputs={"found": ragged([[1, 0.8, *TRUTH[0]]], [1]), "at": ragged([[1]], [1], "int32")},
        no_grad=True,
    ),
    *(
        Case(
            f"detection_map with {options}",
            layer=lambda found, labels, options=options: layers.detection.detection_map(
                found, labels, 3, **options
            ),
            inputs={"found": FOUND, "labels": LABELS},
            outputs={"score": [score]},
            no_grad=True,
        )
        for options, score in [
            ({}, 5 / 12),
            ({"evaluate_difficult": False}, 5 / 6),
            ({"ap_version": "11point"}, (6 + 5 * 2 / 3) / 22),
        ]
    ),
    Case(
        "roi_pool rounds halves up, and gives 0 outside the image",
        layer=lambda x, regions: layers.roi_pool(x, regions, 1, 2, 0.5),
        inputs={"x": PLANE, "regions": ragged([[0.0, 0, 5, 1], [6, 2, 12, 4]], [2])},
        outputs={"out": [[[[5.0, 7]]], [[[11, 0]]]]},
        no_grad=["regions"],
    ),
    Case(
        "roi_pool takes offsets as a tensor, and the first of a tie takes the gradient",
        layer=lambda x, regions, offsets: layers.roi_pool(x, regions, rois_lod=offsets),
        inputs={"x": [[[[9.0, 9]]], [[[2, 2]]]], "regions": [[0.0, 0, 1, 0]], "offsets": [0, 0, 1]},
        outputs={"out": [[[[2.0]]]]},
        grads={"x": [[[[0.0, 0]]], [[[1, 0]]]]},
        no_grad=["regions"],
    ),
    Case(
        "multi_box_head",
        layer=head,
        inputs={
            "fine": sample(1, 2, 1, 2),
            "coarse": sample(1, 2, 1, 1),
            "image": sample(1, 1, 10, 10),
        },
        outputs={
            "codes": [[1.898441, 0.595469, -0.416012, -1.533834]],
            "logits": [[0.503362, -1.740319, -0.006534]],
            "priors": [
                [0.15, 0.4, 0.35, 0.6],
                [0.65, 0.4, 0.85, 0.6],
                [0.3, 0.3, 0.7, 0.7],
                [0.2, 0.2, 0.8, 0.8],
            ],
        },
        no_grad=["image"],
    ),
    Case(
        "ssd_loss",
        layer=ssd_loss,
        inputs={
            "codes": sample(2, 4, 4),
            "logits": sample(2, 4, 3),
            "truth": ragged(TRUTH[:2], [1, 1]),
            "kinds": ragged([[1], [2]], [1, 1], "int32"),
            "priors": PRIORS,
        },
        outputs={"loss": [[2.416694], [2.519159]]},
        no_grad=["truth", "priors"],
    ),
    Case(
        "yolo_box clips, and blanks what it doubts",
        layer=lambda x, size: layers.yolo_box(x, size, [4, 12, 2, 2], 1, 0.4, 8),
        inputs={
            "x": np.float32([0] * 10 + [-1, 0]).reshape(1, 12, 1, 1),
            "size": tensor([[20, 40]], "int32"),
        },
        outputs={"boxes": [[[10.0, 0, 30, 19], [0, 0, 0, 0]]], "scores": [[[0.25], [0]]]},
        no_grad=True,
    ),
    Case(
        "yolov3_loss",
        layer=yolo_loss,
        inputs={"x": sample(2, 14, 2, 2), "boxes": OBJECTS, "kinds": KINDS},
        outputs={"loss": [15.94859, 5.27297]},
        no_grad=["boxes"],
    ),
    Case(
        "yolov3_loss weighs boxes, and a score of 0 makes background",
        layer=lambda x, boxes, kinds, scores: yolo_loss(x, boxes, kinds, scores, smooth=False),
        inputs={
            "x": sample(2, 14, 2, 2),
            "boxes": OBJECTS,
            "kinds": KINDS,
            "scores": [[0.5, 0.0], [1.0, 1.0]],
        },
        outputs={"loss": [8.082894, 5.27297]},
        no_grad=["boxes", "scores"],
    ),
    Case(
        "yolov3_loss trains a prediction on the last of its boxes",
        layer=lambda x, boxes, kinds: layers.yolov3_loss(x, boxes, kinds, [4, 4], [0], 2, 0.7, 8),
        inputs={"x": sample(1, 7, 1, 1), "boxes": OBJECTS[:1], "kinds": tensor([[1, 0]], "int32")},
        outputs={"loss": [15.052711]},
        grads={
            "x": np.float32(
                [-0.552236, 0.629967, -1.52, 1.52, -0.433573, -0.526267, 0.283607]
            ).reshape(1, 7, 1, 1)
        },
        no_grad=["boxes"],
    ),
]
