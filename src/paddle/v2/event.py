"""What a trainer tells its event handler. Passes and batches count from 0."""

from paddle import _src
from paddle._src.v2.event import *

__getattr__ = _src.module_getattr(__name__)
