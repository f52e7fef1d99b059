"""Metrics. A trainer reports each evaluator whose inputs are all in its network."""

from paddle.v2.evaluator.rows import *
from paddle.v2.evaluator.sequences import *
