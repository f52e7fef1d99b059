"""Programs of one operator as PaddlePaddle 2 writes them, with their results by NumPy."""

from typing import Any, NamedTuple

import numpy as np

from refluid.formats.program import encode_program
from refluid.formats.schema import LaterAttrType, parse_message
from refluid.ir import OpDesc, ProgramDesc, VarDesc, VarSpec, VarType
from refluid.runtime.inference_model import add_ports

RANDOM = np.random.default_rng(0)
M, CUBE, IMAGE = (RANDOM.normal(size=s).astype("f") for s in [(3, 4), (2, 3, 4), (1, 4, 2, 4)])
ONES, ROW = np.ones((1, 1, 3, 3), "f"), np.float32([[[[0, 1, 2]]]])
INTS, DIVISORS = np.int64([-7, 7, -7, 6]), np.int64([3, -3, -3, 3])
BOXES = np.float32([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]] * 2)
SCORES = np.float32([[[0.9, 0.8, 0.7]], [[0.1, 0.1, 0.1]]])


class Sample(NamedTuple):
    type: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    attrs: dict[str, Any]

    def arrays(self, slots):
        return {name: array for slot in slots for name, array in _named(slot, slots[slot]).items()}

    def message(self, version=2_006_002):
        program = ProgramDesc()
        block = program.blocks[0]
        for name, array in self.arrays(self.inputs | self.outputs).items():
            block.vars[name] = VarDesc(name, VarSpec(array.shape, VarType.of(array.dtype)))
        slots = [{s: list(_named(s, d[s])) for s in d} for d in (self.inputs, self.outputs)]
        block.ops = [OpDesc(self.type, *slots, self.attrs)]
        add_ports(program, list(self.arrays(self.inputs)), list(self.arrays(self.outputs)))
        message = parse_message("ProgramDesc", encode_program(program), "the program")
        message.version.version = version
        return message


def _named(slot, value):
    return {f"{slot}{i}": v for i, v in enumerate(value)} if type(value) is list else {slot: value}


def op(op_type, inputs, outputs, /, **attrs):
    inputs = inputs if isinstance(inputs, dict) else {"X": inputs}
    return Sample(
        op_type, inputs, outputs if isinstance(outputs, dict) else {"Out": outputs}, attrs
    )


