"""What a trainer tells its event handler. Passes and batches count from 0.

These fields mean the same in every event:

Args:
    pass_id, batch_id: The number of the pass, and of the batch in it.
    evaluator: A function that computes the event's `metrics`.
    gm: Its `getLayerOutputs(names)` gives the last batch's outputs of the layers that were named.
"""

from paddle import _src
from paddle._src.v2.event import *

__getattr__ = _src.module_getattr(__name__)
