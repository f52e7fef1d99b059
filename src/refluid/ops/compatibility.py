"""Decides whether the operators in a file mean what they mean here.

PaddlePaddle 2 kept the file format and the operators' names. It gave them new attributes and
slots, and changed what some of them compute.
"""

from collections.abc import Callable, Iterator
from typing import Any

from refluid.core.primitive import REGISTRY, Primitive
from refluid.errors import Unsupported
from refluid.formats.limits import quoted
from refluid.ir import BlockDesc, OpDesc, ProgramDesc, VarSpec, VarType
from refluid.ir.gradient_ops import is_original_gradient, starts_gradient
from refluid.ir.program import PADDLE_2

# From this release on, a variable declared without axes is a tensor of rank 0.
_PADDLE_2_5 = 2_005_000

# Attributes that change no result on an operator that does not take them.
_HARMLESS_EVERYWHERE = {
    # Bookkeeping, and the notes of quantization tools.
    *("op_callstack", "op_device", "op_namescope", "op_role", "op_role_var", "with_quant_attr"),
    *("activation_bits", "out_max", "out_min", "out_threshold", "quantization_type"),
    *("quantize_weight_bits", "skip_quant"),
    # The choice of a kernel or a device, and what the engine may cache or free.
    *("@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@", "@ENABLE_CACHE_RUNTIME_CONTEXT@"),
    *("exhaustive_search", "force_cpu", "is_test", "skip_eager_deletion_vars", "use_addto"),
    *("use_cudnn", "use_mkldnn", "workspace_size_MB"),
    # The settings of `fuse_activation` and `fuse_brelu`, which are refused.
    *("fuse_alpha", "fuse_beta", "fuse_brelu_threshold"),
    # Where parameter servers keep a table.
    *("epmap", "height_sections", "remote_prefetch", "table_names", "trainer_id"),
}
_TABLE_SETTINGS = {"entry", "entry_config", "grad_inplace", "is_distributed", "slot", "table_class"}
_HARMLESS: dict[str, set[str]] = {
    "adam": {"min_row_size_to_use_multithread"},
    "beam_search_decode": {"beam_size"},
    "cast": {"in_dtype"},
    "conditional_block": {"sub_block"},
    "cudnn_lstm": {"input_size", "max_len"},
    # X is a matrix, and only the original's CUDA kernel updated the statistics itself.
    "data_norm": {"data_layout", "summary_decay_rate", "sync_stats"},
    "fill_constant": {"place_type"},
    "frobenius_norm": {"in_dtype"},
    "fused_elemwise_activation": {"save_intermediate_out"},
    "fused_embedding_seq_pool": {"grad_inplace"},
    "fusion_gru": {"use_seq"},
    "fusion_lstm": {"use_seq"},
    "gather": {"overwrite"},
    "lookup_table": _TABLE_SETTINGS,
    "lookup_table_v2": _TABLE_SETTINGS,
    "print": {"is_forward", "print_tensor_layout"},
    "py_func": {"backward_callable_id", "forward_callable_id"},
    "recurrent": {"has_states", "is_train", "sub_block"},
    **{
        f"reduce_{how}": {"in_dtype"} for how in ["all", "any", "max", "mean", "min", "prod", "sum"]
    },
    "reshape": {"inplace"},
    "reshape2": {"inplace"},
    "rnn_memory_helper": {"dtype"},
    "sample_logits": {"uniq"},
    "sequence_softmax": {"data_format"},
    "softmax": {"data_format"},
    "softmax_with_cross_entropy": {"numeric_stable_mode"},
    "transpose": {"data_format"},
    "transpose2": {"data_format"},
    "while": {"sub_block"},
    "yolo_box": {"iou_aware_factor"},
}

# Attributes that change results, with the values at which they do not.
_NEUTRAL_EVERYWHERE: dict[str, tuple[Any, ...]] = {
    **{f"Scale_{of}": (1,) for of in ("in", "in_eltwise", "out", "x", "y")},
    **{f"fused_{how}_{of}": ([],) for how in ("reshape", "transpose") for of in ("X", "Y", "Out")},
    "Scale_weights": ([1],),
    "fuse_eltwise": (False,),
    "mkldnn_data_type": ("float32",),
    "multi_precision": (False,),
    "rescale_grad": (1,),
    "x_data_format": ("",),
    "y_data_format": ("",),
}
_NEUTRAL: dict[str, dict[str, tuple[Any, ...]]] = {
    "adam": {"use_global_beta_pow": (False,)},
    "arg_max": {"flatten": (False,)},
    "arg_min": {"flatten": (False,)},
    "assign_value": {"fp64_values": ([],)},
    "conv2d_transpose": {"output_padding": ([], [0, 0])},
    "conv3d_transpose": {"output_padding": ([], [0, 0, 0])},
    "cumsum": {"flatten": (False,)},
    "depthwise_conv2d_transpose": {"output_padding": ([], [0, 0])},
    "fc": {"bias_attr": (False,)},
    "gather": {"axis": (0,)},
    "lamb": {"always_adapt": (False,)},
    "lars_momentum": {"epsilon": (0,)},
    "momentum": {"regularization_coeff": (0,), "regularization_method": ("",)},
    "mul": {"scale_out": (1,), "scale_x": (1,), "scale_y": ([1],)},
    "pixel_shuffle": {"data_format": ("NCHW",)},
    "prelu": {"data_format": ("NCHW",)},
    "softmax_with_cross_entropy": {"use_softmax": (True,)},
    "softplus": {"beta": (1,), "threshold": (20,)},
    "temporal_shift": {"data_format": ("NCHW",)},
    "yolo_box": {"iou_aware": (False,)},
}

# Outputs of PaddlePaddle 2 that only its own engine reads.
_HARMLESS_OUTPUTS = {"batch_norm": {"ReserveSpace"}}

