"""What old scripts use and NumPy, Pillow, protobuf and Python have since removed."""

import collections.abc
import sys
import time
from collections.abc import Callable
from functools import wraps
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from paddle._src.old_protobuf import OldProtobufFinder


def _text_size(draw: ImageDraw.ImageDraw, text: str, font: Any = None, **options: Any) -> Any:
    return draw.textbbox((0, 0), text, font, **options)[2:]


_REMOVED: dict[ModuleType | type, dict[str, object]] = {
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
        "sctypes": {
            "int": [np.int8, np.int16, np.int32, np.int64],
            "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
            "float": [np.float16, np.float32, np.float64, np.longdouble],
            "complex": [np.complex64, np.complex128, np.clongdouble],
            "others": [bool, object, bytes, str, np.void],
        },
        "trapz": np.trapezoid,
    },
    Image: {"ANTIALIAS": Image.Resampling.LANCZOS},
    ImageDraw.ImageDraw: {"textsize": _text_size},
    collections: {
        name: getattr(collections.abc, name)
        for name in ("Callable", "Iterable", "Mapping", "MutableMapping", "Sequence")
    },
    time: {"clock": time.process_time},
}

# Packages that are written for today's NumPy, and may count on its refusal of ragged lists.
_CURRENT_PACKAGES = {
    *("matplotlib", "numba", "numpy", "paddle", "pandas", "refluid", "scipy", "sklearn", "torch"),
}


def _taking_ragged_lists(function: Callable[..., Any]) -> Callable[..., Any]:
    """As it was until NumPy 1.24: a first argument of unequal lengths is an array of objects."""

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        try:
            return function(*args, **options)
        except ValueError as error:
            caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            is_ragged = len(args) == 1 and "inhomogeneous shape" in str(error)
            if not is_ragged or options.get("dtype") is not None or caller in _CURRENT_PACKAGES:
                raise
        return function(np.asanyarray(args[0], object), **options)

    return call


def is_restored(module: ModuleType, name: str) -> bool:
    return name in _REMOVED.get(module, ())


def restore() -> None:
    """Put each name back, as an alias of what replaced it."""
    for module, names in _REMOVED.items():
        for name, value in names.items():
            if name not in vars(module):
                setattr(module, name, value)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), OldProtobufFinder)
    # Numba knows these by their identities, as they were when Numba was imported.
    if "numba" not in sys.modules:
        for name in "array", "asarray", "copy", "shape":
            vars(np)[name] = _taking_ragged_lists(getattr(np, name))
