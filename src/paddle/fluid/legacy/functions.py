"""The old arguments of the layers and of other functions."""

import copy
import inspect
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import paddle.fluid as fluid
from paddle.fluid import io, layers, lod_tensor, nets
from paddle.fluid.framework import (
    Parameter,
    Program,
    Variable,
    as_list,
    default_main_program,
    program_guard,
)
from paddle.fluid.layer_helper import LayerHelper
from paddle.fluid.layers import io as io_layers
from paddle.fluid.layers import loss, metric_op, nn, ops, sequence_lod, tensor
from paddle.fluid.legacy.arguments import Function, Spelling, accepting
from paddle.fluid.param_attr import ParamAttr
from refluid.errors import Unsupported


def _in_main(layer: Function, program: Program, /, *args: Any, **kwargs: Any) -> Any:
    with program_guard(program):
        return layer(*args, **kwargs)


def _in_startup(layer: Function, program: Program, /, *args: Any, **kwargs: Any) -> Any:
    with program_guard(default_main_program(), program):
        return layer(*args, **kwargs)


def _into(layer: Function, out: Variable, /, *args: Any, **kwargs: Any) -> Variable:
    return layers.assign(layer(*args, **kwargs), out)


def _initialised(keyword: str, layer: Function, initializer: Any, /, **kwargs: Any) -> Any:
    attrs = [copy.copy(attr) for attr in as_list(ParamAttr._to_attr(kwargs.get(keyword)))]
    for attr in filter(None, attrs):
        attr.initializer = initializer
    return layer(**kwargs | {keyword: attrs if len(attrs) > 1 else attrs[0]})


