"""The passes that quantize a graph."""

from paddle import _src
from paddle._src.fluid.contrib.quantization.passes import (
    AddQuantDequantPass,
    ConvertToInt8Pass,
    OutScaleForInferencePass,
    OutScaleForTrainingPass,
    QuantizationFreezePass,
    QuantizationTransformPass,
    TransformForMobilePass,
)

__getattr__ = _src.module_getattr(__name__)
