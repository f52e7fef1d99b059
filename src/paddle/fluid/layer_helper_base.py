"""The part of a layer's helper that makes variables and parameters."""

from paddle import _src
from paddle._src.fluid.framework.layer_helper_base import LayerHelperBase

__getattr__ = _src.module_getattr(__name__)
