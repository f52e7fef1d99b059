"""Operators that own a block. Each function only decides whether the block runs."""

from torch import Tensor

from refluid.ops.registry import operator


@operator("Condition ->", unread=["X"], no_grad=True)
def while_(condition: Tensor) -> bool:
    """Repeat the block for as long as the condition holds."""
    return bool(condition.item())


@operator("Cond ->", unread=["Input"], no_grad=True)
def conditional_block(cond: list[Tensor], *, is_scalar_condition: bool = False) -> bool:
    """Run the block if the one condition is true, or else if no input is empty."""
    if is_scalar_condition:
        return bool(cond[0].item())
    return all(each.numel() for each in cond)
