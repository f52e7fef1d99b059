"""The layers that 1.8.5 kept in `layers.sequence_lod`."""

from paddle import _src
from paddle._src.fluid.layers.sequence.lod import (
    sequence_concat,
    sequence_expand,
    sequence_expand_as,
    sequence_first_step,
    sequence_last_step,
    sequence_mask,
    sequence_pad,
    sequence_pool,
    sequence_reshape,
    sequence_reverse,
    sequence_scatter,
    sequence_slice,
    sequence_softmax,
    sequence_unpad,
)
from paddle._src.fluid.layers.sequence.windows import sequence_conv, sequence_enumerate

__getattr__ = _src.module_getattr(__name__)
