"""Row-sparse gradients."""

from typing import NamedTuple

import torch
from torch import Tensor

from refluid.core.checks import check_range, check_shape


class SparseRows(NamedTuple):
    """A tensor of `height` rows: zeros, plus `values[i]` in row `ids[i]`. Ids may repeat."""

    ids: Tensor
    values: Tensor
    height: int

    def check(self) -> None:
        check_shape("the ids of a sparse gradient", self.ids, len(self.values))
        # A lookup has checked the ids. Looking again guards native code, but would stall a device.
        if self.ids.is_cpu:
            check_range("row id", self.ids, self.height)

    def merged(self) -> "SparseRows":
        """The same tensor, with rising ids that do not repeat."""
        self.check()
        ids, places = self.ids.unique(return_inverse=True)
        return SparseRows(ids, _summed(places, self.values, len(ids)), self.height)

    def row_totals(self) -> Tensor:
        """The sum of each id's rows, and perhaps rows of zeros: counting ids stalls a device."""
        if self.ids.is_cpu:
            return self.merged().values
        self.check()
        ids, order = self.ids.sort()
        return _summed(torch.searchsorted(ids, ids), self.values[order], len(ids))

    def dense(self) -> Tensor:
        self.check()
        return _summed(self.ids, self.values, self.height)


def _summed(ids: Tensor, values: Tensor, height: int) -> Tensor:
    return values.new_zeros(height, *values.shape[1:]).index_add_(0, ids, values)
