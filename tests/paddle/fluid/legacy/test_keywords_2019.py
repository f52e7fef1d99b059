"""The arguments of 1.0 to 1.7, as each release's API.spec lists them."""

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers, optimizer
from refluid.checking import check_path


def last_op():
    return fluid.default_main_program().global_block().ops[-1]


def test_a_name_may_stand_where_a_later_argument_does():
    x, image = fluid.data("x", [None, 4]), fluid.data("image", [None, 7, 2, 2])
    size = fluid.data("size", [None, 2], "int32")
    assert layers.fc(x, 2, 1, None, None, None, False, "a").name.startswith("a.")
    assert layers.iou_similarity(x, x, "b").name.startswith("b")
    assert last_op().attr("box_normalized")
    assert layers.sigmoid_cross_entropy_with_logits(x, x, "c").name.startswith("c")
    assert layers.yolo_box(image, size, [2, 2], 2, 0.1, 8, "d")[0].name.startswith("d")


def test_renamed_and_dropped_keywords():
    image = fluid.data("image", [None, 7, 2, 2])
    boxes, labels = fluid.data("boxes", [None, 3, 4]), fluid.data("labels", [None, 3], "int32")
    rest = {"anchors": [2, 2], "anchor_mask": [0], "class_num": 2, "downsample_ratio": 8}
    layers.yolov3_loss(image, gtbox=boxes, gtlabel=labels, ignore_thresh=0.5, **rest)
    assert last_op().input("GTBox") == ["boxes"]
    layers.batch_norm(image, fuse_with_relu=False, use_global_stats=True)
    assert last_op().attr("use_global_stats")
    program = fluid.Program()
    assert fluid.CompiledProgram(program=program)._program is program


def test_later_layers_take_their_first_arguments():
    image, rois = fluid.data("image", [1, 1, 4, 4]), fluid.data("rois", [None, 4], lod_level=1)
    layers.prroi_pool(image, rois, 1.0, 2, 2, "a")
    assert not last_op().input("BatchRoINums")
    offsets, mask = fluid.data("offsets", [1, 2, 4, 4]), fluid.data("mask", [1, 1, 4, 4])
    bent = layers.deformable_conv(image, offsets, mask, 1, 1, 1, 0, 1, 1, 1, 1, None, False, "b")
    assert bent.name.startswith("b.")
    layers.data_norm(fluid.data("x", [None, 2]), use_mkldnn=False)
    assert last_op().type == "data_norm"


def test_the_first_forms_of_dgc_freezing_and_nce():
    dgc = optimizer.DGCMomentumOptimizer(0.1, 0.9, 0, 1, [0.9], True, 2.0, 1)
    assert (dgc._use_nesterov, dgc._grad_clip.clip_norm) == (True, 2.0)
    with pytest.raises(NotImplementedError, match="fuse_bn"):
        fluid.contrib.QuantizeTranspiler().freeze_program(fluid.Program(), None, True)
    with fluid.dygraph.guard():
        nce = fluid.dygraph.NCE("nce", 7, num_neg_samples=2)
        nce(*map(fluid.dygraph.to_variable, (np.ones((1, 3), "float32"), np.int64([[1]]))))
        assert nce.weight.shape == [7, 3]


@pytest.mark.parametrize("between", [(), (None,)], ids=["1.6", "1.7"])
def test_optimizers_take_their_earlier_orders(between):
    decay = fluid.regularizer.L2Decay(0.1)
    adam = optimizer.Adam(0.1, 0.9, 0.9, 1e-8, *between, decay, "mine", True)
    assert (adam.regularization, adam._name) == (decay, "mine")
    loss = layers.mean(layers.fc(fluid.data("x", [None, 4]), 1))
    assert adam.minimize(loss)[0][0].attr("lazy_mode")
    lars = optimizer.LarsMomentum(0.1, 0.9, 0.1, 0.1, *between, decay, "mine")
    assert (lars.regularization, lars._name) == (decay, "mine")


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("fluid.layers.fc(x, 3, use_mkldnn=True, is_test=False, main_program=p)", []),
        ("fluid.layers.fc(x, 3, 1, None, None, None, False, 'a')", []),
        ("fluid.CompiledProgram(program=p)", []),
        ("callbacks = [fluid.backward.error_clip_callback]", []),
        ("fluid.optimizer.SGD(0.1).minimize(x, grad_clip=c)", []),
        ("fluid.layers.beam_search(a, b, c, beam_size=2, end_id=1)", []),
        ("fluid.layers.fc(x, use_mkldnn=True)", ["paddle.fluid.layers.fc"]),
        ("fluid.layers.fc(x, 3, use_mkl=True)", ["paddle.fluid.layers.fc(use_mkl=)"]),
        ("load = fluid.load_op_library", ["paddle.fluid.load_op_library"]),
    ],
)
def test_check_flags_only_what_does_not_run(tmp_path, code, names):
    (tmp_path / "a.py").write_text(f"import paddle.fluid as fluid\n{code}\n")
    assert [each.name for each in check_path(tmp_path).findings] == names
