"""What Fluid offered outside its stable interface."""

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

__getattr__ = _src.module_getattr(
    __name__,
    {"QuantizeTranspiler": lambda: _import_module(f"{__name__}.quantize").QuantizeTranspiler},
)
