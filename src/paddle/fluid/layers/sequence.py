"""Layers that work along each sequence."""

from paddle.fluid.framework import Variable
from paddle.fluid.layer_helper import emit

__all__ = ["sequence_pool"]


def sequence_pool(
    input: Variable, pool_type: str, is_test: bool = False, pad_value: float = 0.0
) -> Variable:
    """Pool each sequence to one row: its average, sum, sqrt, max, first or last.

    >>> words = fluid.data("words", [None, 8], lod_level=1)
    >>> sequence_pool(words, "max").lod_level
    0
    """
    pooltype = pool_type.upper()
    return emit("sequence_pool", X=input, pooltype=pooltype, pad_value=pad_value, is_test=is_test)
