"""Direct convolution of images and filters whose neighboring channels are pairs of bfloat16."""

from refluid.backends.cpu.jit.bfloat16 import dot_pairs
from refluid.backends.cpu.jit.conv_tiles import define_dense_tile
from refluid.backends.cpu.routines.direct import define

define(__name__, "dense", define_dense_tile(dot_pairs))
