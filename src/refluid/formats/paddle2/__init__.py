"""Rewrites the programs of PaddlePaddle 2.0 to 2.6 in Fluid's operators, as they load."""

from refluid.formats.paddle2 import arithmetic, detection, indexing, layers, shapes  # noqa: F401
from refluid.formats.paddle2.translation import translate

__all__ = ["translate"]
