import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.errors import EnforceNotMet, Unsupported
from refluid.formats.program import encode_program
from running import run, start


def op_types(program):
    return [op.type for op in program.global_block().ops]


def test_names_are_those_of_the_original():
    words = fluid.data("words", [None, 1], "int64", lod_level=1)
    hidden = layers.dynamic_gru(layers.fc([layers.embedding(words, [9, 4])] * 2, 6, act="tanh"), 2)
    names = [each.name for each in fluid.default_main_program().all_parameters()]
    assert names == [
        "embedding_0.w_0",
        "fc_0.w_0",
        "fc_0.w_1",
        "fc_0.b_0",
        "gru_0.w_0",
        "gru_0.b_0",
    ]
    assert (hidden.name, hidden.op.input("Input")) == ("gru_0.tmp_0", ["fc_0.tmp_4"])
    assert (hidden + 1).name == "tmp_0"


def test_a_name_guard_counts_afresh_and_restores():
    generate = fluid.unique_name.generate
    assert generate("a") == "a_0"
    with fluid.unique_name.guard("inner/"):
        assert generate("a") == "inner/a_0"
    assert generate("a") == "a_1"


@pytest.mark.parametrize(
    ("shape", "options", "declared"),
    [([3], {}, (-1, 3)), ([None, 3], {}, (-1, 3)), ([3], {"append_batch_size": False}, (3,))],
)
def test_layers_data_adds_a_batch_axis_if_there_is_none(shape, options, declared):
    assert layers.data("x", shape, **options).shape == declared


def test_a_shared_parameter_is_initialised_once_and_must_agree():
    x = fluid.data("x", [None, 3])
    for _ in range(2):
        layers.fc(x, 2, param_attr="w", bias_attr=False)
    assert op_types(fluid.default_startup_program()) == ["uniform_random"]
    with pytest.raises(ValueError, match=r"'w' already exists with shape \(3, 2\)"):
        layers.fc(x, 5, param_attr="w")


def test_shapes_that_cannot_fit_are_refused_with_the_call_site():
    x, y = fluid.data("x", [4, 7]), fluid.data("y", [9, 2])
    with pytest.raises(EnforceNotMet) as caught:
        layers.mul(x, y)
    assert str(caught.value).splitlines() == [
        "mul: X has 7 columns but Y has 9 rows",
        "  X = x: float32[4, 7]",
        "  Y = y: float32[9, 2]",
        f"  built at {__file__}:{caught.tb.tb_lineno}",
    ]
    assert op_types(fluid.default_main_program()) == []


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"type": "rellu"}, Unsupported, "Did you mean 'relu'"),
        ({"type": "track"}, Unsupported, "no operator 'track'"),
        ({"type": "relu", "inputs": {}}, ValueError, "input X is missing"),
        ({"type": "relu", "inputs": {"X": np.ones(3)}}, TypeError, "X must be a Variable"),
        ({"type": "relu", "inputs": {"X": "x", "Y": "x"}}, Unsupported, "input Y"),
        ({"type": "relu", "attrs": {"fuse_relu": True}}, Unsupported, "fuse_relu"),
        ({"type": "sequence_pool", "attrs": {"pooltype": "MIN"}}, ValueError, "'AVERAGE'"),
        ({"type": "scale", "attrs": {"scale": "2"}}, TypeError, "scale='2' is not a number"),
    ],
)
def test_append_op_refuses_by_name(arguments, kind, message):
    block = fluid.data("x", [3]).block
    with pytest.raises(kind, match=message):
        block.append_op(**{"inputs": {"X": "x"}, "outputs": {"Out": "x"}} | arguments)


def test_an_operator_shows_its_slots_and_attributes():
    op = layers.scale(fluid.data("x", [3]), 2.0).op
    assert (op.type, op.idx, op.input_arg_names) == ("scale", 0, ["x"])
    assert (op.output_names, op.output("Out")) == (["Out"], ["scale_0.tmp_0"])
    assert op.attr("scale") == op.all_attrs()["scale"] == 2.0
    assert op.attr_type("scale") == fluid.core.AttrType.FLOAT
    assert 'type: "scale"' in op.to_string(True)
    assert not op.has_attr("axis")


def test_an_edit_is_seen_by_the_next_run():
    out = layers.scale(fluid.data("x", [1]), 2.0)
    assert run(out, x=np.float32([1])).item() == 2
    out.op._set_attr("scale", 3)
    assert run(out, x=np.float32([1])).item() == 3


def test_a_test_clone_drops_training_and_keeps_parameters():
    loss = layers.mean(layers.dropout(layers.fc(fluid.data("x", [None, 3]), 2), 0.5))
    fluid.optimizer.Adam(layers.exponential_decay(0.1, 2, 0.5)).minimize(loss)
    main = fluid.default_main_program()
    test = main.clone(for_test=True)
    assert op_types(test) == ["mul", "elementwise_add", "dropout", "mean"]
    assert test.global_block().ops[2].attr("is_test")
    assert not main.global_block().ops[op_types(main).index("dropout")].attr("is_test")
    assert [var.name for var in test.list_vars() if var.persistable] == ["fc_0.w_0", "fc_0.b_0"]
    assert all(each.block is test.global_block() for each in test.all_parameters())


def test_a_program_runs_the_same_after_its_bytes_are_parsed():
    out = layers.fc(fluid.data("x", [None, 3]), 2, act="relu")
    main = fluid.default_main_program()
    parsed = fluid.Program.parse_from_string(encode_program(main.ir))
    start()
    x = np.float32([[1, 2, 3]])
    np.testing.assert_array_equal(run(out.name, parsed, x=x), run(out, x=x))
    assert parsed.to_string(True) == str(main)
    assert "trainable: True" in main.to_string(True, with_details=True)


def test_a_guard_restores_the_programs_after_an_error():
    main = fluid.default_main_program()
    with pytest.raises(KeyError), fluid.program_guard(fluid.Program()):
        raise KeyError
    assert fluid.default_main_program() is main
