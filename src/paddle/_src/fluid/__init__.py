"""The Fluid API."""

import gc

from refluid.core.collection import promote_all, without_gc

# Torch makes most of the heap. Until a full collection has counted it, another is soon due, and
# would stall some later step.
with without_gc(then=gc.collect):
    import torch

with without_gc(then=promote_all):
    import refluid.compiler
    from paddle._src.fluid import layers, optimizer
