"""Operators as ONNX nodes, a file a family."""

import importlib
import pkgutil

from refluid.export.onnx.converters.registry import CONVERTERS

__all__ = ["CONVERTERS"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
