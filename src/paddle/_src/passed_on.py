"""The names that a module of 1.8.5 had only because it imported them. Scripts use those too.

They are looked up at first use, so they cost no import and `import *` does not bring them.
"""

import importlib
from typing import Any

_PACKAGE = "paddle.fluid."

# The module that defines each name. Any other name is that of a module.
_HOMES = {
    "annotations": "deprecated",
    "backward": "append_backward",
    "clip": "GradientClipByNorm",
    "compiler": "CompiledProgram",
    "data_feeder": "DataFeeder check_dtype check_type check_variable_and_dtype convert_dtype",
    "dygraph.base": "no_grad",
    "dygraph.static_runner": "StaticModelRunner",
    "executor": "Executor global_scope",
    "framework": """
        OpProtoHolder Operator Parameter Program Variable convert_np_dtype_to_dtype_
        default_main_program default_startup_program device_guard in_dygraph_mode name_scope
        program_guard
    """,
    "initializer": "Constant Normal NumpyArrayInitializer",
    "layer_helper": "LayerHelper",
    "layers": "assign cast cross_entropy fill_constant softmax_with_cross_entropy square",
    "log_helper": "get_logger",
    "param_attr": "ParamAttr WeightNormParamAttr",
    "wrapped_decorator": "wrap_decorator",
}

_PASSED_ON = {
    "backward": "check_type core framework",
    "data_feeder": "core in_dygraph_mode",
    "dygraph": "StaticModelRunner core framework",
    "dygraph.base": "core framework wrap_decorator",
    "dygraph.layers": "ParamAttr core framework unique_name",
    "dygraph.nn": """
        Constant Normal NumpyArrayInitializer OpProtoHolder ParamAttr Parameter Variable check_dtype
        check_type check_variable_and_dtype convert_dtype core cross_entropy default_main_program
        in_dygraph_mode square unique_name
    """,
    "executor": "Variable convert_dtype convert_np_dtype_to_dtype_ core",
    "framework": "wrap_decorator",
    "initializer": """
        check_dtype check_type check_variable_and_dtype core framework in_dygraph_mode unique_name
    """,
    "io": """
        CompiledProgram Executor Parameter Program Variable core default_main_program
        default_startup_program get_logger global_scope layers program_guard unique_name
        dataloader reader
    """,
    "layer_helper": "OpProtoHolder core",
    "layer_helper_base": """
        ParamAttr Variable WeightNormParamAttr core default_main_program default_startup_program
        in_dygraph_mode unique_name
    """,
    "layers": "LayerHelper OpProtoHolder Variable core unique_name",
    "layers.collective": "LayerHelper Variable unique_name",
    "layers.control_flow": """
        LayerHelper Operator Program Variable assign cast check_dtype check_type
        check_variable_and_dtype convert_dtype core fill_constant in_dygraph_mode unique_name
    """,
    "layers.detection": """
        LayerHelper Variable check_dtype check_type check_variable_and_dtype convert_dtype
        softmax_with_cross_entropy
    """,
    "layers.device": "deprecated",
    "layers.distributions": "check_dtype check_type check_variable_and_dtype convert_dtype",
    "layers.io": """
        DataFeeder LayerHelper Program Variable check_dtype check_type convert_np_dtype_to_dtype_
        core default_main_program default_startup_program global_scope program_guard unique_name
    """,
    "layers.learning_rate_scheduler": """
        Parameter check_type check_variable_and_dtype in_dygraph_mode name_scope unique_name
    """,
    "layers.loss": """
        Constant LayerHelper NumpyArrayInitializer ParamAttr Variable check_type
        check_variable_and_dtype core in_dygraph_mode
    """,
    "layers.metric_op": """
        Constant LayerHelper Normal ParamAttr Variable check_variable_and_dtype core in_dygraph_mode
    """,
    "layers.nn": """
        Constant LayerHelper Normal NumpyArrayInitializer OpProtoHolder ParamAttr Variable
        check_dtype check_type check_variable_and_dtype convert_dtype convert_np_dtype_to_dtype_
        core default_main_program device_guard in_dygraph_mode unique_name
    """,
    "layers.ops": """
        Variable check_dtype check_type check_variable_and_dtype convert_dtype
        convert_np_dtype_to_dtype_ core
    """,
    "layers.rnn": """
        LayerHelper ParamAttr Variable check_dtype check_type check_variable_and_dtype convert_dtype
        core default_main_program in_dygraph_mode
    """,
    "layers.sequence_lod": """
        LayerHelper Variable check_dtype check_type check_variable_and_dtype in_dygraph_mode
    """,
    "layers.tensor": """
        Constant LayerHelper OpProtoHolder ParamAttr Variable check_dtype check_type
        check_variable_and_dtype convert_dtype convert_np_dtype_to_dtype_ core device_guard
        in_dygraph_mode
    """,
    "layers.utils": """
        LayerHelper Variable check_dtype check_type check_variable_and_dtype convert_dtype
    """,
    "optimizer": """
        Constant GradientClipByNorm LayerHelper Program Variable append_backward core
        default_main_program default_startup_program device_guard framework layers name_scope
        no_grad program_guard unique_name
    """,
}


def passed_on_by(module_name: str) -> list[str]:
    return _PASSED_ON.get(module_name.removeprefix(_PACKAGE), "").split()


def resolve(name: str) -> Any:
    """What a name that is passed on stands for."""
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(_PACKAGE + home), name)
    return importlib.import_module(_PACKAGE + name)
