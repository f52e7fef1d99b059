import numpy as np
import pytest

import paddle.fluid as fluid
import paddle.v2.fluid as early
from cases import sample
from paddle.fluid import layers
from running import PLACE, run, sequences, start, stored

X = sample(4, 3)


def rows():
    return layers.data("x", [3])


def test_the_early_module_shares_its_state():
    assert early.default_main_program() is early.g_main_program is fluid.default_main_program()
    assert early.framework.Program is fluid.Program
    with fluid.scope_guard(fluid.Scope()):
        assert early.g_scope is fluid.global_scope()


def test_programs_and_initializers_as_keywords():
    main, startup = fluid.Program(), fluid.Program()
    programs = {"main_program": main, "startup_program": startup}
    x = layers.data("x", [3], data_type="float32", **programs)
    half, one = fluid.initializer.Constant(0.5), fluid.initializer.Constant(1.0)
    y = layers.fc(x, 1, param_initializer=half, bias_initializer=one, use_mkldnn=False, **programs)
    fluid.Executor([PLACE]).run(startup)
    np.testing.assert_allclose(run(y, main, x=X), X.sum(1, keepdims=True) / 2 + 1, rtol=1e-6)
    assert not fluid.default_main_program().global_block().ops


def _while(x, **programs):
    total, limit = layers.assign(x, **programs), layers.ones([1], "int64", **programs)
    count = layers.zeros([1], "int64", **programs)
    running = layers.less_than(count, limit, **programs)
    with layers.While(running, **programs).block():
        layers.scale(total, 2.0, out=total, **programs)
        layers.less_than(layers.increment(count, **programs), limit, cond=running, **programs)
    return total


def _conditional_block(x, **programs):
    result = layers.assign(x, **programs)
    with layers.ConditionalBlock([x], **programs).block():
        layers.scale(x, 2.0, out=result, **programs)
    return result


def _if_else(x, **programs):
    sums = layers.reduce_sum(x, 1, keep_dim=True, **programs)
    same = layers.equal(sums, sums, **programs)
    branches = layers.IfElse(layers.logical_and(same, same, **programs), **programs)
    for block, factor in (branches.true_block, 2.0), (branches.false_block, 3.0):
        with block():
            branches.output(layers.scale(branches.input(x), factor, **programs))
    return branches()[0]


def _static_rnn(x, **programs):
    rnn = layers.StaticRNN(**programs)
    with rnn.step():
        rnn.output(layers.scale(rnn.step_input(x), 2.0, **programs))
    return rnn()


def _dynamic_rnn(x, **programs):
    with fluid.program_guard(programs["main_program"]):
        sequence = layers.lod_reset(x, target_lod=[0, len(X)])
    rnn = layers.DynamicRNN(**programs)
    with rnn.block():
        rnn.output(layers.scale(rnn.step_input(sequence), 2.0, **programs))
    return layers.reshape(rnn(), [-1, 3], **programs)


@pytest.mark.parametrize("twice", [_while, _conditional_block, _if_else, _static_rnn, _dynamic_rnn])
def test_blocks_go_into_the_program_that_their_class_was_given(twice):
    main = fluid.Program()
    programs = {"main_program": main, "startup_program": fluid.Program()}
    y = twice(layers.data("x", [3], **programs), **programs)
    (got,) = fluid.Executor(PLACE).run(main, {"x": X}, [y], return_numpy=False)
    np.testing.assert_allclose(np.array(got), 2 * X)
    default = fluid.default_main_program()
    assert default.num_blocks == 1 and not default.global_block().vars


@pytest.mark.parametrize(
    "make",
    [
        lambda x, **programs: fluid.evaluator.ChunkEvaluator(x, x, "IOB", 2, **programs),
        lambda x, **programs: fluid.evaluator.EditDistance(x, x, **programs),
    ],
)
def test_an_evaluator_keeps_its_states_in_the_programs_that_it_was_given(make):
    programs = {"main_program": fluid.Program(), "startup_program": fluid.Program()}
    evaluator = make(layers.data("x", [1], dtype="int64", lod_level=1, **programs), **programs)
    for program in programs.values():
        assert {state.name for state in evaluator.states} <= program.global_block().vars.keys()
    assert not fluid.default_main_program().global_block().vars


