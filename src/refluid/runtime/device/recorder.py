"""Watches a plan's ATen calls for what a CUDA graph cannot hold, and keeps its uploads."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from refluid.core.modes import Observer
from refluid.core.transfers import keeping_level_arrays

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_ALLOCATING = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty)
# These read or upload something inside their kernels, and carry no tag that says so.
_WAITING = (aten._ctc_loss, aten._cudnn_ctc_loss, aten._linalg_check_errors, aten.lift_fresh)
_WAITING_TAGS = frozenset({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})


class Recorder(Observer):
    """It sees a run twice: a warm-up that really runs, and then the capture.

    The capture takes each upload from the warm-up, so this must live as long as the graph.
    `obstacle` says why there can be no graph. In a capture it is raised before CUDA sees the call,
    since a capture that CUDA itself refuses may leave the allocator and the generator unusable.
    """

    def __init__(self) -> None:
        super().__init__()
        self.obstacle: str | None = None
        self.launches = 0
        self._capturing = False
        self._uploads: dict[Hashable, Tensor] = {}
        self._level_arrays: dict[Hashable, Tensor] = {}

    @contextmanager
    def watching(self, capturing: bool) -> Iterator[None]:
        self._capturing = capturing
        with self, keeping_level_arrays(self._level_arrays):
            yield

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        target = kwargs.get("device")
        if all(each.is_cpu for each in tensors) and (target is None or target.type == "cpu"):
            if torch.Tag.nondeterministic_seeded in function.tags:
                self._refuse(f"{function} draws random numbers on the host")
            if self._capturing and kwargs.get("pin_memory"):  # Nothing is uploaded from it.
                kwargs = kwargs | {"pin_memory": False}
        elif function is aten._to_copy.default and args[0].is_cpu:
            return self._upload(args[0], kwargs)
        elif _waits(function, args, kwargs) or _may_coalesce(function, tensors):
            self._refuse(f"{function} makes the host wait for the device")
        elif not (function.is_view or function.overloadpacket in _ALLOCATING):
            self.launches += 1
        return function(*args, **kwargs)

    def _upload(self, source: Tensor, options: dict[str, Any]) -> Tensor:
        numbers = source.detach().flatten().clone().view(torch.uint8).numpy().tobytes()
        key = numbers, source.dtype, source.shape, options.get("dtype"), options["device"]
        if key not in self._uploads:
            if self._capturing:
                self._refuse("what it uploads changes from run to run")
            self._uploads[key] = aten._to_copy.default(source, **options)
        return self._uploads[key].clone()  # The operator may write to it.

    def _refuse(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle
        if self._capturing:
            raise RuntimeError(obstacle)


def _may_coalesce(function: Any, tensors: list[Tensor]) -> bool:
    """Arithmetic on a sparse tensor may count its distinct indices."""
    return not function.is_view and any(each.is_sparse for each in tensors)


def _waits(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    packet = function.overloadpacket
    if packet is aten._to_copy:
        return kwargs.get("device", args[0].device) != args[0].device
    if packet is aten.copy_:
        return args[0].device != args[1].device
    if packet in _INDEXING:
        indices = [index for index in args[1] if index is not None]
        masks = any(index.dtype in (torch.bool, torch.uint8) for index in indices)
        return masks or any(each.is_cpu for each in (args[0], *indices, *args[2:3]))
    if function in (aten.masked_fill.Tensor, aten.masked_fill_.Tensor):
        return not args[2].is_cpu  # The kernel takes the value as a scalar.
    sized = kwargs.get("output_size") is not None
    return packet in _WAITING or not (sized or _WAITING_TAGS.isdisjoint(function.tags))
