"""Names that old scripts use and that NumPy, Pillow and Python have since removed."""

import collections.abc
import time
from types import ModuleType

import numpy as np
from PIL import Image

_REMOVED: dict[ModuleType, dict[str, object]] = {
    np: {
        "complex": complex,
        "float": float,
        "int": int,
        "object": object,
        "str": str,
        "Inf": np.inf,
        "NaN": np.nan,
        "infty": np.inf,
        "float_": np.float64,
        "int0": np.intp,
        "mat": np.asmatrix,
        "product": np.prod,
        "trapz": np.trapezoid,
    },
    Image: {"ANTIALIAS": Image.Resampling.LANCZOS},
    collections: {
        name: getattr(collections.abc, name)
        for name in ("Callable", "Iterable", "Mapping", "MutableMapping", "Sequence")
    },
    time: {"clock": time.process_time},
}


def restore() -> None:
    """Put each name back, as an alias of what replaced it."""
    for module, names in _REMOVED.items():
        for name, value in names.items():
            vars(module).setdefault(name, value)
