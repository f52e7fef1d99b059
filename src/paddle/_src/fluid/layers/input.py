"""The input layers that stand in `fluid` itself. They differ from those in `fluid.layers`."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import checked
from paddle._src.fluid.layers.nn.linear import embedding_lookup
from paddle._src.fluid.layers.tensor.indexing import encode_ids


@checked(name=(bytes, str), shape=(list, tuple))
def data(
    name: str, shape: Sequence[int | None], dtype: Any = "float32", lod_level: int = 0
) -> Variable:
    """A variable to feed. Each feed must have this dtype and shape; None or -1 is any size."""
    return LayerHelper("data", name=name).create_global_variable(
        name=name,
        shape=shape,
        dtype=dtype,
        lod_level=lod_level,
        stop_gradient=True,
        is_data=True,
        need_check_feed=True,
    )


@checked(input=("int64",))
def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """A row of a new table for each id, on a new last axis."""
    options = is_sparse, is_distributed, padding_idx, param_attr, dtype
    return embedding_lookup("lookup_table_v2", input, size, *options)


def one_hot(input: Variable, depth: int | Variable, allow_out_of_range: bool = False) -> Variable:
    """A row of `depth` zeros for each id, with a one at the id, on a new last axis."""
    return encode_ids("one_hot_v2", input, depth, allow_out_of_range)
