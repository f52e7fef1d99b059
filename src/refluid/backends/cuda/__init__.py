"""Kernels for float32 on CUDA. They check and launch, and the Triton code is in `kernels`."""

from refluid.backends.cuda import attention, foreach, sequences

__all__ = ["attention", "foreach", "sequences"]
