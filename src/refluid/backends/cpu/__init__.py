"""Kernels for float32 on the CPU. They check and share out the work, and `routines` does it."""

from refluid.backends.cpu import (
    attention,
    bfloat16,
    convolution,
    crf,
    dropout,
    embedding_bags,
    linear,
    normalization,
    pipelines,
    pointwise,
    pooling,
    rnn,
    softmax,
    suppression,
    updates,
    window_maxima,
)

__all__ = [
    "attention",
    "bfloat16",
    "convolution",
    "crf",
    "dropout",
    "embedding_bags",
    "linear",
    "normalization",
    "pipelines",
    "pointwise",
    "pooling",
    "rnn",
    "softmax",
    "suppression",
    "updates",
    "window_maxima",
]
