"""Operators as the functions of `core.ops`, and the helpers that were written with those."""

from collections.abc import Callable
from functools import cache, partial
from itertools import takewhile
from typing import Any

from paddle._src.fluid.framework import VarBase, Variable
from paddle._src.fluid.framework.emit import emit, run_op
from paddle._src.fluid.framework.mode import require_dygraph
from refluid.core.primitive import REGISTRY
from refluid.ops import lookup

# The others take their required inputs and return all outputs, in the declared order.
_ARGUMENTS = {
    "accuracy": "Out Indices Label Correct Total",
    "adagrad": "Param Grad Moment LearningRate",
    "adam": "Param Grad LearningRate Moment1 Moment2 Beta1Pow Beta2Pow "
    "ParamOut Moment1Out Moment2Out Beta1PowOut Beta2PowOut",
    "assign": "X",
    "batch_norm": "X Scale Bias Mean Variance MeanOut VarianceOut",
    "decayed_adagrad": "Param Grad Moment LearningRate",
    "fill_constant": "Out",
    "ftrl": "Param SquaredAccumulator LinearAccumulator Grad LearningRate",
    "gru_unit": "Input HiddenPrev Weight Bias",
    "label_smooth": "X PriorDist",
    "lars_momentum": "Param Grad Velocity LearningRate",
    "layer_norm": "X Scale Bias",
    "matmul": "X Y Out",
    "momentum": "Param Grad Velocity LearningRate ParamOut VelocityOut",
    "random_crop": "X Seed",
    "rmsprop": "Param MeanSquare LearningRate Grad Moment",
    "sgd": "Param LearningRate Grad ParamOut",
    "shuffle_batch": "X Seed",
    "split": "X Out",
    "unstack": "X Y",
}
_RESULTS = {
    "beam_search": "selected_ids selected_scores",
    "ctc_align": "Output",
    "edit_distance": "SequenceNum Out",
    "gru": "BatchGate BatchResetHiddenPrev BatchHidden Hidden",
    "huber_loss": "Residual Out",
    "linear_chain_crf": "Alpha EmissionExps TransitionExps LogLikelihood",
    "lstmp": "Projection Cell BatchGate BatchCellPreAct BatchHidden",
    "margin_rank_loss": "Activated Out",
    "norm": "Norm Out",
    "positive_negative_pair": "PositivePair NegativePair",
    "sample_logits": "Samples Probabilities LogitsDim LabelsDim SampledLogits SampledLabels",
    "smooth_l1_loss": "Diff Out",
    "warpctc": "WarpCTCGrad Loss",
}


@cache
def op_function(op_type: str) -> Callable[..., Any]:
    """It takes variables, then each attribute's name and value. A list of outputs is its length."""
    op = lookup(op_type)
    required = [slot.name for slot in op.inputs if not (slot.optional or slot.previous)]
    slots = _ARGUMENTS.get(op_type, "").split() or required
    results = _RESULTS.get(op_type, "").split() or [*(s.name for s in op.outputs), *op.scratch]

    def call(*args: Any) -> Any:
        require_dygraph(f"core.ops.{op_type}")
        values, pairs = args[: len(slots)], args[len(slots) :]
        count = len(list(takewhile(lambda each: not isinstance(each, str), args)))
        if count != len(slots) or len(pairs) % 2:
            wanted = ", ".join([*slots, "then pairs of an attribute's name and value"])
            raise TypeError(f"core.ops.{op_type} takes {wanted}")
        inputs, outputs = dict(zip(slots, values)), {}
        for slot in results:
            given = inputs.pop(slot) if slot in inputs else VarBase()
            outputs[slot] = [VarBase() for _ in range(given)] if isinstance(given, int) else given
        run_op(op_type, inputs, outputs, dict(zip(pairs[::2], pairs[1::2])), False)
        return tuple(outputs.values()) if results[1:] else outputs[results[0]]

    call.__name__ = call.__qualname__ = op_type
    return call


def _append_activation_in_dygraph(
    input: Variable, act: str | None = None, use_cudnn: Any = None, use_mkldnn: Any = None
) -> Variable:
    require_dygraph("_append_activation_in_dygraph")
    return input if act is None else emit(act, X=input)


def _append_bias_in_dygraph(
    input: Variable, bias: Variable | None = None, axis: int = 1
) -> Variable:
    require_dygraph("_append_bias_in_dygraph")
    return input if bias is None else emit("elementwise_add", X=input, Y=bias, axis=axis)


OP_FUNCTIONS = {
    name: partial(op_function, name) for name, op in REGISTRY.items() if not op.internal
}
