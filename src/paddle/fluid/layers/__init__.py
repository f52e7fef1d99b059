"""Every layer. The code is in files by subject, each of which lists its layers in `__all__`."""

from paddle.fluid.layers.activations import *
from paddle.fluid.layers.alignment import *
from paddle.fluid.layers.arithmetic import *
from paddle.fluid.layers.control_flow import *
from paddle.fluid.layers.crf import *
from paddle.fluid.layers.dense import *
from paddle.fluid.layers.drawing import *
from paddle.fluid.layers.encodings import *
from paddle.fluid.layers.gathering import *
from paddle.fluid.layers.joining import *
from paddle.fluid.layers.logic import *
from paddle.fluid.layers.losses import *
from paddle.fluid.layers.many_classes import *
from paddle.fluid.layers.metrics import *
from paddle.fluid.layers.norms import *
from paddle.fluid.layers.products import *
from paddle.fluid.layers.recurrent import *
from paddle.fluid.layers.recurrent_units import *
from paddle.fluid.layers.reductions import *
from paddle.fluid.layers.sequence import *
from paddle.fluid.layers.shaping import *
from paddle.fluid.layers.slicing import *
from paddle.fluid.layers.variables import *
