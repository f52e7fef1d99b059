"""What Fluid offered outside its stable interface."""

from functools import partial as _partial
from importlib import import_module as _import_module

from paddle import _src
from paddle._src.fluid.contrib.hdfs import HDFSClient
from paddle._src.fluid.contrib.memory_usage import memory_usage
from paddle._src.fluid.contrib.reader import distributed_batch_reader
from paddle._src.fluid.contrib.statistics import op_freq_statistic
from paddle.fluid.contrib import inferencer, layers, reader, trainer
from paddle.fluid.contrib.extend_optimizer import extend_with_decoupled_weight_decay
from paddle.fluid.contrib.inferencer import *
from paddle.fluid.contrib.layers import *
from paddle.fluid.contrib.trainer import *

# The submodule of each name that is imported at its first use.
_LAZY = dict.fromkeys(("BeamSearchDecoder", "InitState", "StateCell", "TrainingDecoder"), "decoder")
_LAZY["QuantizeTranspiler"] = "quantize"


def _load(name: str) -> object:
    return getattr(_import_module(f"{__name__}.{_LAZY[name]}"), name)


_COMPUTED = {name: _partial(_load, name) for name in _LAZY}
__getattr__ = _src.module_getattr(__name__, _COMPUTED, starred=list(_LAZY))
