"""One definition for each operator, a folder a family. Importing this registers them all."""

import importlib
import pkgutil

from refluid.core.collection import promote_all, without_gc
from refluid.core.primitive import REGISTRY, lookup

with without_gc(then=promote_all):
    for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(_family.name)

__all__ = ["REGISTRY", "lookup"]
