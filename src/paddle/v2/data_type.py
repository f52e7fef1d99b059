"""What a data layer takes from each sample: an item, a list of items, or a list of such lists.

One argument means the same everywhere:

Args:
    seq_type: Which of those three it is: 0, 1 or 2, as in `SequenceType`.
"""

from paddle import _src
from paddle._src.v2.data_type import *

__getattr__ = _src.module_getattr(__name__)
