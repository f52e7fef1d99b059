"""Layers of click-through-rate models."""

from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.param_attr import ParamAttr
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.arguments import FLOATS, INTEGERS, checked

__all__ = ["continuous_value_model", "data_norm", "filter_by_instag", "hash"]


@checked(input=FLOATS)
def continuous_value_model(input: Variable, cvm: Variable, use_cvm: bool = True) -> Variable:
    """Prepare embeddings whose first two columns count shows and clicks.

    Args:
        input: [rows, width]. The gradient of those two columns is the sample's row of `cvm`.
        cvm: [samples, 2]: the shows and clicks of each row, or of each sequence.
        use_cvm: Whether they become `log(shows + 1)` and `log(clicks + 1) - log(shows + 1)`,
            or are dropped.
    """
    helper = LayerHelper("cvm")
    out = helper.create_variable(dtype=input.dtype)
    return helper.emit("cvm", X=input, CVM=cvm, Y=out, use_cvm=use_cvm)


@accepts_earlier(ignored=["use_mkldnn"])
def data_norm(
    input: Variable,
    act: str | None = None,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    slot_dim: int = -1,
    sync_stats: bool = False,
    summary_decay_rate: float = 0.9999999,
    enable_scale_and_shift: bool = False,
) -> Variable:
    """`act((input - sum / size) * sqrt(size / square_sum))`, by stored statistics of each column.

    The statistics are parameters. Their gradients are the batch's own count, sum and squared
    deviations, as on 1.8.5's CPU, where `sync_stats` and `summary_decay_rate` have no effect.

    Args:
        input: [rows, columns].
        epsilon: Added to the squared deviations, once for each row.
        param_attr: A dict of first values: `batch_size`, `batch_sum`, `batch_square`, `scale_w`
            and `bias`.
        data_layout: "NCHW" or "NHWC", which are the same for a matrix.
        in_place: Give the result the name of `input`.
        name: The prefix of the parameters, "dn" by default, so unnamed layers share them.
        moving_mean_name, moving_variance_name, do_model_average_for_mean_and_var: Have no effect.
        slot_dim: The width of a slot. One whose first value is 0 is absent, and gives zeros.
        enable_scale_and_shift: Whether a learned scale and bias follow.
    """
    if data_layout not in ("NCHW", "NHWC"):
        raise ValueError(f"data_norm: data_layout is NCHW or NHWC, not {data_layout!r}")
    helper = LayerHelper("data_norm", input=input, act=act, name=name)
    dtype, given = helper.input_dtype(), param_attr if isinstance(param_attr, dict) else {}

    def parameter(suffix: str, default: float, key: str | None = None) -> Variable:
        initializer = Constant(float(given.get(key or suffix, default)))
        attr = ParamAttr(f"{name or 'dn'}.{suffix}", initializer)
        return helper.create_parameter(attr, [input.shape[-1]], dtype)

    extras: dict[str, Any] = {"slot_dim": slot_dim} if slot_dim > 0 else {}
    if enable_scale_and_shift:
        extras |= {"scale_w": parameter("scale_w", 1), "bias": parameter("bias", 0)}
        extras["enable_scale_and_shift"] = True
    out, _, _ = helper.emit(
        "data_norm",
        X=input,
        BatchSize=parameter("batch_size", 1e4),
        BatchSum=parameter("batch_sum", 0),
        BatchSquareSum=parameter("batch_square_sum", 1e4, "batch_square"),
        Means=helper.create_variable(dtype=dtype, stop_gradient=True),
        Scales=helper.create_variable(dtype=dtype, stop_gradient=True),
        Y=input if in_place else helper.create_variable(dtype=dtype),
        epsilon=epsilon,
        **extras,
    )
    return helper.append_activation(out)


def filter_by_instag(
    ins: Variable, ins_tag: Variable, filter_tag: Variable, is_lod: bool, out_val_if_empty: int = 0
) -> list[Variable]:
    """The samples that have one of some tags, and a weight [samples, 1] for the loss of each.

    Args:
        ins: [rows, width]. A sample is a sequence if `is_lod`, and otherwise a row.
        ins_tag: A sequence of tags for each sample.
        filter_tag: The wanted tags.
        out_val_if_empty: If no sample is left, there is one row of this value, with the weight 0.
    """
    out, weight, _ = emit(
        "filter_by_instag",
        Ins=ins,
        Ins_tag=ins_tag,
        Filter_tag=filter_tag,
        is_lod=is_lod,
        out_val_if_empty=out_val_if_empty,
    )
    return [out, weight]


@checked(input=INTEGERS, hash_size=(int,), num_hash=(int,))
def hash(input: Variable, hash_size: int, num_hash: int = 1, name: str | None = None) -> Variable:
    """Hash each row of ids `num_hash` times: [rows, width] to [rows, num_hash, 1].

    Hash i is XXH64 of the row's bytes with the seed i, modulo `hash_size`.

    Args:
        input: Integers, [rows, width].
    """
    return emit("hash", name, X=input, num_hash=num_hash, mod_by=hash_size, stop_gradient=True)