def assigned(x, index, value):
    out = x.copy()
    out[index] = value
    return out


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# fmt: off
SAMPLES = [
    op("silu", M, M * sigmoid(M)),
    op("relu6", M * 9, (M * 9).clip(0, 6), threshold=2.0),
    op("leaky_relu", M, np.where(M > 0, M, 2 * M), alpha=2.0),
    op("rrelu", M, np.where(M > 0, M, M / 4), lower=0.125, upper=0.375, is_test=True),
    op("softplus", M, np.where(2 * M > 1, M, np.log1p(np.exp(2 * M)) / 2), beta=2.0, threshold=1.0),
    op("celu", M, np.where(M > 0, M, 2 * np.expm1(M / 2)), alpha=2.0),
    op("logit", sigmoid(M), M, eps=1e-6),
    op("log10", abs(M), np.log10(abs(M))),
    op("trunc", 3 * M, np.trunc(3 * M)),
    op("clip", INTS, INTS.clip(-2), min=-2.0, max=3.4e38),
    op("lerp", {"X": M, "Y": M * 3, "Weight": np.float32(0.5)}, 2 * M),
    op("isnan_v2", np.float32([1, np.nan, np.inf]), np.array([False, True, False])),
    op("isinf_v2", np.float32([1, np.nan, -np.inf]), np.array([False, False, True])),
    op("bitwise_not", M > 0, M <= 0),
    op("elementwise_mod", {"X": INTS, "Y": DIVISORS}, INTS % DIVISORS),
    op("elementwise_floordiv", {"X": INTS, "Y": DIVISORS}, INTS // DIVISORS),
    op("matmul_v2", {"X": CUBE, "Y": M}, CUBE @ M.T, trans_y=True),
    op("matmul_v2", {"X": M[0], "Y": M[1]}, M[0] @ M[1]),
    op("dot", {"X": M, "Y": M}, (M * M).sum(1)),
    op("reduce_sum", M > 0, (M > 0).sum(), dim=[], reduce_all=True),
    op("log_softmax", M, M - np.log(np.exp(M).sum(0)), axis=0),
    op("logsumexp", M, np.log(np.exp(M).sum(1)), axis=[1]),
    op("p_norm", M, abs(M).sum(), porder=1.0, asvector=True),
    op("cumsum", M, M.cumsum(), flatten=True),
    op("arg_max", M, M.argmax(), axis=0, flatten=True, dtype=3),
    op("top_k_v2", M, {"Out": np.sort(M, 0)[:2], "Indices": M.argsort(0)[:2]},
       k=2, axis=0, largest=False),
    op("assign_value", {}, np.int64(2**40 + 1), shape=[], dtype=3, int64_values=[2**40 + 1]),
    op("shape", {"Input": np.float32(1)}, np.int32([])),
    op("unsqueeze2", np.float32(3), np.float32([3]), axes=[0]),
    op("squeeze2", IMAGE, IMAGE[0], axes=[0, 1]),
    op("stack", {"X": [np.float32(1), np.float32(2)]}, {"Y": np.float32([1, 2])}),
    op("flatten_contiguous_range", IMAGE, IMAGE.reshape(1, 8, 4), start_axis=1, stop_axis=2),
    op("tile", M, np.tile(M, [2, 1, 2]), repeat_times=[2, 1, 2]),
    op("tile", {"X": M, "RepeatTimes": np.int32([2])}, np.tile(M, 2)),
    op("expand_as_v2", {"X": M, "Y": CUBE}, np.stack([M, M]), target_shape=[2, 3, 4]),
    op("flip", M, M[:, ::-1], axis=[1]),
    op("roll", M, np.roll(M, 5), shifts=[5], axis=[]),
    op("gather", {"X": CUBE, "Index": np.int64(2)}, CUBE[:, 2], axis=1),
    op("lookup_table_v2", {"W": M, "Ids": np.int64(1)}, M[1]),
    op("masked_select", {"X": M, "Mask": M > 0}, {"Y": M[M > 0]}),
    op("repeat_interleave", M, M.repeat(2, 1), Repeats=2, dim=1),
    op("set_value", {"Input": CUBE, "ValueTensor": M[:2, :2]},
       assigned(CUBE, np.s_[:, 1, ::2], M[:2, :2]),
       axes=[1, 2], starts=[1, 0], ends=[2, 4], steps=[1, 2], decrease_axes=[1]),
    op("set_value", {"Input": M}, assigned(M, -1, 5),
       axes=[0], starts=[-1], ends=[3], steps=[1], shape=[1], fp32_values=[5.0]),
    op("index_put", {"x": M, "indices": M > 0, "value": np.float32(0)}, {"out": M.clip(max=0)}),
    op("index_put", {"x": M, "indices": [np.int64([0, -1]), np.int64([1])], "value": M[0, :2]},
       {"out": assigned(M, ([0, -1], [1]), M[0, :2])}),
    op("index_add", {"X": M, "Index": np.int64([1, 1]), "AddValue": M[:, :2]},
       assigned(M, np.s_[:, 1], M[:, 0] + 2 * M[:, 1]), axis=1),
    op("put_along_axis", {"Input": M, "Index": np.int64([[2]] * 3), "Value": M[:, :1]},
       {"Result": assigned(M, np.s_[:, 2], M[:, 0])}, Axis=1),
    op("fold", np.float32([[[1, 2, 3], [10, 20, 30]]]), {"Y": np.float32([[[[12, 23]]]])},
       output_sizes=[1, 2], kernel_sizes=[1, 2], strides=[1, 1], paddings=[0, 1, 0, 1],
       dilations=[1, 1]),
    op("kthvalue", M, {"Out": np.sort(M)[:, 1], "Indices": M.argsort()[:, 1]}, k=2, axis=1),
    op("elementwise_fmax", {"X": np.float32([np.nan, 1, 3]), "Y": np.float32([2, np.nan, 1])},
       np.float32([2, 1, 3])),
    op("elementwise_heaviside", {"X": M.round(), "Y": M[0]}, np.heaviside(M.round(), M[0])),
    op("broadcast_tensors", {"X": [M[:1], M[:, :1]]},
       {"Out": list(np.broadcast_arrays(M[:1], M[:, :1]))}),
    op("allclose", {"Input": M, "Other": M + 0.25}, np.True_, atol="0.3", rtol="0"),
    op("nms", {"Boxes": BOXES[0]}, {"KeepBoxesIdxs": np.int64([0, 2])}, iou_threshold=0.5),
    op("prelu", {"X": IMAGE, "Alpha": M[0]}, np.where(IMAGE > 0, IMAGE, IMAGE * M[0]),
       mode="channel", data_format="NHWC"),
    op("channel_shuffle", IMAGE, IMAGE[:, [0, 2, 1, 3]], groups=2),
    op("pixel_unshuffle", IMAGE[:, :1, :, :2], IMAGE[:, :1, :, :2].reshape(1, 4, 1, 1),
       downscale_factor=2),
    op("conv2d_transpose", {"Input": ROW, "Filter": ONES[..., :1, :1]},
       {"Output": np.float32([[[[0, 0, 1, 0, 2, 0]]]])},
       strides=[1, 2], paddings=[0, 0], output_padding=[0, 1]),
    op("pool2d", ONES, np.float32([[[[4 / 9, 1 / 3], [1 / 3, 1 / 4]]]]), pooling_type="avg",
       ksize=[3, 3], strides=[3, 3], paddings=[1, 1], ceil_mode=True, exclusive=False),
    op("nearest_interp_v2", ROW, ROW.repeat(2, 2).repeat(2, 3),
       scale=[2.0, 2.0], interp_method="nearest", align_corners=False),
    op("bilinear_interp_v2", ROW, np.float32([[[[0, 2 / 3, 4 / 3, 2]]]]),
       scale=[1.0, 1.5], align_corners=False),
    op("affine_grid", {"Theta": np.eye(2, 3, dtype="f")[None]},
       {"Output": np.float32([[[[-0.5, 0], [0.5, 0]]]])},
       output_shape=[1, 1, 1, 2], align_corners=False),
    op("multiclass_nms3", {"BBoxes": BOXES, "Scores": SCORES},
       {"Out": np.float32([[0, 0.9, 0, 0, 2, 2], [0, 0.7, 5, 5, 6, 6]]),
        "Index": np.int32([[0], [2]]), "NmsRoisNum": np.int32([2, 0])},
       background_label=-1, score_threshold=0.5, nms_top_k=9, keep_top_k=9),
    op("multiclass_nms3", {"BBoxes": BOXES, "Scores": SCORES},
       {"Out": np.zeros((0, 6), "f"), "NmsRoisNum": np.int32([0, 0])},
       background_label=-1, score_threshold=0.95, nms_top_k=9, keep_top_k=9),
    op("roi_align", {"X": ROW, "ROIs": np.float32([[1, 0, 1.5, 1]]), "RoisNum": np.int32([1])},
       np.float32([[[[0.75]]]]), aligned=True),
    op("generate_proposals_v2",
       {"Scores": ONES[..., :1, :1], "BboxDeltas": np.zeros((1, 4, 1, 1), "f"),
        "ImShape": np.float32([[8, 9]]), "Anchors": np.float32([[1, 2, 20, 7]]),
        "Variances": np.ones((1, 4), "f")},
       {"RpnRois": np.float32([[1, 2, 9, 7]]), "RpnRoisNum": np.int32([1])},
       pre_nms_topN=9, post_nms_topN=9, nms_thresh=0.5, min_size=1.0, eta=1.0, pixel_offset=False),
    op("distribute_fpn_proposals",
       {"FpnRois": np.float32([[0, 0, 4, 4], [0, 0, 3, 3]]), "RoisNum": np.int32([1, 1])},
       {"MultiFpnRois": [np.float32([[0, 0, 3, 3]]), np.float32([[0, 0, 4, 4]])],
        "RestoreIndex": np.int32([[1], [0]]),
        "MultiLevelRoIsNum": [np.int32([0, 1]), np.int32([1, 0])]},
       min_level=2, max_level=3, refer_level=3, refer_scale=4, pixel_offset=False),
    op("yolo_box", {"X": np.zeros((1, 7, 1, 2), "f"), "ImgSize": np.int32([[10, 20]])},
       {"Boxes": np.float32([[[4, 3, 6, 7], [14, 3, 16, 7]]]),
        "Scores": np.full((1, 2, 1), 0.25, "f")},
       anchors=[2, 4], class_num=1, downsample_ratio=10, iou_aware=True),
]
# fmt: on


def with_later_attributes():
    """Writes pi and 0.1 as doubles, and sums them along an axis that a variable holds."""
    message = op("assign_value", {}, np.float64([np.pi + 0.1]), shape=[1, 2], dtype=6).message()
    message.op_version_map.pair.add(op_name="fill_constant", op_version={"version": 2})
    block = message.blocks[0]
    values, fetch = (type(each).FromString(each.SerializeToString()) for each in block.ops)
    values.outputs[0].arguments[0] = "values"
    values.attrs.add(name="values", type=LaterAttrType.SCALARS, scalars=[{"type": 3, "r": np.pi}])
    values.attrs.add(name="fp64_values", type=LaterAttrType.FLOAT64S, float64s=[0.1])
    for name, dtype in (("values", VarType.FP64), ("axis", VarType.INT64)):
        tensor = {"data_type": dtype, "dims": [1, 2][: 1 + (name == "values")]}
        block.vars.add(name=name, type={"type": 7, "lod_tensor": {"tensor": tensor}})
    del block.ops[:]
    block.ops.append(values)
    axis = block.ops.add(
        type="fill_constant", outputs=[{"parameter": "Out", "arguments": ["axis"]}]
    )
    axis.attrs.add(name="shape", type=3, ints=[1])
    axis.attrs.add(name="dtype", type=0, i=3)
    axis.attrs.add(name="value", type=LaterAttrType.SCALAR, scalar={"type": 2, "i": 1})
    total = block.ops.add(type="reduce_sum", outputs=[{"parameter": "Out", "arguments": ["Out"]}])
    total.inputs.add(parameter="X", arguments=["values"])
    total.attrs.add(name="dim", type=LaterAttrType.VARS, vars_name=["axis"])
    block.ops.append(fetch)
    return message


def files():
    messages = [with_later_attributes(), *(sample.message() for sample in SAMPLES)]
    return [message.SerializeToString() for message in messages]
