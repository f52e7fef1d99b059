"""What a data layer takes from each sample: an item, a list of items, or a list of such lists."""

from paddle import _src
from paddle._src.v2.data_type import *

__getattr__ = _src.module_getattr(__name__)
