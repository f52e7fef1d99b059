"""The layers that 1.8.5 kept in `layers.metric_op`."""

from paddle.fluid.layers.metrics import accuracy, auc
