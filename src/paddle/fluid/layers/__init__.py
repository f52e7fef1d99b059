"""Every layer. The code is in files by subject, each of which lists its layers in `__all__`."""

from paddle.fluid.layers.activations import *
from paddle.fluid.layers.alignment import *
from paddle.fluid.layers.arithmetic import *
from paddle.fluid.layers.cells import *
from paddle.fluid.layers.control_flow import *
from paddle.fluid.layers.convolution import *
from paddle.fluid.layers.crf import *
from paddle.fluid.layers.decoding import *
from paddle.fluid.layers.dense import *
from paddle.fluid.layers.detection import *
from paddle.fluid.layers.drawing import *
from paddle.fluid.layers.encodings import *
from paddle.fluid.layers.gathering import *
from paddle.fluid.layers.image_norms import *
from paddle.fluid.layers.images import *
from paddle.fluid.layers.joining import *
from paddle.fluid.layers.learning_rate_scheduler import *
from paddle.fluid.layers.logic import *
from paddle.fluid.layers.losses import *
from paddle.fluid.layers.many_classes import *
from paddle.fluid.layers.metrics import *
from paddle.fluid.layers.norms import *
from paddle.fluid.layers.pooling import *
from paddle.fluid.layers.products import *
from paddle.fluid.layers.readers import *
from paddle.fluid.layers.recurrent import *
from paddle.fluid.layers.recurrent_units import *
from paddle.fluid.layers.reductions import *
from paddle.fluid.layers.sequence import *
from paddle.fluid.layers.shaping import *
from paddle.fluid.layers.slicing import *
from paddle.fluid.layers.stacked_lstm import *
from paddle.fluid.layers.variables import *

# isort: split
# Loading the module `rnn` hides the function of that name, which this brings back for good.
from paddle.fluid.layers.rnn import rnn

# Without this list, `import *` would also bring modules with names such as `io`.
__all__ = [name for name, value in globals().items() if callable(value) and name[0] != "_"]
