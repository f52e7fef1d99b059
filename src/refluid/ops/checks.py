"""Run-time checks and conversions that many operators share."""

from collections.abc import Sequence

from torch import Tensor

from refluid.errors import EnforceNotMet
from refluid.kernels import to_host
from refluid.kernels.checks import check_range


def check_indices(what: str, indices: Tensor, size: int, ignored: int | None = None) -> None:
    """Refuse indices that are not integers in [0, size), and show one of them."""
    indices = to_host(indices)
    try:
        check_range(what, indices, size)
    except EnforceNotMet:
        if ignored is None:
            raise
        check_range(what, indices[indices != ignored], size)


def integers(
    attribute: Sequence[int], whole: Tensor | None, parts: list[Tensor] | None
) -> list[int]:
    """A list that may be given as an attribute, as one tensor, or as a tensor for each item."""
    if whole is not None:
        return to_host(whole).reshape(-1).tolist()
    return [int(to_host(part).item()) for part in parts] if parts else list(attribute)
