"""Metrics. A trainer reports each evaluator whose inputs are all in its network.

Call one before making the trainer. These arguments mean the same everywhere:

Args:
    input: The layer to judge or to print.
    label: The layer with the right answers.
    weight: A layer of size 1, with how much each row counts.
    name: Its key in an event's `metrics`, or the prefix of its keys.
"""

from paddle import _src
from paddle._src.v2.evaluator import *

__getattr__ = _src.module_getattr(__name__)
