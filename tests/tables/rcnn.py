"""From anchors to detections. Values are from Fluid 1.8.5, except where a row corrects it."""

from functools import partial

import numpy as np

from cases import Case, many, ragged, sample, tensor
from paddle.fluid import layers

INFO = [[40.0, 60.0, 2.0], [30.0, 20.0, 1.0]]
ANCHORS = np.float32(
    [[0.0, 0, 15, 15], [2, 2, 17, 19], [20, 10, 50, 38], [-4, 10, 12, 28], [8, 12, 19, 29]]
)
REGIONS = ragged(ANCHORS, [3, 2])
PYRAMID = {
    "deltas": many(sample(2, 3, 4) / 4, sample(2, 2, 4) / 4),
    "scores": many(sample(2, 3, 2, low=0), sample(2, 2, 2, low=0) / 2),
    "anchors": many(ANCHORS[:3], ANCHORS[3:]),
    "im_info": INFO,
}
CROWDED = {
    "bboxes": [[[0.0, 0, 9, 9], [0, 0, 9, 7], [0, 2, 9, 9], [20, 20, 25, 25]]],
    "scores": [[[0.9, 0.9, 0.9, 0.9], [0.9, 0.8, 0.7, 0.3]]],
}


def distributed(rois):
    levels, restore = layers.distribute_fpn_proposals(rois, 2, 3, 3, 17)
    return [*levels, restore]


def collected(rois, scores):
    return layers.collect_fpn_proposals(rois, scores, 2, 3, 3)


def detected(deltas, scores, anchors, im_info, **options):
    return layers.retinanet_detection_output(deltas, scores, anchors, im_info, 0.5, **options)


