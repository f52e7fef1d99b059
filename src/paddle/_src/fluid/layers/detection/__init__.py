"""Layers that find boxes in images, and that train and score such detectors."""

from paddle._src.fluid.layers.detection.boxes import (
    bipartite_match,
    box_coder,
    iou_similarity,
    prior_box,
    roi_pool,
    target_assign,
)
from paddle._src.fluid.layers.detection.nms import detection_map, detection_output, multiclass_nms
from paddle._src.fluid.layers.detection.ssd import multi_box_head, ssd_loss
from paddle._src.fluid.layers.detection.yolo import yolo_box, yolov3_loss

__all__ = [
    "bipartite_match",
    "box_coder",
    "detection_output",
    "iou_similarity",
    "multi_box_head",
    "multiclass_nms",
    "prior_box",
    "roi_pool",
    "ssd_loss",
    "target_assign",
    "yolo_box",
    "yolov3_loss",
]
