"""The code behind the public modules of `paddle`, which only re-export it."""

from paddle._src.missing import module_getattr
