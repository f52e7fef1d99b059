"""The Fluid API."""

from refluid.core.collection import without_gc

# Importing torch makes a great many objects, which the collector would search again and again.
with without_gc(then_collect=True):
    import refluid.compiler
