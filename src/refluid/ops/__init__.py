"""One definition for each operator, a file a family. Importing this registers them all."""

import importlib
import pkgutil

from refluid.ops.registry import REGISTRY, OpDef, Slot, lookup, operator
from refluid.ops.values import Ragged, TensorArray

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)

__all__ = ["REGISTRY", "OpDef", "Ragged", "Slot", "TensorArray", "lookup", "operator"]
