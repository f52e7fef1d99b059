"""Launches Triton kernels, and imports Triton when the first one runs."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from refluid.core.transfers import level_array
from refluid.ir import Level
from refluid.ir.caching import cached_property

Grid = tuple[int, ...]

# More stages would let Triton load ahead of the barrier that makes a load safe.
_OPTIONS = {"num_stages": 1, "enable_fp_fusion": True}


@cache
def has_triton() -> bool:
    return find_spec("triton") is not None


class TritonKernel:
    """A function in `kernels`, named as "module.function", or one that `source()` generates."""

    def __init__(self, source: str | Callable[[], Any]) -> None:
        self._source = source

    @cached_property
    def function(self) -> Any:
        if not isinstance(self._source, str):
            return self._source()
        module, name = self._source.split(".")
        return getattr(import_module(f"refluid.backends.cuda.kernels.{module}"), name)

    def __call__(self, grid: Grid, *args: Any, num_warps: int = 4, **constants: Any) -> None:
        """The first argument is a tensor. Only the grid's first size may be over 65,535."""
        if all(grid):
            run(self.function, grid, args, _OPTIONS | constants | {"num_warps": num_warps})


def run(function: Any, grid: Grid, args: tuple[Any, ...], options: dict[str, Any]) -> None:
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device_of(args[0]):
        function[grid](*args, **options)


def cdiv(size: int, block: int) -> int:
    return -(-size // block)


def block_size(size: int, most: int, least: int = 1) -> int:
    """The power of two that covers `size`, within the limits."""
    return max(least, min(most, 1 << max(size - 1, 0).bit_length()))


def offsets_on(level: Level, device: torch.device) -> Tensor:
    return level_array(level, "offsets", device)
