import numpy as np
import onnx
import onnxruntime
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.errors import Unsupported
from refluid.export.onnx.model import to_onnx
from refluid.runtime.inference_model import InferenceModel
from running import start


@pytest.fixture
def exported(tmp_path):
    def export(feeds, outputs, examples=()):
        fluid.default_startup_program().random_seed = 3
        fluid.io.save_inference_model(str(tmp_path), [v.name for v in feeds], outputs, start())
        return to_onnx(InferenceModel.read(tmp_path), examples)

    return export


def assert_agrees(model, output, feed):
    """The detections and their counts are those of the executor. Returns the detections."""
    program = fluid.default_main_program().clone(for_test=True)
    (wanted,) = fluid.Executor(fluid.CPUPlace()).run(program, feed, [output], return_numpy=False)
    rows, lengths = onnxruntime.InferenceSession(model.data).run(None, feed)
    np.testing.assert_allclose(rows, np.array(wanted), rtol=1e-3, atol=1e-3, strict=True)
    assert [lengths.tolist()] == wanted.recursive_sequence_lengths()
    return rows


def images(count, side):
    return np.random.default_rng(side).normal(size=(count, 3, side, side)).astype("float32")


@pytest.mark.parametrize(
    "suppress",
    [
        lambda *given: layers.multiclass_nms(*given, 0.2, 50, 20, 0.45, False, 1.0, -1),
        lambda *given: layers.multiclass_nms(*given, 0.2, -1, -1, 0.9, False, 0.9, 0),
        lambda *given: layers.matrix_nms(*given, 0.2, 0.1, 50, 20, normalized=False),
        lambda *given: layers.matrix_nms(*given, 0.2, 0.1, -1, 30, True, background_label=-1),
    ],
)
def test_yolo(suppress, exported):
    image, sizes = (
        fluid.data("image", [None, 3, None, None]),
        fluid.data("size", [None, 2], "int32"),
    )
    head = layers.conv2d(image, 2 * (5 + 3), 4, 4)
    boxes, scores = layers.yolo_box(head, sizes, [6, 9, 14, 8], 3, 0.3, 4)
    found = suppress(boxes, layers.transpose(scores, [0, 2, 1]))
    model = exported([image, sizes], [found])
    assert model.outputs == [found.name, f"{found.name}_lengths"]
    feed = {"image": images(2, 24), "size": np.array([[200, 300], [90, 60]], "int32")}
    assert len(assert_agrees(model, found, feed)) > 10


def test_outputs_have_the_names_of_the_targets_where_those_are_free(exported):
    x = fluid.data("x", [None, 3])
    logits = layers.fc(x, 2, name="logits")
    copy = layers.assign(logits)
    saved = [f"save_infer_model/scale_{index}.tmp_0" for index in (2, 3)]
    assert exported([x], [logits, copy, logits, x]).outputs == ["logits.tmp_1", copy.name, *saved]


def test_ssd(exported):
    image = fluid.data("image", [None, 3, 32, 32])
    maps = [layers.conv2d(image, 4, size, size) for size in (8, 16)]
    sizes = {"min_sizes": [6.0, 12.0], "max_sizes": [12.0, 20.0]}
    heads = layers.multi_box_head(maps, image, 32, 3, [[2.0], [2.0, 3.0]], **sizes)
    found = layers.detection_output(*heads, keep_top_k=15)
    assert len(assert_agrees(exported([image], [found]), found, {"image": images(3, 32)})) == 45


def test_a_batch_with_no_detections(exported):
    boxes, scores = fluid.data("boxes", [None, 5, 4]), fluid.data("scores", [None, 3, 5])
    found = layers.multiclass_nms(boxes, scores, 0.1, 4, 3)
    feed = {"boxes": np.ones((2, 5, 4), "float32"), "scores": np.zeros((2, 3, 5), "float32")}
    assert assert_agrees(exported([boxes, scores], [found]), found, feed).tolist() == [[-1]]


@pytest.mark.parametrize("paddle_2", [False, True])
def test_faster_rcnn_with_a_pyramid(paddle_2, exported):
    image, info = fluid.data("image", [None, 3, None, None]), fluid.data("info", [None, 3])
    maps, proposals = [layers.conv2d(image, 4, 3, stride, 1) for stride in (4, 8)], []
    for features, stride in zip(maps, (4.0, 8.0)):
        anchors = layers.anchor_generator(features, [2 * stride], [0.5, 1.0], stride=[stride] * 2)
        scores, deltas = layers.conv2d(features, 2, 1, act="sigmoid"), layers.conv2d(features, 8, 1)
        proposals.append(layers.generate_proposals(scores, deltas, info, *anchors, 40, 12))
    regions = layers.collect_fpn_proposals(*map(list, zip(*proposals)), 2, 3, 30)
    parts, restore = layers.distribute_fpn_proposals(regions, 2, 3, 3, 12)
    pooled = [layers.roi_align(*each, 2, 2, s) for *each, s in zip(maps, parts, (1 / 4, 1 / 8))]
    features = layers.lod_reset(layers.gather(layers.concat(pooled), restore), regions)
    codes = layers.reshape(layers.fc(features, 12), [-1, 3, 4])
    boxes = layers.box_coder(
        regions, [0.1, 0.1, 0.2, 0.2], codes, "decode_center_size", False, axis=1
    )
    scores = layers.fc(features, 3, act="softmax")
    found = layers.multiclass_nms(layers.box_clip(boxes, info), scores, 0.05, -1, 9, 0.5, False)
    set_attributes("roi_align", aligned=paddle_2)
    for op_type in ("generate_proposals", "distribute_fpn_proposals"):
        set_attributes(op_type, pixel_offset=not paddle_2)
    model = exported([image, info], [found])
    feed = {"image": images(2, 40), "info": np.array([[40, 40, 1], [32, 40, 1]], "float32")}
    assert len(assert_agrees(model, found, feed)) == 18


