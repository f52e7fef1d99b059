"""The shape rules of the internal operators that kernels serve, against what those compute."""

import pytest
import torch

from kernel_oracle import wave
from refluid.core.shapes import shapes_fit
from refluid.core.values import spec_of
from refluid.ir import Level, VarSpec
from refluid.ops import REGISTRY
from refluid.ops.vision.fused import ConvParams

LEVEL = {"level": Level.from_lengths([2, 0, 4])}
IDS = torch.arange(6) % 3
CALLS = {
    "activation_grad": ([wave(6, 4), wave(6, 4)], {"activation": "tanh"}),
    "batch_norm_train": ([wave(2, 3, 4, 5), None, *[wave(3)] * 4], {"momentum": 0, "epsilon": 1.0}),
    "convolve": (
        [wave(2, 3, 4, 5), wave(7, 3, 1, 1), None, None],
        {"params": ConvParams((0, 0), (1, 1), (1, 1), 1)},
    ),
    "crf_loss": ([wave(6, 4), wave(6, 4), IDS], LEVEL),
    "dropout_mask": ([wave(6, 4)], {"probability": 0.5}),
    "embedding": ([wave(3, 4), IDS.view(2, 3)], {"is_sparse": False}),
    "gru_matrices": ([wave(2, 6)], {}),
    "linear": ([wave(6, 4), wave(4, 5), None], {}),
    "nms": ([wave(6, 4)], LEVEL | {"threshold": 0.5}),
    "prepack": ([wave(6, 4)], {}),
    "segment_argmax": ([wave(6, 4, 2)], LEVEL),
    "segment_repeat": ([wave(3, 4)], LEVEL),
    "segment_scores": ([wave(6, 4), wave(3, 4), wave(4, 1)], LEVEL),
    "segment_softmax": ([wave(6, 1)], LEVEL),
    "segment_sum": ([wave(6, 4)], LEVEL),
    "segment_weighted_sum": ([wave(6, 4), wave(6)], LEVEL),
    "viterbi": ([wave(6, 4), wave(6, 4)], LEVEL),
    "window_maxima": ([wave(6, 4), IDS[:, None], wave(4, 5)], LEVEL),
}


@pytest.mark.parametrize("ranks_known", [True, False])
@pytest.mark.parametrize("name", CALLS)
def test_a_rule_gives_the_type_of_the_result(name, ranks_known):
    op, (inputs, attrs) = REGISTRY[name], CALLS[name]
    specs = [None if each is None else spec_of(each, VarSpec()) for each in inputs]
    specs = specs if ranks_known else [each and each.with_shape() for each in specs]
    results = op(*inputs, **attrs)
    results = results if len(op.outputs) > 1 else [results]
    for inferred, result in zip(op.output_specs(specs, attrs), results, strict=True):
        assert inferred.dtype is spec_of(result, VarSpec()).dtype
        if ranks_known or inferred.rank:
            assert shapes_fit(inferred.shape, result.shape)
