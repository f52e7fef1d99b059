"""The functions of `fluid.layers` give in dygraph mode what they give in programs."""

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import Built, _by_slot, _call, flat, sample
from paddle.fluid import layers
from paddle.fluid.dygraph import to_variable
from test_tables import ROWS

LAYER_ROWS = {row.id: row.values[0] for row in ROWS if row.values[0].layer}
# What only builds programs. The rows that use it fail in the dygraph mode of 1.8.5 too.
STATIC_ONLY = {
    "rnn": ["cells/a GRU cell keeps", "cells/a GRU cell with named", "cells/an LSTM cell run"],
    "basic_gru": ["cells/basic_gru"],
    "basic_lstm": ["cells/basic_lstm"],
    "dynamic_decode": ["cells/beam search", "cells/decoding", "cells/greedy", "cells/sampling"],
    "lod_rank_table": [
        "control_flow/a step ",
        "control_flow/a rank table",
        "control_flow/rows are ranked",
        "control_flow/sequences are ranked",
    ],
    "Switch": ["control_flow/Switch"],
    "ConditionalBlock": ["control_flow/a conditional block"],
    "IfElse": ["control_flow/IfElse"],
    "StaticRNN": [
        "control_flow/StaticRNN",
        "integer_gradients/it passes a loop",
        "integer_gradients/it passes a memory",
    ],
    "DynamicRNN": ["control_flow/DynamicRNN", "control_flow/one DynamicRNN"],
    "beam_search_decode": ["control_flow/beam_search_decode"],
    "crf_decoding": ["recurrent/a CRF scores and decodes"],
}
REFUSED = {
    name: what
    for name in LAYER_ROWS
    for what, starts in STATIC_ONLY.items()
    if name.startswith(tuple(starts))
}
# In dygraph mode an array is a list, the tape's switch governs dropout, and no block holds
# variables. The tests below cover that.
MEANT_FOR_PROGRAMS = (
    "control_flow/overwriting an item",
    "control_flow/an array is concatenated",
    "control_flow/arrays are added",
    "creation/dropout scales down in testing",
    "creation/dropout can do nothing in testing",
    "image_norms/batch_norm moves its statistics",
)
RUNNING = [n for n in LAYER_ROWS if n not in REFUSED and not n.startswith(MEANT_FOR_PROGRAMS)]


def run_eagerly(built, case, monkeypatch):
    """The outputs, and the inputs and parameters, which start as those of the built program."""
    sources, create, waiting = {}, fluid.framework.Block.create_parameter, iter(built.parameters)

    def create_parameter(block, *args, **kwargs):
        parameter = create(block, *args, **kwargs)
        if parameter.trainable:
            name = next(waiting)
            parameter.set_value(built.parameters[name])
            sources[name] = parameter
        return parameter

    monkeypatch.setattr(fluid.framework.Block, "create_parameter", create_parameter)
    for name, (array, lengths) in flat(case.inputs).items():
        sources[name] = to_variable(array.copy())
        sources[name].stop_gradient = array.dtype.kind != "f"
        sources[name].value().get_tensor().set_recursive_sequence_lengths(lengths)
    return _call(case, _by_slot(case.inputs, sources)), sources


