"""Operators that look inside a row-sparse gradient."""

from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.sparse import SparseRows
from refluid.errors import EnforceNotMet
from refluid.ir import VarSpec


def _sparse(x: Tensor | SparseRows) -> SparseRows:
    if not isinstance(x, SparseRows):
        raise EnforceNotMet("X must be SELECTED_ROWS, such as the gradient of a sparse embedding")
    return x


@operator("X -> Out", infer=lambda x: x, no_grad=True)
def merge_selected_rows(x: Tensor | SparseRows) -> Tensor | SparseRows:
    """Sum the rows of each id. They come in rising order, unless no id repeats."""
    given = _sparse(x)
    merged = given.merged()
    return merged if len(merged.ids) < len(given.ids) else given


def _values_shape(x: VarSpec) -> VarSpec:
    return x.with_shape(-1, *x.shape[1:])


@operator("X -> Out", infer=_values_shape, no_grad=True)
def get_tensor_from_selected_rows(x: Tensor | SparseRows) -> Tensor:
    return _sparse(x).values
