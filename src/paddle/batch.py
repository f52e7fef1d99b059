"""Grouping a reader's samples into batches."""

from paddle import _src
from paddle._src.reader.batch import *
from paddle._src.reader.batch import __all__

__getattr__ = _src.module_getattr(__name__)