# Operators that PaddlePaddle 2 computes differently, with no new attribute to tell: how, and when.
_Applies = Callable[[dict[str, Any], list[VarSpec]], bool]
_CHANGED: dict[str, tuple[str, _Applies]] = {
    "adam": ("scales epsilon by the second moment's correction", lambda attrs, inputs: True),
    "elementwise_floordiv": ("rounds down, not toward zero", lambda attrs, inputs: True),
    "elementwise_mod": (
        "gives the remainder of integers the sign of Y, not of X",
        lambda attrs, inputs: not all(spec.dtype.is_floating for spec in inputs),
    ),
    "leaky_relu": (
        "scales the negative values when alpha is over 1, not the positive ones",
        lambda attrs, inputs: _exceeds(attrs.get("alpha"), 1),
    ),
    **dict.fromkeys(
        ("pool2d", "pool3d"),
        (
            "divides by less where a window that is not exclusive passes the padding",
            lambda attrs, inputs: _may_overhang(attrs),
        ),
    ),
    "reduce_sum": (
        "adds int32 and bool up as int64",
        lambda attrs, inputs: (
            attrs.get("out_dtype", -1) == -1
            and any(spec.dtype in (VarType.INT32, VarType.BOOL) for spec in inputs)
        ),
    ),
}
# Attributes that PaddlePaddle 2.5 and later ignore, with the values that they use instead.
_FIXED = {
    "hard_swish": {"offset": 3, "scale": 6, "threshold": 6},
    "relu6": {"threshold": 6},
    "swish": {"beta": 1},
}

# A tensor of rank 0 has the shape [1] here. These would pass that axis on to a larger result.
_RANK_SENSITIVE = {
    *("gather", "gather_nd", "lookup_table_v2", "one_hot_v2", "scatter", "sequence_mask", "shape"),
    *("stack", "tensor_array_to_tensor", "unsqueeze", "unsqueeze2", "where_index"),
}


def has_attribute(definition: Primitive, name: str) -> bool:
    """Whether the operator takes the attribute, refuses it itself, or can do without it."""
    return (
        definition.attribute(name) is not None
        or name in definition.refuses
        or name in _HARMLESS_EVERYWHERE
        or name in _HARMLESS.get(definition.name, ())
    )


def check_compatible(program: ProgramDesc, source: str) -> None:
    """Refuse a program from a file if one of its operators would be misread."""
    trains = any(starts_gradient(op) for _, op in program.walk())
    for block, op in program.walk():
        # These never run, and may carry the attributes of their forward operators.
        if trains and is_original_gradient(op):
            continue
        for fault in incompatibilities(program, block, op):
            raise Unsupported(f"{source}: {fault}")


def incompatibilities(program: ProgramDesc, block: BlockDesc, op: OpDesc) -> Iterator[str]:
    """Why a saved operator would be misread. One of an unknown type is refused when it runs."""
    if (definition := REGISTRY.get(op.type)) is None:
        return
    neutral = _NEUTRAL_EVERYWHERE | _NEUTRAL.get(op.type, {})
    # Quantization tools note the range of an input under its name.
    notes = {name + end for name in op.input_names for end in (".min", ".max", "_quant_scale")}
    for name, value in op.attrs.items():
        if name in notes:
            continue
        if not has_attribute(definition, name) and value not in neutral.get(name, ()):
            shown = f"{quoted(name)}={value!r:.80}"
            yield f"{op.type} has the attribute {shown}, which is not supported"
    if program.version < PADDLE_2:
        return
    yield from _later_slots(definition, op)
    variables = filter(None, (program.find_var(name, block.idx) for name in op.input_names))
    inputs = [var.spec for var in variables]
    if op.type in _CHANGED:
        change, applies = _CHANGED[op.type]
        if applies(op.attrs, inputs):
            yield f"PaddlePaddle 2's {op.type} is not supported: it {change}"
    if program.version < _PADDLE_2_5:
        return
    for name, value in _FIXED.get(op.type, {}).items():
        if op.attrs.get(name, value) != value:
            yield f"PaddlePaddle 2's {op.type} is not supported: it ignores the attribute {name!r}"
    if op.type in _RANK_SENSITIVE and any(not spec.rank for spec in inputs):
        yield f"{op.type} reads a tensor of rank 0, which is not supported"


def _later_slots(definition: Primitive, op: OpDesc) -> Iterator[str]:
    inputs = {*(slot.name for slot in definition.inputs), *definition.unread}
    outputs = {*(slot.name for slot in definition.outputs), *definition.scratch}
    outputs.update(_HARMLESS_OUTPUTS.get(op.type, ()))
    slots = [("input", op.inputs, inputs)]
    # What a block writes is read from the block itself.
    if op.sub_block is None:
        slots.append(("output", op.outputs, outputs))
    for role, given, known in slots:
        for slot, names in given.items():
            if names and slot not in known:
                yield f"{op.type} has the {role} {quoted(slot)}, which is not supported"


def _may_overhang(attrs: dict[str, Any]) -> bool:
    """Whether an average that counts padding may have a window beyond symmetric padding."""
    if attrs.get("pooling_type") != "avg" or attrs.get("exclusive", True):
        return False
    if attrs.get("adaptive") or attrs.get("global_pooling"):
        return False
    pads, window = attrs.get("paddings"), attrs.get("ksize")
    paired = isinstance(pads, list) and isinstance(window, list) and len(pads) > len(window)
    uneven = isinstance(pads, list) and paired and pads[::2] != pads[1::2]
    return uneven or bool(attrs.get("ceil_mode")) or attrs.get("padding_algorithm") == "SAME"


def _exceeds(value: Any, limit: float) -> bool:
    return isinstance(value, int | float) and value > limit