def set_attributes(op_type, **attributes):
    for op in fluid.default_main_program().global_block().ops:
        if op.type == op_type:
            op.ir.attrs.update(attributes)


def test_the_yolo_attributes_of_paddle_2(exported):
    image, sizes = fluid.data("image", [None, 3, 16, 24]), fluid.data("size", [None, 2], "int32")
    head = layers.conv2d(image, 2 * (6 + 3), 4, 4)
    block = fluid.default_main_program().global_block()
    boxes, scores = (block.create_var(name=name, dtype="float32") for name in ("boxes", "scores"))
    attrs = {"class_num": 3, "anchors": [6, 9, 14, 8], "iou_aware": True, "square_grid": False}
    outputs = {"Boxes": boxes, "Scores": scores}
    block.append_op("yolo_box", {"X": head, "ImgSize": sizes}, outputs, attrs)
    found = layers.multiclass_nms(boxes, layers.transpose(scores, [0, 2, 1]), 0.1, -1, -1, 0.9)
    feed = {"image": images(2, 24)[:, :, :16], "size": np.array([[200, 300], [90, 60]], "int32")}
    assert len(assert_agrees(exported([image, sizes], [found]), found, feed)) > 10


@pytest.mark.parametrize(
    ("rule", "counts"),
    [
        # The threshold, candidates a level, detections an image, and the overlap with its decay.
        ((0.5, 20, 12, 0.3, 1.0), range(24, 25)),
        ((0.05, -1, -1, 0.9, 0.9), range(25, 540)),
        ((2.0, 1, 50, 0.3, 1.0), range(2, 3)),
    ],
)
def test_retinanet(rule, counts, exported):
    image, info = fluid.data("image", [None, 3, None, None]), fluid.data("info", [None, 3])
    levels = []
    for stride in (4, 8):
        features = layers.conv2d(image, 4, 3, stride, 1)
        sizes = [3.0 * stride], [0.5, 1.0]
        anchors, _ = layers.anchor_generator(features, *sizes, stride=[float(stride)] * 2)
        deltas, scores = (
            layers.reshape(layers.transpose(layers.conv2d(features, 2 * n, 1), [0, 2, 3, 1]), shape)
            for n, shape in ((4, [0, -1, 4]), (3, [0, -1, 3]))
        )
        levels.append((deltas * 0.1, layers.sigmoid(scores), layers.reshape(anchors, [-1, 4])))
    found = layers.retinanet_detection_output(*map(list, zip(*levels)), info, *rule)
    feed = {"image": images(2, 24), "info": np.array([[24, 24, 1], [20, 24, 0.5]], "float32")}
    rows = assert_agrees(exported([image, info], [found]), found, feed)
    assert len(rows) in counts


def masks_or_no_detections():
    """As Mask R-CNN ends: with no detections, their placeholder is the masks too."""
    image = fluid.data("image", [1, 3, 8, 8])
    boxes, scores = fluid.data("boxes", [1, 5, 4]), fluid.data("scores", [1, 3, 5])
    found = layers.multiclass_nms(boxes * 8, scores, 0.1, 4, 3)
    masks = layers.create_global_var([1], 0.0, "float32", name="masks")

    def copy():
        layers.assign(found, masks)

    def predict():
        regions = layers.lod_reset(layers.slice(found, [1], [2], [6]), found)
        layers.assign(layers.conv2d(layers.roi_align(image, regions, 2, 2), 3, 1), masks)

    layers.cond(layers.reduce_prod(layers.shape(found)) < 6, copy, predict)
    feed = {"image": images(1, 8), "boxes": np.float32([[[0, 0, 0.6, 0.8]] * 5])}
    batches = [feed | {"scores": np.full((1, 3, 5), score, "float32")} for score in (0.5, 0)]
    return [image, boxes, scores], masks, batches


@pytest.mark.parametrize("examples", [0, 1, 2])
def test_mask_rcnn_with_and_without_detections(examples, exported):
    feeds, masks, batches = masks_or_no_detections()
    model = exported(feeds, [masks], batches[:examples])
    onnx.checker.check_model(model.data)
    session = onnxruntime.InferenceSession(model.data)
    for feed, shape in zip(batches, [(2, 3, 2, 2), (1, 1)]):
        (wanted,) = fluid.Executor(fluid.CPUPlace()).run(None, feed, [masks], return_numpy=False)
        assert tuple(wanted.shape()) == shape
        actual = session.run(None, feed)[0]
        np.testing.assert_allclose(actual, np.array(wanted), atol=1e-5, strict=True)


def test_an_operator_on_what_branches_give_in_different_ranks_is_refused(exported):
    feeds, masks, _ = masks_or_no_detections()
    with pytest.raises(Unsupported, match="reduce_sum where its rank depends on the batch"):
        exported(feeds, [layers.reduce_sum(masks, dim=0)])
