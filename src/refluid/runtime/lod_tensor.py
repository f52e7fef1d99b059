"""The tensor that scripts feed, fetch and find in a scope."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike

from refluid.core.modes import default_modes
from refluid.core.sparse import SparseRows
from refluid.core.values import VAR_TYPES, Ragged, describe, moved
from refluid.errors import EnforceNotMet, Unsupported
from refluid.ir import NO_LOD, LoD, VarType
from refluid.runtime.places import Place

_versions = itertools.count()


class LoDTensor:
    """An array with its LoD. In a scope it is the variable itself, so a handle to it stays live.

    Forked readers call `set` and the LoD methods, which therefore start no threads.
    """

    __slots__ = ("type", "value", "version")

    def __init__(self, recursive_sequence_lengths: Iterable[Iterable[int]] = ()) -> None:
        self.assign(None, LoD.from_lengths(recursive_sequence_lengths))

    @classmethod
    def wrap(cls, value: Any, lod: LoD = NO_LOD) -> "LoDTensor":
        tensor = cls.__new__(cls)
        tensor.assign(value, lod)
        return tensor

    def assign(self, value: Any, lod: LoD = NO_LOD) -> None:
        """Take a run-time value that nothing else refers to."""
        self.value = Ragged(value, lod)
        # What a plan is compiled for.
        self.type = (value.dtype, value.shape) if isinstance(value, torch.Tensor) else type(value)
        self.bump_version()

    def value_on(self, device: torch.device) -> Ragged:
        """Move the value to a device, where it stays. It keeps its numbers, and so its version."""
        rows, lod = self.value
        if (there := moved(rows, device)) is not rows:
            self.value = Ragged(there, lod)
        return self.value

    def bump_version(self) -> None:
        """Record a change. No two states of any tensors have the same version."""
        self.version = next(_versions)

    @default_modes
    def set(self, array: ArrayLike, place: object = None, zero_copy: bool = False) -> None:
        """Copy an array in, or with `zero_copy` share a contiguous one. The LoD stays."""
        values = np.asarray(array) if zero_copy else np.array(array, order="C")
        values = np.require(values, requirements=["C", "A", "W"])
        VarType.of(values.dtype)
        self.assign(torch.from_numpy(np.atleast_1d(values)), self.value.lod)

    def set_lod(self, lod: Iterable[Iterable[int]]) -> None:
        """Set the LoD as offsets."""
        self.assign(self.value.rows, LoD.from_offsets(lod))

    def set_recursive_sequence_lengths(
        self, recursive_sequence_lengths: Iterable[Iterable[int]]
    ) -> None:
        """Set the LoD as lengths."""
        self.assign(self.value.rows, LoD.from_lengths(recursive_sequence_lengths))

    def lod(self) -> list[list[int]]:
        return self.value.lod.offsets()

    def recursive_sequence_lengths(self) -> list[list[int]]:
        return self.value.lod.lengths()

    def has_valid_recursive_sequence_lengths(self) -> bool:
        lod = self.value.lod
        return not lod or lod.innermost.total == self.shape()[0]

    def shape(self) -> list[int]:
        return list(self._tensor().shape) if self._is_initialized() else [0]

    _get_dims = get_dims = shape

    def get_float_element(self, index: int) -> float:
        return float(self._tensor().reshape(-1)[index])

    def _place(self) -> Place:
        place = Place()
        place.device = self._tensor().device
        return place

    def _is_initialized(self) -> bool:
        return self.value.rows is not None

    def _dtype(self) -> VarType:
        return VAR_TYPES[self._tensor().dtype]

    def _clear(self) -> None:
        self.assign(None)

    def _tensor(self) -> torch.Tensor:
        value = self.value.rows
        if isinstance(value, SparseRows):
            return value.dense()
        if not isinstance(value, torch.Tensor):
            raise EnforceNotMet(f"the tensor has no numbers to read: it is {describe(value)}")
        return value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if not self._is_initialized():
            return np.empty(0, dtype or np.float32)
        return np.array(self._tensor().numpy(force=True), dtype=dtype, order="C")

    def __getitem__(self, index: Any) -> "LoDTensor":
        part = LoDTensor()
        part.set(np.asarray(self)[index])
        return part

    def __getstate__(self) -> tuple[np.ndarray | None, list[list[int]]]:
        return (np.asarray(self) if self._is_initialized() else None), self.lod()

    def __setstate__(self, state: tuple[np.ndarray | None, list[list[int]]]) -> None:
        array, offsets = state
        self.assign(None, LoD.from_offsets(offsets))
        if array is not None:
            self.set(array)

    def __repr__(self) -> str:
        return f"LoDTensor(lod={self.lod()}, shape={self.shape()},\n{np.asarray(self)})"


class ScopeTensor(LoDTensor):
    """The tensor of a scope's variable, every change of which must be recorded."""

    __slots__ = ()

    def set(self, array: ArrayLike, place: object = None, zero_copy: bool = False) -> None:
        if zero_copy:
            raise Unsupported("zero_copy=True is for tensors that are fed, not a scope's variables")
        super().set(array, place)


class LoDTensorArray(list[LoDTensor]):
    """A tensor array that is fed or fetched."""

    def append(self, tensor: LoDTensor) -> None:
        """Add a tensor as it is now."""
        if not isinstance(tensor, LoDTensor):
            raise TypeError(f"a LoDTensorArray holds LoDTensors, not {type(tensor).__name__}")
        super().append(LoDTensor.wrap(*tensor.value))