CASES = [
    Case(
        "anchor_generator rounds each ratio's sides before it scales them",
        layer=partial(
            layers.anchor_generator,
            anchor_sizes=24,
            aspect_ratios=[0.5, 2],
            stride=[8, 6],
            offset=0.25,
        ),
        inputs={"input": sample(1, 1, 1, 2)},
        outputs={
            "anchors": [
                [
                    [[-12.75, -8.25, 16.25, 10.75], [-5.25, -18.25, 8.75, 20.75]],
                    [[-4.75, -8.25, 24.25, 10.75], [2.75, -18.25, 16.75, 20.75]],
                ]
            ],
            "variances": [
                [
                    [[0.1, 0.1, 0.2, 0.2], [0.1, 0.1, 0.2, 0.2]],
                    [[0.1, 0.1, 0.2, 0.2], [0.1, 0.1, 0.2, 0.2]],
                ]
            ],
        },
        no_grad=True,
    ),
    Case(
        "box_clip cuts to the size before resizing",
        layer=layers.box_clip,
        inputs={"input": REGIONS, "im_info": INFO},
        outputs={
            "boxes": ragged(
                [
                    [0.0, 0.0, 15.0, 15.0],
                    [2.0, 2.0, 17.0, 19.0],
                    [20.0, 10.0, 29.0, 19.0],
                    [0.0, 10.0, 12.0, 28.0],
                    [8.0, 12.0, 19.0, 29.0],
                ],
                [3, 2],
            )
        },
        no_grad=True,
    ),
    Case(
        "box_decoder_and_assign limits the scale and never assigns the background",
        layer=partial(layers.box_decoder_and_assign, box_clip=0.05),
        inputs={
            "prior_box": ANCHORS[:1],
            "prior_box_var": [0.1, 0.1, 0.2, 0.2],
            "target_box": sample(1, 12),
            "box_score": [[0.7, 0.1, 0.2]],
        },
        outputs={
            "decoded": [
                [
                    1.5371,
                    -0.27735,
                    14.746,
                    14.821,
                    1.0949,
                    0.79348,
                    14.594,
                    16.614,
                    -0.32788,
                    -1.8193,
                    15.492,
                    14.001,
                ]
            ],
            "assigned": [[-0.32788, -1.8193, 15.492, 14.001]],
        },
        no_grad=True,
    ),
    Case(
        "generate_proposals clips, drops small boxes and suppresses by image",
        layer=partial(
            layers.generate_proposals,
            pre_nms_top_n=4,
            post_nms_top_n=2,
            nms_thresh=0.3,
            min_size=8.0,
            return_rois_num=True,
        ),
        inputs={
            "scores": sample(2, 1, 1, 5),
            "bbox_deltas": sample(2, 4, 1, 5),
            "im_info": INFO,
            "anchors": ANCHORS.reshape(1, 5, 1, 4),
            "variances": np.full((1, 5, 1, 4), 0.2, "float32"),
        },
        outputs={
            "rois": ragged(
                [
                    [3.1038, 0.0, 19.488, 19.139],
                    [25.448, 11.343, 51.93, 39.0],
                    [6.8108, 15.658, 19.0, 29.0],
                    [1.9106, 2.4382, 16.575, 14.986],
                ],
                [2, 2],
            ),
            "scores": ragged([[0.76451], [-0.1732], [0.64321], [-0.70065]], [2, 2]),
            "ends": [2, 4],
        },
        no_grad=True,
    ),
    Case(
        "collect_fpn_proposals takes the later of equal scores",
        layer=collected,
        inputs={
            "rois": many(ragged(ANCHORS[:3], [2, 1]), ragged(ANCHORS[3:], [1, 1])),
            "scores": many(ragged([[0.5], [0.9], [0.7]], [2, 1]), ragged([[0.5], [0.1]], [1, 1])),
        },
        outputs={
            "rois": ragged(
                [[2.0, 2.0, 17.0, 19.0], [-4.0, 10.0, 12.0, 28.0], [20.0, 10.0, 50.0, 38.0]], [2, 1]
            )
        },
        no_grad=True,
    ),
    Case(
        "collect_fpn_proposals keeps a sequence for an image that is left without regions",
        layer=collected,
        inputs={
            "rois": many(REGIONS),
            "scores": many(ragged([[0.7], [0.8], [0.9], [0.1], [0.2]], [3, 2])),
        },
        outputs={"rois": ragged(ANCHORS[2::-1], [3, 0])},
        no_grad=True,
    ),
    Case(
        "distribute_fpn_proposals sorts by size and can be undone",
        layer=distributed,
        inputs={"rois": REGIONS},
        outputs={
            "small": ragged(
                [[0.0, 0.0, 15.0, 15.0], [2.0, 2.0, 17.0, 19.0], [8.0, 12.0, 19.0, 29.0]], [2, 1]
            ),
            "large": ragged([[20.0, 10.0, 50.0, 38.0], [-4.0, 10.0, 12.0, 28.0]], [1, 1]),
            "restore": tensor([[0], [1], [3], [4], [2]], "int32"),
        },
        no_grad=True,
    ),
    Case(
        "roi_align takes a sample a pixel, and zeros outside the image",
        layer=partial(layers.roi_align, pooled_width=2, spatial_scale=0.25),
        inputs={"input": sample(2, 1, 5, 6), "rois": REGIONS},
        outputs={
            "out": [
                [[[0.30373, -0.087528]]],
                [[[0.10577, 0.026692]]],
                [[[-0.0027104, 0.0]]],
                [[[-0.35662, -0.017807]]],
                [[[0.097292, 0.24298]]],
            ]
        },
        no_grad=["rois"],
    ),
    Case(
        "roi_align with a fixed number of samples and offsets for a LoD",
        layer=partial(layers.roi_align, pooled_height=2, spatial_scale=0.1, sampling_ratio=2),
        inputs={"input": sample(2, 2, 3, 4), "rois": ANCHORS[:2], "rois_lod": [0, 0, 2]},
        outputs={
            "out": [
                [[[0.24631], [-0.29434]], [[0.74406], [0.66489]]],
                [[[0.1494], [-0.43187]], [[0.6389], [0.50914]]],
            ]
        },
        no_grad=["rois"],
    ),
    Case(
        "retinanet_detection_output has no threshold on the last level",
        layer=partial(detected, nms_top_k=2, keep_top_k=3),
        inputs=PYRAMID,
        outputs={
            "found": ragged(
                [
                    [1.0, 0.72855, 0.0, 2.9021, 6.2915, 10.669],
                    [1.0, 0.68247, 11.229, 8.7023, 24.053, 19.0],
                    [2.0, 0.21003, 3.6112, 5.3101, 9.3662, 14.943],
                    [2.0, 0.99424, 0.0, 0.506, 15.259, 18.489],
                    [1.0, 0.91784, 0.0, 0.506, 15.259, 18.489],
                    [2.0, 0.37194, 7.6928, 9.6038, 17.598, 29.0],
                ],
                [3, 3],
            )
        },
        no_grad=True,
    ),
    Case(
        "matrix_nms decays linearly, and less under a box that is suppressed itself",
        layer=lambda bboxes, scores: layers.matrix_nms(
            bboxes, scores, 0.1, 0.16, -1, -1, return_index=True
        ),
        inputs=CROWDED,
        outputs={
            "found": ragged(
                [
                    [1.0, 0.9, 0.0, 0.0, 9.0, 9.0],
                    [1.0, 0.3, 20.0, 20.0, 25.0, 25.0],
                    [1.0, 0.17778, 0.0, 0.0, 9.0, 7.0],
                ],
                [3],
            ),
            "index": ragged([[0], [3], [1]], [3], "int32"),
        },
        no_grad=True,
    ),
    Case(
        "matrix_nms with a Gaussian, on pixels",
        layer=lambda bboxes, scores: layers.matrix_nms(
            bboxes, scores, 0.1, 0.0, 3, 2, True, 1.5, normalized=False
        ),
        inputs=CROWDED,
        outputs={
            "found": ragged(
                [[1.0, 0.9, 0.0, 0.0, 9.0, 9.0], [1.0, 0.30631, 0.0, 0.0, 9.0, 7.0]], [2]
            )
        },
        no_grad=True,
    ),
    Case(
        "deformable_conv with both kinds of group",
        layer=partial(
            layers.deformable_conv,
            num_filters=2,
            filter_size=[2, 1],
            stride=[2, 1],
            padding=[1, 0],
            groups=2,
            deformable_groups=2,
            im2col_step=1,
        ),
        inputs={
            "input": sample(2, 4, 3, 2),
            "offset": sample(2, 8, 2, 2),
            "mask": sample(2, 4, 2, 2),
        },
        outputs={
            "out": [
                [
                    [[0.030169, -0.047923], [0.013957, 0.022386]],
                    [[-0.33377, -0.25883], [-0.39924, -0.6089]],
                ],
                [
                    [[-0.016939, 0.10832], [-0.035851, -0.029954]],
                    [[-0.28924, -0.33055], [-0.44819, -0.43084]],
                ],
            ]
        },
    ),
    Case(
        "deformable_conv without a mask, dilated",
        layer=partial(
            layers.deformable_conv,
            mask=None,
            num_filters=2,
            filter_size=2,
            dilation=2,
            modulated=False,
            im2col_step=1,
        ),
        inputs={"input": sample(1, 2, 3, 4), "offset": sample(1, 8, 1, 2) * 2},
        outputs={"out": [[[[0.42388, 0.30068]], [[-0.44372, -0.29652]]]]},
    ),
]
