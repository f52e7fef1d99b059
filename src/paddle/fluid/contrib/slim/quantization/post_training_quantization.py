"""Quantization of a saved model."""

from paddle import _src
from paddle._src.fluid.contrib.quantization.post_training import PostTrainingQuantization
from paddle._src.fluid.contrib.quantization.weights import WeightQuantization

__getattr__ = _src.module_getattr(__name__)
