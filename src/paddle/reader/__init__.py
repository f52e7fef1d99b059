"""A reader is a function that returns an iterable of samples. These make and combine readers."""

from paddle import _src
from paddle._src.reader.decorator import *
from paddle.reader import creator, decorator

__all__ = decorator.__all__

__getattr__ = _src.module_getattr(__name__)
