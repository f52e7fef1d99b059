"""Layers that find boxes in images, and that train and score such detectors."""

from paddle._src.fluid.layers.detection.boxes import (
    bipartite_match,
    box_coder,
    iou_similarity,
    prior_box,
    roi_pool,
    target_assign,
)
from paddle._src.fluid.layers.detection.density_priors import density_prior_box
from paddle._src.fluid.layers.detection.nms import (
    detection_map,
    detection_output,
    matrix_nms,
    multiclass_nms,
    retinanet_detection_output,
)
from paddle._src.fluid.layers.detection.proposals import (
    anchor_generator,
    box_clip,
    box_decoder_and_assign,
    collect_fpn_proposals,
    distribute_fpn_proposals,
    generate_proposals,
    roi_align,
)
from paddle._src.fluid.layers.detection.scene_text import (
    locality_aware_nms,
    polygon_box_transform,
    roi_perspective_transform,
)
from paddle._src.fluid.layers.detection.ssd import multi_box_head, ssd_loss
from paddle._src.fluid.layers.detection.targets import (
    generate_mask_labels,
    generate_proposal_labels,
    retinanet_target_assign,
    rpn_target_assign,
    sigmoid_focal_loss,
)
from paddle._src.fluid.layers.detection.yolo import yolo_box, yolov3_loss

__all__ = [
    "matrix_nms",
    "retinanet_detection_output",
    "anchor_generator",
    "generate_proposals",
    "collect_fpn_proposals",
    "distribute_fpn_proposals",
    "roi_align",
    "box_clip",
    "box_decoder_and_assign",
    "rpn_target_assign",
    "retinanet_target_assign",
    "sigmoid_focal_loss",
    "generate_proposal_labels",
    "generate_mask_labels",
    "bipartite_match",
    "box_coder",
    "density_prior_box",
    "detection_output",
    "iou_similarity",
    "locality_aware_nms",
    "multi_box_head",
    "multiclass_nms",
    "polygon_box_transform",
    "prior_box",
    "roi_perspective_transform",
    "roi_pool",
    "ssd_loss",
    "target_assign",
    "yolo_box",
    "yolov3_loss",
]
