"""The layers that 1.8.5 kept in `layers.io`."""

from paddle.fluid.layers.readers import (
    create_py_reader_by_data,
    double_buffer,
    py_reader,
    read_file,
)
from paddle.fluid.layers.variables import data
