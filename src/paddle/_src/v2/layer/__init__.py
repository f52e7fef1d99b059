"""The layers. Each call adds a node to the graph, and returns it for other layers to take."""

from paddle._src.v2.config_base import LayerOutput
from paddle._src.v2.layer.arithmetic import *
from paddle._src.v2.layer.basic import *
from paddle._src.v2.layer.convolution_terms import *
from paddle._src.v2.layer.costs import *
from paddle._src.v2.layer.detection import *
from paddle._src.v2.layer.generation import *
from paddle._src.v2.layer.groups import *
from paddle._src.v2.layer.images import *
from paddle._src.v2.layer.products import *
from paddle._src.v2.layer.projections import *
from paddle._src.v2.layer.recurrences import *
from paddle._src.v2.layer.resampling import *
from paddle._src.v2.layer.sequences import *
from paddle._src.v2.layer.structured import *
from paddle._src.v2.layer.volumes import *
