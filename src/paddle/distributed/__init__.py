"""Starts the processes of a training job: see `launch` and `launch_ps`."""

from paddle import _src

__getattr__ = _src.module_getattr(__name__)
