"""Readers for training in several processes."""

from paddle import _src
from paddle.fluid.contrib.reader.distributed_reader import distributed_batch_reader

__getattr__ = _src.module_getattr(__name__)
