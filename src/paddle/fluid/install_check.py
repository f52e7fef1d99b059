"""Tells whether the installation works."""

from paddle import _src
from paddle._src.fluid.contrib.install_check import run_check

__getattr__ = _src.module_getattr(__name__)