def test_renamed_keywords_and_old_orders():
    x, below, ones = rows(), layers.create_tensor("bool"), layers.create_tensor("float32")
    layers.fill_constant([1], "float32", 1.0, ones)
    layers.less_than(x * 2, ones, below)
    turned = layers.transpose(x, axis=[1, 0])
    product = layers.matmul(x, x, False, True, "named")
    results = run([below, turned, product], x=X)
    for got, wanted in zip(results, [2 * X < 1, X.T, X @ X.T]):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)
    assert product.name.startswith("named")


def test_a_misspelt_keyword_is_still_an_error():
    with pytest.raises(TypeError, match="bias_atr"):
        layers.fc(rows(), 1, bias_atr=False)


def test_layers_whose_meaning_changed():
    image = layers.data("image", [1, 2, 2])
    early.layers.conv2d_transpose(image, 1, filter_size=2)
    assert len(fluid.default_main_program().all_parameters()) == 1
    layers.conv2d_transpose(image, 1, filter_size=2)
    assert len(fluid.default_main_program().all_parameters()) == 3
    with fluid.program_guard(fluid.Program()):
        repeated = early.layers.sequence_expand(rows(), layers.data("y", [3], lod_level=1))
        np.testing.assert_array_equal(
            run(repeated, x=X[:2], y=sequences(X, [3, 1])), X[[0, 0, 0, 1]]
        )


def test_parallel_do_with_a_clipped_parameter_and_a_step_counter():
    clip = fluid.clip.GradientClipByValue(0.1)
    attr = fluid.ParamAttr("w", fluid.initializer.Constant(0), gradient_clip=clip)
    x, body = rows(), layers.ParallelDo(layers.get_places())
    with body.do():
        body.write_output(layers.fc(body.read_input(x), 1, param_attr=attr))
    step = layers.create_global_var([1], 0, "float32", persistable=True, name="step")
    fluid.optimizer.SGD(1.0, global_step=step).minimize(layers.mean(body()))
    start().run(feed={"x": X})
    np.testing.assert_allclose(stored("w").ravel(), -np.clip(X.mean(0), -0.1, 0.1), rtol=1e-6)
    assert fluid.fetch_var("step") == 1


def test_the_accuracy_evaluator_adds_up_until_it_is_reset():
    accuracy = fluid.evaluator.Accuracy(rows(), layers.data("label", [1], "int64"))
    program, executor, best = fluid.io.get_inference_program([accuracy]), start(), X.argmax(1)
    for labels in (best, [best[0], *(best[1:] + 1) % 3]):
        executor.run(program, {"x": X, "label": np.c_[labels]})
    assert accuracy.eval(executor) == 5 / 8
    accuracy.reset(executor)
    executor.run(program, {"x": X, "label": np.c_[best]})
    assert accuracy.eval(executor) == 1


def test_the_early_beam_search_and_its_decoding():
    before, ids = (layers.data(name, [1], "int64", lod_level=2) for name in ("before", "ids"))
    scores = layers.data("scores", [1], lod_level=2)
    chosen = layers.beam_search(before, ids, scores, 2, end_id=9)
    zero, one = (layers.fill_constant([1], "int64", n) for n in (0, 1))
    arrays = [layers.array_write(x, zero) for x in (before, layers.cast(before, "float32"))]
    for array, value in zip(arrays, chosen):
        layers.array_write(value, one, array)
    words, _ = layers.beam_search_decode(*arrays)
    lod = [2], [1, 1]
    feed = {
        "before": sequences([[1], [2]], *lod),
        "ids": sequences([[5], [6]], *lod),
        "scores": sequences(np.float32([[0.1], [0.7]]), *lod),
    }
    (found,) = start().run(feed=feed, fetch_list=[words], return_numpy=False)
    assert (np.ravel(found).tolist(), found.lod()) == ([1, 5, 2, 6], [[0, 2], [0, 2, 4]])


def test_bilinear_upsampling_by_its_first_name():
    larger = layers.upsampling_bilinear2d(layers.data("x", [1, 1, 2]), [1, 3])
    assert run(larger, x=np.float32([[[[1, 3]]]])).ravel().tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", ["Go", "make_channel", "SimpleDistributeTranspiler"])
def test_what_is_not_brought_back_says_so(name):
    with pytest.raises(NotImplementedError, match=f"{name} is not supported"):
        getattr(fluid, name)()
