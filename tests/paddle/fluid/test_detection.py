import numpy as np
import pytest

import paddle.fluid as fluid
from cases import Built, Case, ragged, sample, tensor
from paddle.fluid import layers
from paddle.fluid.core import EnforceNotMet
from tables.detection import ANCHORS, CROWD, FOUND, LABELS, PLANE, PRIORS, TRUTH, UNITS, VOTES

pytestmark = pytest.mark.usefixtures("device")

NO_BOXES = np.zeros((0, 4), "float32")


def run(layer, results=1, **inputs):
    case = Case("", layer=layer, inputs=inputs, outputs=dict.fromkeys(range(results), ()))
    built = Built(case, free_batch=True)
    return list(built.run(built.outputs).values())


def best_pair_first(matrix):
    matrix, rows = matrix.copy(), np.full(matrix.shape[1], -1)
    while matrix.max(initial=0) > 0:
        column, row = np.unravel_index(matrix.T.argmax(), matrix.T.shape)
        rows[column], matrix[row], matrix[:, column] = row, 0, 0
    return rows


@pytest.mark.parametrize("levels", [2, 5, 1000])
def test_matching_all_rows_at_once_is_the_greedy_matching(levels):
    rng = np.random.default_rng(levels)
    lengths = rng.integers(0, 10, 60)
    matrix = rng.integers(0, levels, (lengths.sum(), 7)).astype("float32")
    rows, _ = run(layers.bipartite_match, 2, dist_matrix=ragged(matrix, lengths.tolist()))
    expected = [best_pair_first(each) for each in np.split(matrix, lengths.cumsum()[:-1])]
    np.testing.assert_array_equal(rows.array, expected)


def ssd_losses(truth, lengths):
    def layer(codes, logits, truth, kinds, priors):
        return layers.ssd_loss(codes, logits, truth, kinds, priors)

    (loss,) = run(
        layer,
        codes=sample(1, 4, 4).repeat(len(lengths), 0),
        logits=sample(1, 4, 3).repeat(len(lengths), 0),
        truth=ragged(truth, lengths),
        kinds=ragged(np.ones((len(truth), 1), "int64"), lengths),
        priors=PRIORS,
    )
    return loss.array.ravel().tolist()


def test_images_without_boxes_have_no_ssd_loss():
    first, second = ssd_losses(TRUTH, [2, 1])
    assert min(first, second) > 0
    assert ssd_losses(TRUTH, [0, 2, 0, 1, 0]) == pytest.approx([0, first, 0, second, 0])
    assert ssd_losses(NO_BOXES, [0, 0]) == [0, 0]


def yolo_loss(x, boxes, kinds):
    return layers.yolov3_loss(x, boxes, kinds, ANCHORS, [0], 1, 0.7, 8)


@pytest.mark.parametrize("places", [0, 3])
def test_without_boxes_yolo_learns_only_the_background(places):
    x, boxes = sample(2, 6, 2, 2), np.zeros((2, places, 4), "float32")
    (loss,) = run(yolo_loss, x=x, boxes=boxes, kinds=np.zeros((2, places), "int32"))
    np.testing.assert_allclose(loss.array, np.logaddexp(0, x[:, 4]).sum((1, 2)), rtol=1e-5)


def test_a_yolo_box_may_be_centred_on_the_edge_but_not_beyond():
    def loss(centre):
        boxes = [[[centre, centre, 0.25, 0.25]]]
        return run(yolo_loss, x=sample(1, 6, 2, 2), boxes=boxes, kinds=[[0]])[0].array

    assert loss(1.0) == pytest.approx(loss(0.999999), rel=1e-4)
    with pytest.raises(EnforceNotMet, match="centre outside the image"):
        loss(37.0)


def test_a_batch_without_detections():
    def layer(boxes, scores, labels):
        found = layers.multiclass_nms(boxes, scores, 0.95, -1, -1)
        rows = fluid.contrib.multiclass_nms2(boxes, scores, 0.95, -1, -1)
        return found, rows, layers.detection.detection_map(found, labels, 3)

    found, rows, score = run(layer, 3, boxes=CROWD * 2, scores=VOTES * 2, labels=LABELS)
    assert (found.array.tolist(), found.lengths) == ([[-1]], [[1]])
    assert (rows.array.shape, rows.lengths) == ((0, 6), [[0, 0]])
    assert score.array.tolist() == [0]


