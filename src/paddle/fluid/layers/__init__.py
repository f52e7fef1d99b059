"""Every layer. The code is in files by subject, each of which lists its layers in `__all__`."""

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
