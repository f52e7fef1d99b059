"""Where a program runs."""

import os
from collections.abc import Iterable
from functools import cache

import torch

from refluid.errors import EnforceNotMet

GPU_TYPE = "cuda"


class _Place:
    device: torch.device

    def _equals(self, other: object) -> bool:
        return isinstance(other, _Place) and repr(other) == repr(self)

    __eq__ = _equals

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return type(self).__name__


class CPUPlace(_Place):
    """The CPU, as the place of an executor or of a tensor."""

    device = torch.device("cpu")


class CUDAPinnedPlace(_Place):
    """Stands for the CPU: values stay in its ordinary memory."""

    device = torch.device("cpu")


class CUDAPlace(_Place):
    """The GPU numbered `device_id`. Under `refluid run --device cpu` it stands for the CPU."""

    def __init__(self, device_id: int) -> None:
        self._device_id = device_id
        if _gpus_are_the_cpu() and device_id >= 0:
            self.device = CPUPlace.device
            return
        if not 0 <= device_id < get_cuda_device_count():
            raise EnforceNotMet(
                f"CUDAPlace({device_id}) does not exist: PyTorch sees {get_cuda_device_count()} "
                "GPUs. Use CPUPlace() or `refluid run --device cpu`, or install a CUDA build of "
                "PyTorch on a machine with a GPU."
            )
        self.device = torch.device(GPU_TYPE, device_id)
        _keep_float32()

    def get_device_id(self) -> int:
        return self._device_id

    def __repr__(self) -> str:
        return f"CUDAPlace({self._device_id})"


def _gpus_are_the_cpu() -> bool:
    """With REFLUID_DEVICE=cpu a program sees one GPU, and any that it names is the CPU."""
    device = os.environ.get("REFLUID_DEVICE", "")
    if device not in ("", "cpu"):
        raise EnforceNotMet(f"REFLUID_DEVICE must be cpu or unset, not {device!r}")
    return device == "cpu"


@cache
def _keep_float32() -> None:
    """By default cuDNN rounds to 10 bits. This runs once, so that a script can allow that again."""
    torch.backends.cudnn.allow_tf32 = False


class Place(_Place):
    """A place that is chosen after it is made."""

    def __init__(self) -> None:
        self.set_place(CPUPlace())

    def set_place(self, place: _Place) -> None:
        self.device = place.device
        self._pinned = place._equals(CUDAPinnedPlace())

    def is_cpu_place(self) -> bool:
        return self.device.type == "cpu" and not self._pinned

    def is_cuda_pinned_place(self) -> bool:
        return self._pinned

    def is_gpu_place(self) -> bool:
        return self.device.type == GPU_TYPE

    def gpu_device_id(self) -> int:
        if not self.is_gpu_place():
            raise EnforceNotMet("this place is not a GPU")
        return self.device.index

    def __repr__(self) -> str:
        if self._pinned:
            return "CUDAPinnedPlace"
        return f"CUDAPlace({self.device.index})" if self.is_gpu_place() else "CPUPlace"


AnyPlace = CPUPlace | CUDAPinnedPlace | CUDAPlace | Place


def get_cuda_device_count() -> int:
    return 1 if _gpus_are_the_cpu() else torch.cuda.device_count()


def is_compiled_with_cuda() -> bool:
    """Whether there is a GPU to use. Scripts choose their place by it."""
    return _gpus_are_the_cpu() or torch.cuda.is_available()


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """That many CPU places, or as many as the environment variable CPU_NUM says."""
    return [CPUPlace()] * (device_count or int(os.environ.get("CPU_NUM", "1")))


def cuda_places(device_ids: int | Iterable[int] | None = None) -> list[CUDAPlace]:
    """The given GPUs, or those in FLAGS_selected_gpus, or all."""
    if device_ids is None:
        selected = os.environ.get("FLAGS_selected_gpus", "").replace(",", " ").split()
        device_ids = [*map(int, selected)] or range(max(get_cuda_device_count(), 1))
    return [CUDAPlace(i) for i in ([device_ids] if isinstance(device_ids, int) else device_ids)]


def cuda_pinned_places(device_count: int | None = None) -> list[CUDAPinnedPlace]:
    """That many places in the host's memory, or one for each of `cuda_places`."""
    return [CUDAPinnedPlace()] * (len(cuda_places()) if device_count is None else device_count)
