"""Runs a `command` rule as a kernel."""

from array import array
from collections.abc import Sequence

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import launch


class Immediate:
    """A `Recorder` that takes tensors in place of Refs, and runs each launch at once."""

    def __init__(self) -> None:
        self._alive: list[object] = []
        self._flag = array("q", [0])
        self.refused = self._flag.buffer_info()[0]

    @property
    def has_refused(self) -> bool:
        return bool(self._flag[0])

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        self._alive.append(tensor := torch.empty(shape, dtype=dtype, device="cpu"))
        return tensor

    def launch(self, chains: Sequence[bytes], extra_scratch: int = 0) -> None:
        if not self._flag[0]:
            launch(chains, extra_scratch)

    def keep(self, *owners: object) -> None:
        self._alive += owners

    def owns(self, tensor: Tensor) -> bool:
        return False
