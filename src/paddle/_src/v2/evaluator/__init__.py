"""Metrics. A trainer reports each evaluator whose inputs are all in its network."""

from paddle._src.v2.evaluator.printers import *
from paddle._src.v2.evaluator.rows import *
from paddle._src.v2.evaluator.sequences import *
