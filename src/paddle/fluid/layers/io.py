"""The layers that 1.8.5 kept in `layers.io`."""

from paddle.fluid.layers.variables import data
