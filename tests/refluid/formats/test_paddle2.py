"""The operators of PaddlePaddle 2 give NumPy's results, or are refused as the model loads."""

import numpy as np
import onnxruntime
import pytest

import paddle.fluid as fluid
from paddle2_samples import CUBE, DIVISORS, INTS, SAMPLES, M, op, with_later_attributes
from refluid.errors import FormatError, Unsupported
from refluid.export.onnx.model import to_onnx
from refluid.formats.schema import LaterAttrType
from refluid.ir import NO_LOD
from refluid.runtime.inference_model import InferenceModel
from running import start


def parsed(message):
    return fluid.Program.parse_from_string(message.SerializeToString())


def assert_gives_its_outputs(sample, program):
    wanted = sample.arrays(sample.outputs)
    feed = {name: np.asarray(array) for name, array in sample.arrays(sample.inputs).items()}
    results = start().run(program, feed, list(wanted), return_numpy=False)
    for got, want in zip(map(np.array, results), wanted.values(), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.type)
def test_an_operator_is_translated_and_can_be_saved_again(sample):
    program = parsed(sample.message())
    assert_gives_its_outputs(sample, program)
    saved = program.desc.serialize_to_string()
    assert_gives_its_outputs(sample, fluid.Program.parse_from_string(saved))


def test_a_matmul_by_a_matrix_becomes_the_one_that_fuses():
    program = parsed(op("matmul_v2", {"X": CUBE, "Y": M.T}, CUBE @ M.T).message())
    assert [each.type for each in program.global_block().ops][2:] == ["matmul", "fetch"]


def test_the_release_decides_what_an_operator_means():
    toward_zero = op("elementwise_floordiv", {"X": INTS, "Y": DIVISORS}, np.int64([-2, -2, 2, 2]))
    low_ceiling = op("relu6", M * 9, (M * 9).clip(0, 2), threshold=2.0)
    for sample in (toward_zero, low_ceiling):
        assert_gives_its_outputs(sample, parsed(sample.message(2_002_002)))


def test_the_operator_version_decides_too():
    sample = op("leaky_relu", M, np.maximum(M, 2 * M), alpha=2.0)
    message = sample.message()
    pair = message.op_version_map.pair.add(op_name="leaky_relu", op_version={"version": 0})
    assert_gives_its_outputs(sample, parsed(message))
    pair.op_version.version = 2
    with pytest.raises(Unsupported, match="'leaky_relu' in its version 2"):
        parsed(message)


def test_the_later_kinds_of_attribute_are_read_in_full_precision():
    (total,) = start().run(parsed(with_later_attributes()), {}, ["Out"])
    assert total.tolist() == [np.pi + 0.1]


def test_a_complex_attribute_is_refused():
    message = op("relu", M, M).message()
    message.blocks[0].ops[1].attrs.add(name="z", type=LaterAttrType.SCALAR, scalar={"type": 4})
    with pytest.raises(FormatError, match="not a real number"):
        parsed(message)


def test_one_error_lists_all_that_is_lacking():
    message = op("fft_c2c", M, M).message()
    others = [
        op("silu", M, M, slope=2.0),
        op("relu", M, M, unheard_of=1),
        op("linear", M, M),
        op("bitwise_not", M, M),
        op("top_k_v2", M, M, axis="last"),
        op("pad3d", M, M, mode="mirror"),
    ]
    message.blocks[0].ops.extend(sample.message().blocks[0].ops[1] for sample in others)
    with pytest.raises(Unsupported) as raised:
        parsed(message)
    assert str(raised.value).split("\n  ")[1:] == [
        "refluid has no operator 'fft_c2c'",
        "'silu' with the attribute 'slope'=2.0 is not supported",
        "relu has the attribute 'unheard_of'=1, which is not supported",
        "refluid has no operator 'linear'",
        "'bitwise_not' on integers is not supported",
        "'top_k_v2' with inputs and attributes that do not fit is not supported",
        "pad3d: mode='mirror' is not one of 'circular', 'constant', 'reflect', 'replicate'",
    ]


def test_a_result_of_rank_0_is_exported_as_one():
    message = op("reduce_mean", M, M.mean(), dim=[], reduce_all=True).message()
    exported = to_onnx(InferenceModel.decode(message.SerializeToString(), "the model"))
    (mean,) = onnxruntime.InferenceSession(exported.data).run(None, {"X": M})
    assert mean.shape == () and mean == pytest.approx(M.mean())


@pytest.mark.parametrize(("mode", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN_RELU", 1)])
def test_onnx_runtime_agrees_on_stacked_recurrences_in_both_directions(mode, gates):
    def normal(*shape):
        return random.normal(size=shape).astype("float32")

    random = np.random.default_rng(0)
    weights = [normal(2 * gates, width) for width in (3, 2, 3, 2, 4, 2, 4, 2)]
    weights += [normal(2 * gates) for _ in range(8)]
    states = [normal(4, 3, 2) for _ in range(1 + (mode == "LSTM"))]
    fed = {"Input": normal(5, 3, 3), "PreState": states, "SequenceLength": np.int64([2, 0, 5])}
    outputs = {"Out": normal(5, 3, 4), "State": states}
    attrs = {"mode": mode, "hidden_size": 2, "num_layers": 2, "is_bidirec": True}
    sample = op("rnn", fed | {"WeightList": weights}, outputs, **attrs)
    model = InferenceModel.decode(sample.message().SerializeToString(), "the model")
    model.feeds = list(sample.arrays(fed))
    for name, array in sample.arrays({"WeightList": weights}).items():
        model.program.blocks[0].vars[name].persistable = True
        model.tensors[name] = array, NO_LOD
    assert to_onnx(model, [sample.arrays(fed)]).difference < 1e-4