def _sharing(keyword: str, layer: Function, given: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(given, Parameter):
        raise Unsupported("gru_unit: weight and bias must be parameters")
    rate = given.optimize_attr["learning_rate"]
    attr = ParamAttr(given.name, None, rate, given.regularizer, given.trainable)
    return layer(*args, **kwargs | {keyword: attr})


IN_PROGRAMS = {"main_program": _in_main, "startup_program": _in_startup}
_INITIALIZERS = {
    "param_initializer": partial(_initialised, "param_attr"),
    "bias_initializer": partial(_initialised, "bias_attr"),
}
_ATTRS = "param_attr bias_attr"
_WINDOW = ("stride", "padding", "dilation")
_CONV = "input num_filters filter_size stride padding"
_TRANSPOSED = "input num_filters output_size filter_size padding stride"
_POOL = "input pool_size pool_type pool_stride pool_padding global_pooling use_cudnn"
_NORM = f"input act is_test momentum epsilon {_ATTRS} data_layout"
_MOVING = "name moving_mean_name moving_variance_name"
_LSTM = "use_peepholes is_reverse gate_activation cell_activation candidate_activation dtype name"
_SOFTMAX = Spelling([f"input {_ATTRS} use_cudnn name"], renamed={"x": "input"})

LAYERS = {
    "argsort": Spelling(["input axis name"]),
    "batch_norm": Spelling([f"{_NORM} {_MOVING}", f"{_NORM} in_place use_mkldnn {_MOVING}"]),
    "conv2d": Spelling(
        [
            f"{_CONV} groups {_ATTRS} act name",
            f"{_CONV} groups {_ATTRS} use_cudnn act",
            f"{_CONV} dilation groups {_ATTRS} use_cudnn use_mkldnn act name",
        ],
        defaulted=_WINDOW,
        handled=_INITIALIZERS,
    ),
    "conv2d_transpose": Spelling(
        [f"{_TRANSPOSED} dilation {_ATTRS} use_cudnn act name", f"{_TRANSPOSED} param_attr"],
        defaulted=_WINDOW,
    ),
    "ctc_greedy_decoder": Spelling(["input blank name"]),
    "dynamic_lstm": Spelling([f"input size {_ATTRS} {_LSTM}"]),
    "edit_distance": Spelling(["input label normalized ignored_tokens name"], ignored=["name"]),
    "embedding": Spelling(
        [
            "input size is_sparse padding_idx param_attr dtype",
            "input size is_sparse param_attr dtype",
        ]
    ),
    "fc": Spelling(
        [f"input size num_flatten_dims {_ATTRS} use_mkldnn act is_test name"],
        ignored=["use_cudnn", "is_test"],
        handled=_INITIALIZERS,
    ),
    "fill_constant": Spelling(["shape dtype value out"]),
    "gru_unit": Spelling(
        handled={"weight": partial(_sharing, "param_attr"), "bias": partial(_sharing, "bias_attr")}
    ),
    "less_than": Spelling(["x y cond"]),
    "matmul": Spelling(["x y transpose_x transpose_y name"]),
    "pool2d": Spelling(
        [f"{_POOL} ceil_mode use_mkldnn name"], defaulted=["pool_stride", "pool_padding"]
    ),
    "random_crop": Spelling(renamed={"input": "x"}),
    "read_file": Spelling(renamed={"file_obj": "reader"}),
    "sequence_conv": Spelling(
        ["input num_filters filter_size filter_stride padding bias_attr param_attr act"],
        defaulted=["padding"],
    ),
    "sequence_expand": Spelling(["x y name"]),
    "sequence_softmax": replace(_SOFTMAX, ignored=_ATTRS.split()),
    "softmax": replace(_SOFTMAX, ignored=_ATTRS.split()),
    "transpose": Spelling(renamed={"axis": "perm"}),
}
_NETS = {
    "img_conv_group": Spelling(defaulted=["conv_batchnorm_drop_rate"]),
    "simple_img_conv_pool": Spelling(
        [
            "input num_filters filter_size pool_size pool_stride act param_attr pool_type "
            "use_cudnn use_mkldnn"
        ]
    ),
}
_FILE_NAME = Spelling(renamed={"save_file_name": "filename", "load_file_name": "filename"})
_LENGTHS = Spelling(renamed={"lod": "recursive_seq_lens"})


def as_old_layer(layer: Function, old: Spelling) -> Function:
    """Add to a layer's own spelling what all layers had in common."""
    common = replace(
        old,
        renamed={"data_type": "dtype", **old.renamed},
        ignored=["use_mkldnn", *old.ignored],
        handled={**IN_PROGRAMS, "out": _into, **old.handled},
    )
    return accepting(layer, common)


def _beam_search(
    pre_ids: Variable, ids: Variable, scores: Variable, beam_size: int, end_id: int, level: int = 0
) -> Any:
    slots = {"pre_ids": pre_ids, "ids": ids, "scores": scores}
    layer = LayerHelper("beam_search")
    return layer.emit("beam_search_2018", **slots, beam_size=beam_size, end_id=end_id, level=level)


def _beam_search_decode(ids: Variable, scores: Variable, name: str | None = None) -> Any:
    layer = LayerHelper("beam_search_decode", name=name)
    return layer.emit(
        "beam_search_decode_2018",
        Ids=ids,
        Scores=scores,
        SentenceIds=layer.create_variable_for_type_inference(ids.dtype),
        SentenceScores=layer.create_variable_for_type_inference(scores.dtype),
    )


def _either(layer: Function, early: Function) -> Function:
    """A layer whose early form computed something else, and is known by its arguments."""

    @wraps(layer)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            given = inspect.signature(early).bind(*args, **kwargs).arguments
        except TypeError:
            return layer(*args, **kwargs)
        shifted = isinstance(given.get("beam_size"), Variable) or isinstance(given.get("name"), int)
        return (layer if shifted else early)(*args, **kwargs)

    return call


def _replace(function: Function, new: Function, *homes: Any) -> None:
    for home in homes:
        if vars(home).get(function.__name__) is function:
            setattr(home, function.__name__, new)


def install() -> None:
    early: dict[str, Any] = {"beam_search": _beam_search, "beam_search_decode": _beam_search_decode}
    lists = [io_layers, layers.control_flow, loss, metric_op, nn, ops, sequence_lod, tensor]
    lists += [layers.detection, layers.learning_rate_scheduler, layers]
    for name in layers.__all__:
        if inspect.isfunction(layer := getattr(layers, name)):
            both = _either(layer, early[name]) if name in early else layer
            _replace(layer, as_old_layer(both, LAYERS.get(name, Spelling())), *lists)
    for name in ("glu", "sequence_conv_pool", *_NETS):
        setattr(nets, name, as_old_layer(getattr(nets, name), _NETS.get(name, Spelling())))
    others: dict[Any, Spelling] = {
        lod_tensor.create_lod_tensor: _LENGTHS,
        lod_tensor.create_random_int_lodtensor: _LENGTHS,
        io.save_inference_model: Spelling(renamed={"save_file_name": "params_filename"}),
        io.load_inference_model: Spelling(renamed={"load_file_name": "params_filename"}),
        **dict.fromkeys((io.save_vars, io.save_params, io.save_persistables), _FILE_NAME),
        **dict.fromkeys((io.load_vars, io.load_params, io.load_persistables), _FILE_NAME),
    }
    for function, old in others.items():
        _replace(function, accepting(function, old), fluid, io, lod_tensor)
