"""The layers. Each call adds a node to the graph, and returns it for other layers to take.

A layer gives rows of `size` values: one for each sample, or for each step of a sequence. An image
is a row of flattened channels, lines and columns. In the examples, `paddle` is `paddle.v2`, and
`layer`, `networks` and `data_type` are its modules. These arguments mean the same everywhere:

Args:
    input: The layer to read. Where it says so, a list of layers.
    name: The layer's name, unique in its network. Its parameters are named after it.
    act: An object of `paddle.v2.activation`, applied after the bias. Linear unless it says so.
    param_attr: The `attr.Param` of the weights.
    bias_attr: The `attr.Param` of the bias, True for one that starts at zero, or False for none.
    layer_attr: An `attr.Extra`, for dropout and error clipping.
    num_channels: The channels of the input images, if the input layer does not know them.
    coeff: A cost's factor in the gradient. The cost that is reported stays as it is.
"""

from paddle import _src
from paddle._src.v2.layer import *

__getattr__ = _src.module_getattr(__name__)
