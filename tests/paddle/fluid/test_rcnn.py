from functools import partial

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import Built, Case, many, ragged, sample
from paddle.fluid import layers

# Ten anchors on an object, and thirty far from it.
BOXES = np.float32([[0, 0, 19, 19 + i / 10] for i in range(10)] + [[50, 50, 60, 60]] * 30)
INFO = [[99.0, 99.0, 1.0]]


def run(layer, count, **inputs):
    outputs = {str(index): [0] for index in range(count)}
    built = Built(Case("", layer=layer, inputs=inputs, outputs=outputs))
    return [each.array for each in built.run(built.outputs).values()]


def truth(count):
    boxes = ragged(BOXES[:count], [count])
    crowd = ragged(np.zeros((count, 1), "int32"), [count])
    return {"gt_boxes": boxes, "is_crowd": crowd, "im_info": INFO}


def sampled_anchors(objects):
    numbers = np.arange(40, dtype="float32").reshape(1, 40, 1)
    layer = partial(layers.rpn_target_assign, rpn_batch_size_per_im=8)
    anchors = {"anchor_box": BOXES, "anchor_var": BOXES, "bbox_pred": BOXES[None]}
    chosen, _, labels, _, _ = run(layer, 5, cls_logits=numbers, **anchors, **truth(objects))
    return chosen.ravel(), labels.ravel()


def test_anchors_are_sampled_at_random_from_their_own_side():
    draws = [sampled_anchors(1) for _ in range(5)]
    for chosen, labels in draws:
        assert labels.tolist() == (chosen < 10).tolist() == [1] * 4 + [0] * 4
        assert len(set(chosen)) == 8
    assert len({tuple(chosen) for chosen, _ in draws}) > 1


def test_an_image_without_objects_is_all_background():
    assert sampled_anchors(0)[1].tolist() == [0] * 8


def test_regions_are_sampled_at_random_from_their_own_side():
    layer = partial(layers.generate_proposal_labels, batch_size_per_im=8, class_nums=3)
    inputs = {"rpn_rois": ragged(BOXES, [40]), "gt_classes": ragged([[2]], [1], "int32")}
    draws = [run(layer, 5, **inputs, **truth(1)) for _ in range(8)]
    for rois, labels, *_ in draws:
        assert labels.ravel().tolist() == [2] * 2 + [0] * 6
        assert rois[:, 0].tolist() == [0] * 2 + [50] * 6
    assert len({rois.tobytes() for rois, *_ in draws}) > 1


def test_a_class_past_class_nums_is_refused():
    layer = partial(layers.generate_proposal_labels, class_nums=2)
    inputs = {"rpn_rois": ragged(BOXES, [40]), "gt_classes": ragged([[2]], [1], "int32")}
    with pytest.raises(fluid.core.EnforceNotMet, match="class 2 is outside"):
        run(layer, 5, **inputs, **truth(1))


@pytest.mark.parametrize(("eta", "count"), [(1.0, 2), (0.5, 1)])
def test_retinanet_detection_output_lowers_its_threshold_by_nms_eta(eta, count):
    (found,) = run(
        partial(layers.retinanet_detection_output, nms_threshold=0.9, nms_eta=eta),
        1,
        bboxes=many(np.zeros((1, 2, 4), "float32")),
        scores=many([[[0.9], [0.8]]]),
        anchors=many([[0.0, 0, 9, 9], [0, 0, 9, 6]]),
        im_info=INFO,
    )
    assert len(found) == count


def test_roi_align_of_no_regions_has_a_zero_gradient():
    inputs = {"input": sample(1, 2, 3, 3), "rois": ragged(BOXES[:0], [0])}
    built = Built(Case("", layer=layers.roi_align, inputs=inputs, outputs={"out": [0]}))
    grads = built.run(built.gradients({"out": np.zeros((0, 2, 1, 1), "float32")}))
    np.testing.assert_array_equal(grads["input"].array, np.zeros((1, 2, 3, 3)))


def test_offsets_that_start_at_zero_get_the_slope_towards_the_next_pixel():
    one = fluid.ParamAttr(initializer=fluid.initializer.Constant(1), trainable=False)
    layer = partial(layers.deformable_conv, num_filters=1, filter_size=1, param_attr=one)
    image = np.float32([[[[1, 2], [4, 8]]]])
    inputs = {"input": image, "offset": np.zeros((1, 2, 2, 2), "float32"), "mask": image * 0 + 1}
    built = Built(Case("", layer=layer, inputs=inputs, outputs={"out": [0]}))
    grads = built.run(built.gradients({"out": np.ones_like(image)}))
    assert grads["offset"].array.tolist() == [[[[3, 6], [-4, -8]], [[1, -2], [4, -8]]]]
