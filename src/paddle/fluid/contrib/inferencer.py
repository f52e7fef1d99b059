"""The home of `fluid.inferencer` from September 2018."""

from paddle.fluid.inferencer import *
