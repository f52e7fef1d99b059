"""Common arrangements of layers. Their layers are named after the network's `name`.

These arguments mean the same everywhere:

Args:
    input: The layer to read.
    name: The prefix of the names of its layers, and so of its parameters.
    act, gate_act, state_act: Objects of `paddle.v2.activation`. In a recurrence they are those of
        the candidate, the gates and the cell: Tanh, Sigmoid and Tanh by default.
    reverse: Go from the last row to the first. Outputs stay in the order of the inputs.
"""

from paddle import _src
from paddle._src.v2.networks import *

__getattr__ = _src.module_getattr(__name__)