@pytest.mark.parametrize("row", RUNNING)
def test_a_row_gives_the_values_and_gradients_of_its_program(row, device, monkeypatch):
    case = LAYER_ROWS[row]
    built, wanted = Built(case), flat(case.outputs)
    weights = {
        name: sample(*array.shape, seed=index).astype(array.dtype)
        for index, (name, (array, _)) in enumerate(wanted.items())
        # Only programs pass gradients through integers.
        if array.dtype.kind == "f" and not case.random and not row.startswith("integer_gradients")
    }
    grads = built.gradients(weights) if weights and built.sources else {}
    grads = built.run(grads) if grads else {}
    with fluid.dygraph.guard(fluid.CPUPlace()):
        outputs, sources = run_eagerly(built, case, monkeypatch)
        for name, (array, _) in wanted.items():
            got = outputs[name].numpy()
            assert (got.shape, got.dtype) == (array.shape, array.dtype), name
            if not case.random:
                np.testing.assert_allclose(got, array, rtol=2e-4, atol=1e-5, err_msg=name)
        if weights:
            terms = (outputs[name] * to_variable(weight) for name, weight in weights.items())
            sum(layers.reduce_sum(each).astype("float64") for each in terms).backward()
        for name in built.sources if weights else ():
            ivar = sources[name]._grad_ivar()
            got = 0 if ivar is None else ivar.numpy()
            want = grads[name].array if name in grads else 0
            np.testing.assert_allclose(got, want, rtol=2e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("row", REFUSED)
def test_a_row_that_needs_a_program_says_so(row, eager):
    case = LAYER_ROWS[row]
    inputs = {name: to_variable(array) for name, (array, _) in flat(case.inputs).items()}
    for name, (_, lengths) in flat(case.inputs).items():
        inputs[name].value().get_tensor().set_recursive_sequence_lengths(lengths)
    with pytest.raises(AssertionError, match=f"^{REFUSED[row]} builds a program"):
        _call(case, _by_slot(case.inputs, inputs))


def test_python_functions_and_weight_norm_need_a_program(eager):
    x = to_variable(sample(2, 2))
    with pytest.raises(AssertionError, match="py_func builds a program"):
        layers.py_func(np.tanh, x, x)
    with pytest.raises(AssertionError, match="WeightNormParamAttr builds a program"):
        layers.fc(x, 2, param_attr=fluid.WeightNormParamAttr())


def test_an_array_is_a_list(eager):
    first, second = to_variable(sample(1, 2)), to_variable(sample(2, 2))
    zero, one, three = (layers.fill_constant([1], "int64", index) for index in (0, 1, 3))
    array = layers.array_write(second, zero, layers.create_array("float32"))
    layers.array_write(second, one, array)
    layers.array_write(first, zero, array)
    assert layers.array_length(array) == 2
    assert layers.array_read(array, zero) is first
    joined, sizes = layers.tensor_array_to_tensor(array, axis=0)
    np.testing.assert_array_equal(joined.numpy(), np.concatenate([sample(1, 2), sample(2, 2)]))
    assert sizes.numpy().tolist() == [1, 2]
    with pytest.raises(AssertionError, match="index 3 of 2 items"):
        layers.array_write(first, three, array)


def test_only_the_branch_that_is_taken_runs(eager):
    yes = layers.fill_constant([1], "bool", True)
    assert layers.cond(yes, lambda: "taken", pytest.fail) == "taken"
    assert layers.cond(layers.logical_not(yes), pytest.fail) is None
    assert layers.case([(yes, lambda: 1), (yes, pytest.fail)], pytest.fail) == 1


def test_the_tape_switch_governs_dropout_and_a_seed_repeats_its_mask(eager):
    x = to_variable(np.ones([400], "float32"))
    assert set(layers.dropout(x, 0.25, is_test=True).numpy()) == {0, 1}
    assert (layers.dropout(x, 0.25).numpy() != layers.dropout(x, 0.25).numpy()).any()
    with fluid.dygraph.no_grad():
        assert set(layers.dropout(x, 0.25).numpy()) == {0.75}
    fluid.default_main_program().random_seed = 3
    np.testing.assert_array_equal(layers.dropout(x, 0.25).numpy(), layers.dropout(x, 0.25).numpy())


def test_in_place_arguments(eager):
    x = to_variable(np.float32([[1, 2]]))
    assert (layers.reshape(x, [2], inplace=True).shape, x.shape) == ([2], [1, 2])
    count = layers.fill_constant([1], "int64", 1)
    assert layers.increment(count) is count
    assert count.numpy().tolist() == [2]


def test_assign_passes_gradients_unless_its_output_stops_them(eager):
    x = to_variable(np.float32([1.5]))
    x.stop_gradient = False
    data, constant = to_variable(np.float32([1])), layers.zeros([1], "float32")
    for output in data, constant:
        layers.assign(x * 2, output)
    (data + 10 * constant).backward()
    assert (float(data), float(constant), x.gradient()[0]) == (3, 3, 2)


def test_a_cell_keeps_its_parameters(eager):
    cell, x = layers.GRUCell(2), to_variable(sample(1, 2))
    np.testing.assert_array_equal(cell(x, x)[0].numpy(), cell(x, x)[0].numpy())
    assert {key: each.name for key, each in cell.gru_unit.state_dict().items()} == {
        "_gate_weight": "GRUCell/BasicGRUUnit_0.w_0",
        "_candidate_weight": "GRUCell/BasicGRUUnit_0.w_1",
        "_gate_bias": "GRUCell/BasicGRUUnit_0.b_0",
        "_candidate_bias": "GRUCell/BasicGRUUnit_0.b_1",
    }


def test_core_ops_take_variables_and_then_attributes(eager):
    ops, x = fluid.core.ops, to_variable(np.float32([[1, 2], [3, 4]]))
    x.stop_gradient = False
    out = fluid.core.VarBase()
    assert ops.matmul(x, x, out, "transpose_Y", True, "alpha", 2) is out
    assert out.numpy().tolist() == [[10, 22], [22, 50]]
    left, right = ops.split(x, 2, "axis", 1, "num", 2)
    flipped, _ = ops.transpose2(right, "axis", [1, 0])
    assert flipped.numpy().tolist() == [[2, 4]]
    _, loss = ops.huber_loss(left, right, "delta", 2.0)
    assert loss.numpy().tolist() == [[0.5], [0.5]]
    biased = fluid.dygraph_utils._append_bias_in_dygraph(x, to_variable(np.float32([-2, 0])), 0)
    fluid.dygraph_utils._append_activation_in_dygraph(biased, "relu").backward()
    assert x.gradient().tolist() == [[0, 0], [1, 1]]
    with pytest.raises(TypeError, match="conv2d takes Input, Filter, then pairs"):
        ops.conv2d({"Input": [x]}, {}, "groups")
    assert not hasattr(ops, "absent")
