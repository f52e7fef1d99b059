"""Grouping a reader's samples into batches."""

from paddle.batch import batch

__all__ = ["batch"]
