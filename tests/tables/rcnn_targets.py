"""What R-CNNs and RetinaNet train towards. Values are from Fluid 1.8.5 or a formula."""

from functools import partial

import numpy as np

from cases import Case, ragged, sample, tensor
from paddle.fluid import layers

INFO = [[40.0, 60.0, 2.0], [30.0, 20.0, 1.0]]
ANCHORS = np.float32(
    [[0.0, 0, 15, 15], [2, 2, 17, 19], [20, 10, 50, 38], [-4, 10, 12, 28], [8, 12, 19, 29]]
)
OBJECTS = ragged([[0.0, 0, 8, 8], [11, 5, 24, 18], [0, 5, 6, 14], [7, 11, 18, 27]], [3, 1])
CLASSES = ragged([[1], [2], [1], [2]], [3, 1], "int32")
CROWD = ragged([[0], [0], [1], [0]], [3, 1], "int32")
REGIONS = ragged(ANCHORS, [3, 2])
ANCHOR_INPUTS = {
    "bbox_pred": sample(2, 5, 4),
    "anchor_box": ANCHORS,
    "anchor_var": np.ones((5, 4), "float32"),
    "gt_boxes": OBJECTS,
    "is_crowd": CROWD,
    "im_info": INFO,
}
ANCHOR_CONSTANTS = ["anchor_box", "anchor_var", "gt_boxes", "im_info"]
LABEL_INPUTS = {"gt_classes": CLASSES, "is_crowd": CROWD, "gt_boxes": OBJECTS, "im_info": INFO}
# The second object has two polygons.
OUTLINES = [[0.0, 0], [8, 0], [0, 8], [11, 5], [24, 5], [24, 12], [11, 12], [18, 18], [11, 18]]
OUTLINES += [[0, 5], [6, 5], [6, 14], [7, 11], [18, 11], [7, 27]]
LOGITS = np.float32([[2.0, -1.0], [0.5, 3.0], [1.0, 1.0]])
CHANCES = 1 / (1 + np.exp(LOGITS * np.float32([[1, -1], [1, 1], [1, 1]])))

