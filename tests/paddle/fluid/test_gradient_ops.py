"""Training programs as data: their `_grad` operators, and those that the original saved."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import paddle.fluid as fluid
from original_training import RECORDING, feed_of
from paddle.fluid import core, layers
from refluid.checking.saved import check_program
from refluid.errors import Unsupported
from running import PLACE, run, start, store, stored

ROLE = core.op_proto_and_checker_maker.OpRole


def recorded(model, part):
    with np.load(RECORDING) as arrays:
        prefix = f"{model} {part} "
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def load_recorded(model):
    for name, values in recorded(model, "before").items():
        fluid.global_scope().var(name).get_tensor().set(values, PLACE)
    lengths = {name: levels.tolist() for name, levels in recorded(model, "lengths").items()}
    found = recorded(model, "run")
    program = fluid.Program.parse_from_string(found["program"].tobytes())
    return program, feed_of(recorded(model, "rows"), lengths), str(found["loss"])


@pytest.mark.parametrize("how", ["plain", "pruned", "compiled"])
@pytest.mark.parametrize(
    "model",
    [
        *("mlp", "conv_net", "sparse_lstm", "dynamic_rnn", "static_rnn", "cond", "error_clip"),
        *("two_losses", "recompute", "penalty", "two_targets"),
    ],
)
def test_a_program_that_the_original_saved_trains_to_its_numbers(model, how):
    program, feed, loss = load_recorded(model)
    assert not check_program(program.ir, model)
    if how == "compiled":
        program = fluid.CompiledProgram(program).with_data_parallel(loss, places=[PLACE])
    executor = fluid.Executor(PLACE)
    losses = [executor.run(program, feed, [loss], use_prune=how == "pruned")[0] for _ in range(4)]
    assert_allclose(losses, recorded(model, "run")["losses"], atol=1e-5)
    for name, values in recorded(model, "after").items():
        assert_allclose(stored(name), values, atol=1e-5, err_msg=name)


def test_a_saved_gradient_that_starts_from_a_variable_is_refused():
    program, feed, loss = load_recorded("weighted_target")
    with pytest.raises(core.EnforceNotMet, match="relu_grad"):
        run(loss, program, **feed)


def test_the_value_that_a_saved_gradient_starts_from_is_honoured():
    program, feed, loss = load_recorded("cond")
    forward = recorded("cond", "before")
    (first,) = (op for op in program.block(0).ops if op.attr("op_role") == 257)
    grad = run("fc_0.w_0@GRAD", program, **feed)
    for name, values in forward.items():
        store(name, values)
    first._set_attr("value", 3.0)
    assert first.output("Out") == [f"{loss}@GRAD"]
    assert_allclose(run("fc_0.w_0@GRAD", program, **feed), 3 * grad, rtol=1e-5)


def chain():
    """The loss is sum(x @ a @ b), and one step of SGD with the rate 1 follows."""
    hidden = layers.fc(fluid.data("x", [None, 1]), 2, param_attr="a", bias_attr=False)
    loss = layers.reduce_sum(layers.fc(hidden, 1, param_attr="b", bias_attr=False))
    fluid.optimizer.SGD(1.0).minimize(loss)
    start()
    return loss


def assert_chain_trains(program):
    store("a", [[1, 2]])
    store("b", [[3], [4]])
    store("learning_rate_0", [1])
    run([], program, x=np.float32([[2]]))
    assert (stored("a").tolist(), stored("b").tolist()) == ([[-5, -6]], [[1], [0]])


def test_each_forward_operator_has_a_gradient_operator_with_its_role():
    ops = chain().block.ops
    assert [(op.type, op.attr("op_role"), op.attr("op_role_var")) for op in ops] == [
        ("mul", ROLE.Forward, []),
        ("mul", ROLE.Forward, []),
        ("reduce_sum", ROLE.Loss, []),
        ("backward", ROLE.Backward | ROLE.Loss, []),
        ("reduce_sum_grad", ROLE.Backward, []),
        ("mul_grad", ROLE.Backward, ["b", "b@GRAD"]),
        ("mul_grad", ROLE.Backward, ["a", "a@GRAD"]),
        ("sgd", ROLE.Optimize, ["a", "a@GRAD"]),
        ("sgd", ROLE.Optimize, ["b", "b@GRAD"]),
    ]
    assert ops[6].input("Out@GRAD") == ops[5].output("X@GRAD") == ["fc_0.tmp_0@GRAD"]
    assert (ops[6].input("Y"), ops[6].desc.outputs()) == (["a"], {"Y@GRAD": ["a@GRAD"]})
    assert not any({"a", "b"} <= {*op.input_arg_names} for op in ops)


def test_a_training_program_trains_after_a_copy_by_bytes_or_by_operators():
    source = chain().block
    assert_chain_trains(fluid.Program.parse_from_string(source.program.desc.serialize_to_string()))
    block = fluid.Program().global_block()
    for var in source.vars.values():
        block._clone_variable(var, force_persistable=False)
    for op in source.ops:
        block.append_op(op.type, op.desc.inputs(), op.desc.outputs(), op.all_attrs())
    assert_chain_trains(block.program)


def test_a_stored_program_whose_backward_has_all_the_sources_trains():
    path = Path(__file__).parents[2] / "refluid" / "formats" / "stored" / "training.pdmodel"
    program = fluid.Program.parse_from_string(path.read_bytes())
    assert not any(op.type.endswith("_grad") for op in program.global_block().ops)
    assert_chain_trains(program)


def test_gradients_follow_the_shapes_of_pruned_weights():
    block = chain().block
    block.var("a").desc.set_shape([1, 1])
    block.var("b").desc.set_shape([1, 1])
    for op in block.ops:
        op.desc.infer_shape(block.desc)
    assert [block.var(n).shape for n in ("a@GRAD", "fc_0.tmp_0@GRAD")] == [(1, 1), (-1, 1)]
    store("a", [[1]])
    store("b", [[3]])
    assert run("a@GRAD", x=np.float32([[2]])).tolist() == [[6]]


def test_an_operator_between_two_gradient_operators_is_refused_and_one_after_them_runs():
    block = chain().block
    block._insert_op(6, "scale", {"X": "b@GRAD"}, {"Out": "b@GRAD"}, {"scale": 10.0})
    store("a", [[1, 2]])
    assert run("b@GRAD", x=np.float32([[2]])).tolist() == [[20], [40]]
    block._insert_op(6, "scale", {"X": "fc_0.tmp_0@GRAD"}, {"Out": "fc_0.tmp_0@GRAD"})
    with pytest.raises(core.EnforceNotMet, match=r"scale writes 'fc_0\.tmp_0@GRAD' between"):
        run([], x=np.float32([[2]]))


def leaky():
    """The operators of leaky_relu(x), and of its gradient."""
    x = fluid.data("x", [None, 1])
    x.stop_gradient = False
    loss = layers.reduce_sum(layers.leaky_relu(x, 0.5))
    fluid.backward.append_backward(loss)
    return [op for op in loss.block.ops if op.type.startswith("leaky_relu")]


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda op: op._set_attr("alpha", 0.25), "attribute alpha of leaky_relu_grad"),
        (lambda op: op._remove_attr("alpha"), "attribute alpha of leaky_relu_grad"),
        (lambda op: op._rename_input("x", op.input("Out")[0]), "input X of leaky_relu_grad"),
        (lambda op: op.desc.set_input("Out@GRAD", ["x"]), "input Out@GRAD of leaky_relu_grad"),
        (lambda op: op.desc.set_type("tanh_grad"), "type of tanh_grad"),
    ],
)
def test_an_edit_to_a_gradient_operator_alone_is_refused(edit, name):
    gradient = leaky()[1]
    assert run("x@GRAD", x=np.float32([[-1]])).tolist() == [[0.5]]
    edit(gradient)
    program = gradient.block.program
    copies = program.clone(), fluid.Program.parse_from_string(program.desc.serialize_to_string())
    for each in (program, *copies):
        with pytest.raises(Unsupported, match=name):
            run("x@GRAD", each, x=np.float32([[-1]]))


def test_the_same_edit_to_both_operators_and_notes_on_either_are_allowed():
    for op in reversed(leaky()):
        op._set_attr("alpha", 0.25)
        op._set_attr("op_namescope", op.type)
        op._rename_input("x", "x")
    assert run("x@GRAD", x=np.float32([[-1]])).tolist() == [[0.25]]


def test_an_edit_to_a_gradient_operator_of_the_original_is_refused():
    program, feed, loss = load_recorded("mlp")
    gradient = next(op for op in program.block(0).ops if op.type == "mul_grad")
    gradient._set_attr("x_num_col_dims", 2)
    with pytest.raises(Unsupported, match="attribute x_num_col_dims of mul_grad"):
        run(loss, program, **feed)
    gradient._set_attr("x_num_col_dims", 1)
    assert_allclose(run(loss, program, **feed), recorded("mlp", "run")["losses"][0], atol=1e-5)
