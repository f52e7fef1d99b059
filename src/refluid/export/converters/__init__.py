"""Operators as ONNX nodes, a file a family."""

from refluid.export.converters import dense, images, pointwise, recurrent, sequence, shapes
from refluid.export.converters.table import CONVERTERS

__all__ = ["CONVERTERS", "dense", "images", "pointwise", "recurrent", "sequence", "shapes"]
