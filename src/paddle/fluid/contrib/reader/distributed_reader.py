"""Shards a reader's batches among the processes of a training job."""

from paddle import _src
from paddle._src.fluid.contrib.reader import *

__getattr__ = _src.module_getattr(__name__)
