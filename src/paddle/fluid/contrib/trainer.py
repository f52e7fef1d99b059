"""The home of `fluid.trainer` from September 2018."""

from paddle.fluid.trainer import *
