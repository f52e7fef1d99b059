"""What layers, ours and users' own, build with: names, parameters and operators."""

from paddle import _src
from paddle._src.fluid.framework import (
    Parameter,
    default_main_program,
    default_startup_program,
    in_dygraph_mode,
    unique_name,
)
from paddle._src.fluid.framework.initializer import Constant, Xavier
from paddle._src.fluid.framework.layer_helper import *
from paddle._src.fluid.framework.param_attr import WeightNormParamAttr

__getattr__ = _src.module_getattr(__name__)
