"""The clips of 1.5 to 1.7, which scripts gave to `minimize`."""

from typing import Any

from paddle._src.fluid.optimizer.clip import (
    GradientClipByGlobalNorm,
    GradientClipByNorm,
    GradientClipByValue,
)

__all__ = ["GradClipByGlobalNorm", "GradClipByNorm", "GradClipByValue"]


class GradClipByValue(GradientClipByValue):
    """Keeps each element in [min_value, max_value]. With one of them, the range is symmetric."""

    def __init__(self, min_value: float | None, max_value: float | None = None) -> None:
        if max_value is not None:
            super().__init__(max_value, min_value)
        elif min_value is not None:
            super().__init__(abs(min_value))
        else:
            raise TypeError("GradClipByValue needs min_value or max_value")


class GradClipByNorm(GradientClipByNorm):
    """Shrinks each gradient on its own to a norm of at most `clip_norm`."""


class GradClipByGlobalNorm(GradientClipByGlobalNorm):
    """Shrinks all gradients by one factor. The norm has their dtype, whatever `dtype` says."""

    def __init__(self, max_global_norm: float, dtype: Any = "float32") -> None:
        super().__init__(max_global_norm)
