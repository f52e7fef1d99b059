"""`LayerHelper` and `Evaluator` build in the programs that they are given."""

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid.evaluator import Evaluator
from paddle.fluid.initializer import Constant
from paddle.fluid.layer_helper import LayerHelper
from running import PLACE


def assert_defaults_are_empty():
    for program in fluid.default_main_program(), fluid.default_startup_program():
        assert not program.global_block().ops and not program.global_block().vars


@pytest.mark.parametrize("attr", [fluid.ParamAttr, fluid.WeightNormParamAttr])
def test_a_layer_of_2018_builds_in_its_own_programs(attr):
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main):
        x = fluid.data("x", [None, 2])
    helper = LayerHelper(
        "dense", act="relu", bias_attr=Constant(1.0), main_program=main, startup_program=startup
    )
    weight = helper.create_parameter(attr(initializer=Constant(2.0)), [2, 1], "float32")
    out = helper.create_tmp_variable("float32")
    helper.append_op("mul", {"X": x, "Y": weight}, {"Out": out})
    out = helper.append_activation(helper.append_bias_op(out))
    assert_defaults_are_empty()
    executor = fluid.Executor(PLACE)
    executor.run(startup)
    (result,) = executor.run(main, {"x": np.float32([[1, 2], [-1, -2]])}, [out])
    np.testing.assert_allclose(result, [[7], [0]], rtol=1e-6)


def test_an_evaluator_keeps_its_state_in_its_own_program():
    main = fluid.Program()
    state = Evaluator("count", main_program=main).create_state("total", "int64", [1])
    assert state.block.program is main
    assert_defaults_are_empty()
