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
    """The negative log likelihood of each sequence's tags under a conditional random field.

    A path scores the sum of its tags' scores and its transitions. The cost is the logsumexp of all
    paths' scores, less that of the labeled path.

    Args:
        input: Scores of tags: LoD sequences, [steps, tags], or with `length` a padded batch,
            [sequences, padded length, tags].
        label: An int64 tag for each step.
        param_attr: The ParamAttr of the transitions, [tags + 2, tags]. Row 0 scores a first tag,
            row 1 a last one, and row 2 + i the moves from tag i.
        length: int64 lengths of a padded batch, [sequences, 1].

    Returns:
        [sequences, 1].

    >>> scores = fluid.data("scores", [None, 5], lod_level=1)
    >>> tags = fluid.data("tags", [None, 1], "int64", lod_level=1)
    >>> cost = layers.linear_chain_crf(scores, tags, fluid.ParamAttr("crf"))
    >>> fluid.default_main_program().global_block().var("crf").shape
    (7, 5)
    """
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
    """The likeliest tags of each sequence under a CRF, by Viterbi's algorithm.

    Args:
        input: Scores of tags: LoD sequences, [steps, tags], or with `length` a padded batch.
        param_attr: A ParamAttr that names the parameter of an earlier `linear_chain_crf`.
        label: int64 tags. With them the result is 1 where the best tag is right, and 0 elsewhere.
        length: int64 lengths of a padded batch, [sequences, 1].

    Returns:
        An int64 for each step: [steps, 1] with the LoD of `input`, or [sequences, padded length].

    >>> scores = fluid.data("scores", [None, 5], lod_level=1)
    >>> tags = fluid.data("tags", [None, 1], "int64", lod_level=1)
    >>> cost = layers.linear_chain_crf(scores, tags, fluid.ParamAttr("crf"))
    >>> layers.crf_decoding(scores, fluid.ParamAttr("crf")).shape
    (-1, 1)
    """
    layer = LayerHelper("crf_decoding", param_attr=param_attr)
    transition = layer.get_parameter(layer.param_attr.name)
    return layer.emit(
        "crf_decoding", Emission=input, Transition=transition, Label=label, Length=length
    )
