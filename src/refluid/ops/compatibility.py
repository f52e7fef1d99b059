"""Decides whether the operators in a file mean what they mean here.

PaddlePaddle 2 kept the file format and the operators' names, and gave them new attributes and
slots. Whatever `formats.paddle2` has not translated is refused here.
"""

from collections.abc import Iterator
from typing import Any

from refluid.core.primitive import REGISTRY, Primitive
from refluid.errors import Unsupported
from refluid.formats.hints import HARMLESS, NEUTRAL, REFUSED
from refluid.formats.limits import quoted
from refluid.ir import OpDesc, ProgramDesc
from refluid.ir.gradient_ops import is_original_gradient, starts_gradient
from refluid.ir.program import PADDLE_2

_TABLE_SETTINGS = {"entry", "entry_config", "grad_inplace", "is_distributed", "slot", "table_class"}
_HARMLESS: dict[str, set[str]] = {
    "adam": {"min_row_size_to_use_multithread"},
    "beam_search_decode": {"beam_size"},
    "cast": {"in_dtype"},
    "conditional_block": {"sub_block"},
    "cudnn_lstm": {"input_size", "max_len"},
    # X is a matrix, and only the original's CUDA kernel updated the statistics itself.
    "data_norm": {"data_layout", "summary_decay_rate", "sync_stats"},
    **{name: {"im2col_step"} for name in ("deformable_conv", "deformable_conv_v1")},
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
}

# Attributes that change results, with the values at which they do not.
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
}

# Outputs of PaddlePaddle 2 that only its own engine reads.
_HARMLESS_OUTPUTS = {"batch_norm": {"ReserveSpace"}}


def has_attribute(definition: Primitive, name: str) -> bool:
    """Whether the operator takes the attribute, refuses it itself, or can do without it."""
    return (
        definition.attribute(name) is not None
        or name in definition.refuses
        or name in HARMLESS
        or name in _HARMLESS.get(definition.name, ())
    )


def check_compatible(program: ProgramDesc, source: str) -> None:
    """Refuse a program from a file if any of its operators would be misread, and name all."""
    faults: dict[str, None] = {}
    trains = any(starts_gradient(op) for _, op in program.walk())
    for _, op in program.walk():
        # These never run, and may carry the attributes of their forward operators.
        if trains and is_original_gradient(op):
            continue
        faults |= dict.fromkeys(incompatibilities(program, op))
        if program.version >= PADDLE_2 and REFUSED not in op.attrs:
            faults |= dict.fromkeys(_cannot_run(op))
    if faults:
        raise Unsupported(f"{source}:" + ("\n  " if len(faults) > 1 else " ") + "\n  ".join(faults))


def _cannot_run(op: OpDesc) -> Iterator[str]:
    if op.type in ("feed", "fetch"):
        return
    definition = REGISTRY.get(op.type)
    if definition is None or definition.internal:
        yield f"refluid has no operator {quoted(op.type)}"
        return
    try:
        definition.decode_attrs(op.attrs)
    except (TypeError, ValueError, Unsupported) as error:
        yield f"{op.type}: {error}"


def incompatibilities(program: ProgramDesc, op: OpDesc) -> Iterator[str]:
    """Why a saved operator would be misread, given that its type is known."""
    if REFUSED in op.attrs:
        yield str(op.attrs[REFUSED])
        return
    if (definition := REGISTRY.get(op.type)) is None or definition.internal:
        return
    neutral = NEUTRAL | _NEUTRAL.get(op.type, {})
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
    if op.type == "adam":
        yield "PaddlePaddle 2's adam is not supported: it scales epsilon by a moment's correction"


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
