"""Scores that a program gathers as it runs, in persistable variables."""

from paddle import _src
from paddle._src.fluid.legacy.removed import Accuracy
from paddle._src.fluid.metrics.evaluators import *
from paddle._src.fluid.metrics.evaluators import Evaluator, __all__

__getattr__ = _src.module_getattr(__name__)
