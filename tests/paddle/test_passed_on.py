import importlib

import numpy as np
import pytest

import paddle
import paddle.fluid as fluid
from paddle._src.passed_on import _PASSED_ON
from paddle.fluid.framework import OpProtoHolder
from paddle.fluid.layer_helper import LayerHelper
from paddle.fluid.layer_helper_base import LayerHelperBase


@pytest.mark.parametrize("path", _PASSED_ON)
def test_a_module_has_the_names_that_it_passes_on(path):
    module = importlib.import_module(f"paddle.fluid.{path}")
    for name in _PASSED_ON[path].split():
        assert getattr(module, name).__name__.rpartition(".")[2].startswith(name)


def test_names_that_are_passed_on_are_imported_by_name_only():
    names = {}
    exec("from paddle.fluid.layers.nn import *", names)
    assert "Normal" not in names
    exec("from paddle.fluid.layers.nn import Normal, core", names)
    assert (names["Normal"], names["core"]) == (fluid.initializer.Normal, fluid.core)


def test_data_stays_a_function_when_its_module_is_imported():
    from paddle.fluid.data import data

    assert fluid.data is data


def test_enable_static_leaves_dygraph_mode():
    fluid.enable_dygraph()
    paddle.enable_static()
    assert not fluid.in_dygraph_mode()


def test_the_base_helper_makes_parameters_and_copies_arrays():
    helper = LayerHelperBase("mine", "layer")
    assert helper.create_parameter(None, [2], "float32").name == "mine.w_0"
    array = np.ones(2, "float32")
    with fluid.dygraph.guard():
        var = helper.to_variable(array)
        array[0] = 5
        assert var.numpy().tolist() == [1, 1]
    with pytest.raises(TypeError, match="size must be a str, not int"):
        LayerHelper("layer", size=3).is_instance("size", str)


def test_every_operator_describes_itself():
    protos = OpProtoHolder.instance().op_proto_map
    assert [(each.name, each.duplicable) for each in protos["sum"].inputs] == [("X", True)]
    outputs = [(each.name, each.intermediate) for each in protos["transpose2"].outputs]
    assert outputs == [("Out", False), ("XShape", True)]
    attrs = {each.name: each.type for each in protos["sequence_conv"].attrs}
    assert attrs["contextLength"] == fluid.core.AttrType.INT
    with pytest.raises(ValueError, match="Did you mean 'relu'"):
        OpProtoHolder.instance().get_op_proto("rellu")


def test_a_predictor_configuration_keeps_its_settings_in_the_older_form():
    config = fluid.core.AnalysisConfig("model", "params")
    config.set_cpu_math_library_num_threads(3)
    config.pass_builder().set_passes(["a", "b"])
    config.delete_pass("a")
    assert fluid.core.AnalysisConfig(config).pass_builder().all_passes() == ["b"]
    native = config.to_native_config()
    assert (native.prog_file, native.param_file) == ("model", "params")
    assert native.as_analysis_config().cpu_math_library_num_threads() == 3
    with pytest.raises(NotImplementedError, match="Lite"):
        config.enable_lite_engine(precision_mode=config.Precision.Half)


def test_a_layer_may_be_written_after_the_pattern_of_the_original():
    @fluid.framework.dygraph_only
    def doubled(x):
        out = fluid.framework._varbase_creator(dtype=x.dtype)
        fluid.framework._dygraph_tracer().trace_op("scale", {"X": x}, {"Out": out}, {"scale": 2.0})
        return out

    with fluid.dygraph.guard(fluid.CPUPlace()):
        assert fluid.framework._current_expected_place() == fluid.CPUPlace()
        assert doubled(fluid.dygraph.to_variable(np.float32([3]))).numpy() == 6
    with pytest.raises(AssertionError, match="doubled works only in dygraph mode"):
        doubled(None)
