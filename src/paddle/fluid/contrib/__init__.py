"""What Fluid offered outside its stable interface."""

from paddle.fluid.contrib import inferencer, layers, reader, trainer
from paddle.fluid.contrib.inferencer import *
from paddle.fluid.contrib.layers import *
from paddle.fluid.contrib.memory_usage_calc import memory_usage
from paddle.fluid.contrib.reader import distributed_batch_reader
from paddle.fluid.contrib.trainer import *
