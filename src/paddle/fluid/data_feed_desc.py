"""The description of MultiSlot files that came before `Dataset`."""

from paddle import _src
from paddle._src.fluid.data.data_feed_desc import DataFeedDesc

__getattr__ = _src.module_getattr(__name__)
