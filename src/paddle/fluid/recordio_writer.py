"""Writes batches as the RecordIO files that 2018's reader layers take."""

from paddle import _src
from paddle._src.fluid.legacy.recordio_writer import *
from paddle._src.fluid.legacy.recordio_writer import RecordIOWriter, __all__

__getattr__ = _src.module_getattr(__name__)
