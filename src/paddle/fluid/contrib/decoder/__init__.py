"""Decoders that share one description of a step, for training and for search."""

from paddle import _src
from paddle.fluid.contrib.decoder import beam_search_decoder
from paddle.fluid.contrib.decoder.beam_search_decoder import *
from paddle.fluid.contrib.decoder.beam_search_decoder import __all__

__getattr__ = _src.module_getattr(__name__)
