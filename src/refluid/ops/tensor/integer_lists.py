"""Sizes and indices that an operator takes either as an attribute or as tensors."""

from collections.abc import Sequence

from torch import Tensor

from refluid.core.transfers import to_host


def int_list(
    attribute: Sequence[int], whole: Tensor | None, parts: list[Tensor] | None
) -> list[int]:
    """A list that may be given as an attribute, as one tensor, or as a tensor for each item."""
    if whole is not None:
        return to_host(whole).reshape(-1).tolist()
    return [int(to_host(part).item()) for part in parts] if parts else list(attribute)
