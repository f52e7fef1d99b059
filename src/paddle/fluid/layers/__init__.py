"""Every layer: a function that adds operators to the program, or in dygraph mode runs them.

In the examples, `layers` is this module. These arguments mean the same everywhere:

Args:
    name: A prefix for the names of the variables that the layer creates.
    act: The name of an activation to apply to the result, such as "relu".
    out: A variable to write the result to, in place of a new one.
    stop_gradient: Whether gradients end at the result.
    device: Does not change the result: every layer runs on the executor's place.
"""

from paddle._src.fluid.layers import *
from paddle._src.fluid.layers.control_flow import BlockGuard
from paddle._src.fluid.layers.detection import detection_map
from paddle._src.fluid.legacy.device import get_places
from paddle._src.fluid.legacy.parallel_do import ParallelDo
from paddle._src.fluid.legacy.readers import *
from paddle._src.fluid.legacy.removed import ListenAndServ, Recv, Send, upsampling_bilinear2d
from paddle.fluid.layers import (
    control_flow,
    detection,
    device,
    distributions,
    io,
    learning_rate_scheduler,
    loss,
    metric_op,
    nn,
    ops,
    sequence_lod,
    tensor,
    utils,
)
from paddle.fluid.layers import metric_op as metric

# isort: split
# Loading the module `rnn` hides the function of that name, which this brings back for good.
from paddle import _src
from paddle.fluid.layers.rnn import rnn

# Without this list, `import *` would also bring modules with names such as `io`.
__all__ = [name for name, value in globals().items() if callable(value) and name[0] != "_"]

__getattr__ = _src.module_getattr(__name__)
