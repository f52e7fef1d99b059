"""Kernels for float32 on CUDA. They check and launch, and the Triton code is in `kernels`."""

from refluid.backends.cuda import (
    attention,
    crf,
    dropout,
    foreach,
    pointwise,
    rnn,
    sequences,
    sparse,
    windows,
)

__all__ = [
    "attention",
    "crf",
    "dropout",
    "foreach",
    "pointwise",
    "rnn",
    "sequences",
    "sparse",
    "windows",
]
