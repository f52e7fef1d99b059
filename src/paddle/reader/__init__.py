"""A reader is a function that returns an iterable of samples. These make and combine readers."""

from paddle.reader import creator, decorator
from paddle.reader.decorator import *

__all__ = decorator.__all__
