"""A conditional random field on top of a score for each tag."""

from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked
from paddle._src.fluid.layers.spellings import accepts_2018

__all__ = ["crf_decoding", "linear_chain_crf"]


@accepts_2018()
@checked(input=WIDE_FLOATS, label=("int64",))
def linear_chain_crf(
    input: Variable, label: Variable, param_attr: Any = None, length: Variable | None = None
) -> Variable:
    """The cost of each sequence's labels. With `length`, the batch is padded and has no LoD."""
    layer = LayerHelper("linear_chain_crf", input=input)
    dtype, tags = layer.input_dtype(), input.shape[-1]
    transition = layer.create_parameter(param_attr, [tags + 2, tags], dtype)
    scratch = ("Alpha", "EmissionExps", "TransitionExps")
    return layer.emit(
        "linear_chain_crf",
        Emission=input,
        Transition=transition,
        Label=label,
        Length=length,
        **{slot: layer.create_variable_for_type_inference(dtype) for slot in scratch},
    )


@accepts_2018()
@checked(input=WIDE_FLOATS)
def crf_decoding(
    input: Variable, param_attr: Any, label: Variable | None = None, length: Variable | None = None
) -> Variable:
    """The best tags under the existing parameter that `param_attr` names, or which are right."""
    layer = LayerHelper("crf_decoding", param_attr=param_attr)
    transition = layer.get_parameter(layer.param_attr.name)
    return layer.emit(
        "crf_decoding", Emission=input, Transition=transition, Label=label, Length=length
    )
