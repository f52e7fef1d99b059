"""What the `make_pipelines` pass calls. Each stage is None where its layer must run by itself."""

from typing import Any

from torch import Tensor

from refluid import kernels
from refluid.core.primitive import operator
from refluid.core.shapes import opaque
from refluid.core.values import Ragged
from refluid.kernels import Packed, PackedGru, Pipeline, Stage
from refluid.ops.rnn.recurrent import Settings, Tensors, Weights, ways_of


@operator("W -> Out", infer=opaque, internal=True)
def lookup_stage(table: Tensor, *, id_shape: tuple[int, ...], padding_idx: int) -> Stage | None:
    return kernels.lookup_stage(table, id_shape, padding_idx)


@operator("W, Bias -> Out", infer=opaque, internal=True)
def fc_stage(weight: Tensor | Packed, bias: Tensor | None, *, activation_type: str) -> Stage | None:
    return kernels.linear_stage(weight, bias, activation_type or "identity")


@operator("Weight, Bias, H0, InputWeight, InputBias -> Out", infer=opaque, internal=True)
def gru_stage(
    weights: list[PackedGru],
    biases: Tensors,
    h0s: Tensors,
    input_weights: Weights,
    input_biases: Tensors,
    *,
    settings: Settings,
) -> Stage | None:
    ways = ways_of(kernels.Gru, settings, weights, biases, h0s, input_weights, input_biases)
    return kernels.gru_stage(ways)


@operator("Weight, Bias, H0, C0, InputWeight, InputBias -> Out", infer=opaque, internal=True)
def lstm_stage(
    weights: Weights,
    biases: Tensors,
    h0s: Tensors,
    c0s: Tensors,
    input_weights: Weights,
    input_biases: Tensors,
    *,
    settings: Settings,
) -> Stage | None:
    ways = ways_of(kernels.Lstm, settings, weights, biases, h0s, c0s, input_weights, input_biases)
    return kernels.lstm_stage(ways)


@operator("Transition -> Out", infer=opaque, internal=True)
def viterbi_stage(transition: Tensor) -> Stage | None:
    return kernels.viterbi_stage(transition)


@operator("Stages -> Out", infer=opaque, internal=True)
def join_stages(stages: list[Stage | None]) -> Pipeline | None:
    return kernels.pipeline(stages)


@operator(
    "X, Pipeline -> Out", infer=lambda x: x.with_shape(), lod_from="X", no_grad=True, internal=True
)
def run_pipeline(x: Ragged, pipeline: Pipeline | None) -> Tensor | None:
    if pipeline and x.lod and isinstance(x.rows, Tensor):
        return pipeline.run(x.rows, x.lod.innermost)
    return None


@operator("Result ->", internal=True)
def if_declined(result: Any) -> bool:
    """Whether the body, which has the pipeline's layers one by one, must run."""
    return result is None
