"""Kernels for float32 on the CPU. They check and share out the work, and `routines` does it."""

from refluid.backends.cpu import (
    attention,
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
