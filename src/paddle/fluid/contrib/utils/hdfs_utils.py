"""Hadoop's file system."""

from paddle import _src
from paddle._src.fluid.contrib.hdfs import HDFSClient

__getattr__ = _src.module_getattr(__name__)
