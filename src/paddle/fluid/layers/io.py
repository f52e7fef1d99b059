"""The layers that 1.8.5 kept in `layers.io`."""

from paddle import _src
from paddle._src.fluid.layers.files import load
from paddle._src.fluid.layers.readers import (
    create_py_reader_by_data,
    double_buffer,
    py_reader,
    read_file,
)
from paddle._src.fluid.layers.tensor.creation import data
from paddle._src.fluid.legacy.readers import *

__getattr__ = _src.module_getattr(__name__)
