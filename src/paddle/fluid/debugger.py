"""Shows a program as pseudo-code or as a graph."""

from paddle import _src
from paddle._src.fluid.contrib.debugger import (
    draw_block_graphviz,
    pprint_block_codes,
    pprint_program_codes,
)

__getattr__ = _src.module_getattr(__name__)
