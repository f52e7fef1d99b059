"""Metrics. A trainer reports each evaluator whose inputs are all in its network."""

from paddle.v2.absent import not_offered
from paddle.v2.evaluator.rows import *
from paddle.v2.evaluator.sequences import *

__getattr__ = not_offered(__name__)
