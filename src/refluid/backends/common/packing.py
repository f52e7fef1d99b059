"""What kernels keep with a weight that `prepack` has promised will not change."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from refluid.core.dispatch import needs_grad
from refluid.ops.rnn.cells import gru_matrices
from refluid.ops.state.storage import prepack

T = TypeVar("T")
_PACKED = "_refluid_packed"


class _Packed(NamedTuple):
    # Layouts are made from this and not from the alias, which they would keep alive for ever.
    original: Tensor
    layouts: dict[Hashable, Any]


@prepack.kernel()
def packed(weight: Tensor) -> Tensor:
    """An alias, so that the weight's other readers find nothing kept."""
    alias = weight.view_as(weight) if needs_grad(weight) else weight.detach()
    setattr(alias, _PACKED, _Packed(weight, {}))
    return alias


def is_packed(weight: Tensor) -> bool:
    return hasattr(weight, _PACKED)


def memoized(weight: Tensor, make: Callable[[Tensor], T], key: Hashable = None) -> T:
    """`make(weight)`, once for each key if the weight is packed. The default key is `make`."""
    kept = getattr(weight, _PACKED, None)
    if kept is None:
        return make(weight)
    key = key or make
    if (layout := kept.layouts.get(key)) is None:
        layout = kept.layouts.setdefault(key, make(kept.original))
    return layout


@gru_matrices.kernel(when=is_packed)
def _gru_matrices(weight: Tensor) -> tuple[Tensor, ...]:
    return memoized(weight, _packed_gru_matrices)


def _packed_gru_matrices(weight: Tensor) -> tuple[Tensor, ...]:
    return tuple(map(packed, gru_matrices.reference(weight)))