def test_detection_output_honours_the_background_label():
    def layer(codes, logits, priors):
        return layers.detection_output(codes, logits, priors, UNITS, background_label=1)

    (found,) = run(layer, codes=sample(1, 4, 4), logits=sample(1, 4, 3), priors=PRIORS)
    assert set(found.array[:, 0]) == {0, 2}


def test_roi_pool_takes_integers_and_no_regions():
    regions = ragged([[0, 0, 1, 1]], [1], "int32")
    assert run(layers.roi_pool, input=PLANE.astype("int32"), rois=regions)[0].array.item() == 5
    assert run(layers.roi_pool, input=PLANE, rois=ragged(NO_BOXES, [0]))[0].array.shape[0] == 0


@pytest.mark.parametrize("module", [fluid.metrics, fluid.evaluator])
@pytest.mark.parametrize("with_startup", [True, False])
def test_detection_map_accumulates_until_it_is_reset(module, with_startup):
    found = fluid.data("found", [None, 6], lod_level=1)
    kinds = fluid.data("kinds", [None, 1], "int32", lod_level=1)
    boxes = fluid.data("boxes", [None, 4], lod_level=1)
    metric = module.DetectionMAP(found, kinds, boxes, class_num=3)
    executor = fluid.Executor(fluid.CPUPlace())

    def scores(detections, kind, box):
        arrays = {"found": detections, "kinds": np.int32([[kind]]), "boxes": np.float32([box])}
        feed = {
            name: fluid.create_lod_tensor(array, [[len(array)]], fluid.CPUPlace())
            for name, array in arrays.items()
        }
        return [each.item() for each in executor.run(feed=feed, fetch_list=metric.get_map_var())]

    if with_startup:
        executor.run(fluid.default_startup_program())
    else:
        metric.reset(executor)
    assert scores(FOUND.array[:2], 1, TRUTH[0]) == [1, 1]
    assert scores(FOUND.array[3:], 1, TRUTH[2]) == pytest.approx([1, 5 / 6])
    assert scores(FOUND.array[2:3], 2, PRIORS[0]) == pytest.approx([0, 5 / 12])
    metric.reset(executor)
    assert scores(FOUND.array[3:], 1, TRUTH[2]) == [1, 1]


def test_detection_map_with_only_a_name_averages_what_it_is_given():
    metric = fluid.metrics.DetectionMAP(name="score")
    metric.update(0.5, 1)
    metric.update(np.float32([1.0]), 1)
    assert (str(metric), metric.eval()) == ("score", 0.75)
    with pytest.raises(ValueError, match="no batch"):
        fluid.metrics.DetectionMAP().eval()


@pytest.mark.parametrize(
    ("layer", "inputs", "message"),
    [
        (layers.iou_similarity, {"x": sample(2, 5), "y": PRIORS}, r"X must have shape \[-1, 4\]"),
        (
            lambda x: layers.prior_box(x, x, [4, 8], [6, 7]),
            {"x": PLANE},
            "needs a greater max_size",
        ),
        (
            lambda x, matches: layers.target_assign(x, matches)[0],
            {"x": ragged(sample(2, 1, 1), [1, 1]), "matches": tensor([[1], [0]], "int32")},
            "past the end",
        ),
        (
            lambda x, matches, negatives: layers.target_assign(x, matches, negatives)[0],
            {"x": ragged([[[1]]], [1]), "matches": [[0]], "negatives": ragged([[-1]], [1])},
            "negative index -1",
        ),
        (layers.roi_pool, {"input": PLANE, "rois": ragged(TRUTH, [2, 1])}, "2 sequences"),
        (layers.roi_pool, {"input": PLANE, "rois": ragged([[np.nan] * 4], [1])}, "finite"),
        (
            lambda found, labels: layers.detection.detection_map(found, labels, 2),
            {"found": FOUND, "labels": LABELS},
            "class 2 is outside",
        ),
        (yolo_loss, {"x": sample(1, 7, 2, 2), "boxes": [TRUTH], "kinds": [[0] * 3]}, "X must"),
    ],
)
def test_bad_input_is_named(layer, inputs, message):
    with pytest.raises(EnforceNotMet, match=message):
        run(layer, **inputs)