CASES = [
    Case(
        "rpn_target_assign leaves out crowds and anchors over the edge",
        layer=partial(layers.rpn_target_assign, rpn_batch_size_per_im=4, use_random=False),
        inputs={**ANCHOR_INPUTS, "cls_logits": sample(2, 5, 1)},
        outputs={
            "logits": [[-0.9852], [-0.79245], [-0.82376], [0.55606], [0.58197], [-0.27549]],
            "deltas": [
                [0.75452, -0.61061, -0.79109, 0.98253],
                [-0.63074, -0.37721, -0.36074, 0.92044],
                [-0.45844, 0.33832, -0.22698, 0.30513],
            ],
            "labels": ragged([[1], [1], [0], [1], [0], [0]], [3, 3], "int32"),
            "targets": ragged(
                [
                    [0.03125, 0.03125, 0.060625, 0.060625],
                    [0.0, -0.034483, -0.13815, -0.071459],
                    [-0.083333, -0.083333, 0.0, -0.057158],
                ],
                [2, 1],
            ),
            "weights": ragged(
                [[1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0]], [2, 1]
            ),
        },
        no_grad=ANCHOR_CONSTANTS,
    ),
    Case(
        "retinanet_target_assign gives no weight to a best anchor that is also negative",
        layer=partial(
            layers.retinanet_target_assign,
            num_classes=2,
            positive_overlap=0.9,
            negative_overlap=0.8,
        ),
        inputs={**ANCHOR_INPUTS, "cls_logits": sample(2, 5, 2), "gt_labels": CLASSES},
        outputs={
            "logits": [
                [-0.7972, -0.24995],
                [-0.28975, 0.62609],
                [0.88136, 0.82051],
                [-0.3781, 0.31809],
                [0.44729, 0.61452],
                [0.91089, 0.02633],
                [-0.96019, -0.23104],
                [0.73995, -0.57373],
                [-0.63092, -0.56419],
                [-0.16424, 0.22341],
            ],
            "deltas": [
                [0.75452, -0.61061, -0.79109, 0.98253],
                [-0.63074, -0.37721, -0.36074, 0.92044],
                [-0.45844, 0.33832, -0.22698, 0.30513],
            ],
            "labels": ragged([[1], [2], [0], [0], [0], [0], [0], [0], [0], [0]], [5, 5], "int32"),
            "targets": ragged(
                [
                    [0.03125, 0.03125, 0.060625, 0.060625],
                    [0.0, -0.034483, -0.13815, -0.071459],
                    [-0.083333, -0.083333, 0.0, -0.057158],
                ],
                [2, 1],
            ),
            "weights": ragged(
                [[1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0], [0.0, 0.0, 0.0, 0.0]], [2, 1]
            ),
            "positives": ragged([[3], [2]], [1, 1], "int32"),
        },
        no_grad=ANCHOR_CONSTANTS,
    ),
    Case(
        "generate_proposal_labels samples the objects too, but no crowd",
        layer=partial(
            layers.generate_proposal_labels,
            batch_size_per_im=2,
            fg_fraction=0.5,
            fg_thresh=0.5,
            class_nums=3,
            use_random=False,
        ),
        inputs={"rpn_rois": REGIONS, **LABEL_INPUTS},
        outputs={
            "rois": ragged(
                [[0.0, 0.0, 16.0, 16.0], [7.0, 11.0, 18.0, 27.0], [-4.0, 10.0, 12.0, 28.0]], [1, 2]
            ),
            "labels": ragged([[1], [2], [0]], [1, 2], "int32"),
            "targets": ragged(
                [
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                ],
                [1, 2],
            ),
            "inside": ragged(
                [
                    [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0],
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0],
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                ],
                [1, 2],
            ),
            "outside": ragged(
                [
                    [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0],
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0],
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                ],
                [1, 2],
            ),
        },
        no_grad=True,
    ),
    Case(
        "generate_proposal_labels in a cascade, without classes",
        layer=partial(
            layers.generate_proposal_labels,
            fg_thresh=0.5,
            class_nums=2,
            is_cls_agnostic=True,
            is_cascade_rcnn=True,
        ),
        inputs={
            "rpn_rois": ragged([ANCHORS[0], [5, 5, 2, 9], *ANCHORS[3:]], [2, 2], "float32"),
            **LABEL_INPUTS,
        },
        outputs={
            "rois": ragged(
                [[0.0, 0.0, 30.0, 30.0], [8.0, 12.0, 19.0, 29.0], [-4.0, 10.0, 12.0, 28.0]], [1, 2]
            ),
            "labels": ragged([[0], [2], [0]], [1, 2], "int32"),
            "targets": ragged(
                [
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                    [0.0, 0.0, 0.0, 0.0, -0.83333, -0.83333, 0.0, -0.28579],
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                ],
                [1, 2],
            ),
            "inside": ragged(
                [
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                    [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0],
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                ],
                [1, 2],
            ),
            "outside": ragged(
                [
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                    [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0],
                    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                ],
                [1, 2],
            ),
        },
        no_grad=True,
    ),
    Case(
        "generate_mask_labels joins polygons, and gives an image of background one row",
        layer=partial(layers.generate_mask_labels, num_classes=2, resolution=4),
        inputs={
            "im_info": INFO,
            "gt_classes": CLASSES,
            "is_crowd": CROWD,
            "gt_segms": ragged(OUTLINES, [[3, 1], [1, 2, 1, 1], [3] * 5]),
            "rois": REGIONS,
            "labels_int32": ragged([[1], [0], [1], [0], [0]], [3, 2], "int32"),
        },
        outputs={
            "rois": ragged(
                [[0.0, 0.0, 15.0, 15.0], [20.0, 10.0, 50.0, 38.0], [-4.0, 10.0, 12.0, 28.0]], [2, 1]
            ),
            "places": ragged([[0], [2], [0]], [2, 1], "int32"),
            "masks": ragged(
                np.hstack(
                    [
                        np.full((3, 16), -1),
                        [
                            [1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 0, 0, 1, 0, 0, 0],
                            [0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 0, 0],
                            [-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1],
                        ],
                    ]
                ),
                [2, 1],
                "int32",
            ),
        },
        no_grad=True,
    ),
    Case(
        "sigmoid_focal_loss counts classes from 1 and ignores -1",
        layer=partial(layers.sigmoid_focal_loss, gamma=1.5),
        inputs={
            "x": LOGITS,
            "label": tensor([[2], [0], [-1]], "int32"),
            "fg_num": tensor([2], "int32"),
        },
        outputs={
            "loss": np.float32([[0.75, 0.25], [0.75, 0.75], [0, 0]])
            * (1 - CHANCES) ** 1.5
            * -np.log(CHANCES)
            / 2
        },
    ),
]
