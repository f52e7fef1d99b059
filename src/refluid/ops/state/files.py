"""Operators that write and read files. A program that was read from bytes cannot hold one."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from refluid.core.primitive import Primitive, Tag, operator
from refluid.core.sparse import SparseRows
from refluid.core.values import TORCH_DTYPES, Ragged
from refluid.errors import require
from refluid.formats.folder import Writer, open_saved, save_file
from refluid.formats.tensors import (
    LoDArray,
    SelectedRowsData,
    read_separate,
    read_tensor,
    write_selected_rows,
    write_tensor,
)
from refluid.ir import NO_LOD, VarSpec


def _to_array(x: Tensor, as_fp16: bool) -> np.ndarray:
    return (x.half() if as_fp16 else x).numpy(force=True)


def _to_value(stored: LoDArray, as_fp16: bool, device: torch.device) -> Ragged:
    return Ragged(
        torch.from_numpy(stored[0]).to(device, torch.half if as_fp16 else None), stored[1]
    )


def _write(path: str, overwrite: bool, writer: Writer) -> None:
    require(overwrite or not Path(path).exists(), f"{path} exists, and overwrite is off")
    save_file(path, writer)


@operator("X ->", no_grad=True, tags={Tag.EFFECT})
def save(
    x: Ragged | SparseRows, *, file_path: str, overwrite: bool = True, save_as_fp16: bool = False
) -> None:
    """Write one tensor with its LoD, or one set of sparse rows."""
    rows, lod = x if isinstance(x, Ragged) else Ragged(x)
    if isinstance(rows, SparseRows):
        data = SelectedRowsData(
            rows.ids.numpy(force=True), rows.height, _to_array(rows.values, False)
        )
        _write(file_path, overwrite, partial(write_selected_rows, sparse=data))
    else:
        array = _to_array(rows, save_as_fp16)
        _write(file_path, overwrite, partial(write_tensor, array=array, lod=lod))


@operator("X ->", no_grad=True, refuses={"save_to_memory": False}, tags={Tag.EFFECT})
def save_combine(
    xs: list[Ragged], *, file_path: str, overwrite: bool = True, save_as_fp16: bool = False
) -> None:
    """Write tensors end to end, in the order given."""

    def write(file: IO[bytes]) -> None:
        for rows, lod in xs:
            write_tensor(file, _to_array(rows, save_as_fp16), lod)

    _write(file_path, overwrite, write)


@operator("-> Out", tags={Tag.EFFECT})
def load(
    *,
    file_path: str,
    load_as_fp16: bool = False,
    seek: int = -1,
    shape: Sequence[int] = (),
    device: torch.device,
) -> Ragged:
    """Read what `save` wrote, or the part of that `shape` which starts at the element `seek`."""
    with open_saved(Path(file_path).parent, Path(file_path).name) as file:
        array, lod = read_separate(file, file_path)
    if seek != -1:
        end = seek + math.prod(shape)
        fits = seek >= 0 and min(shape, default=-1) >= 0 and end <= array.size
        require(fits, f"{file_path} has no part of shape {list(shape)} at element {seek}")
        array, lod = array.reshape(-1)[seek:end].reshape(shape), NO_LOD
    return _to_value((array, lod), load_as_fp16, device)


@operator("-> Out", refuses={"model_from_memory": False}, tags={Tag.EFFECT})
def load_combine(
    *, file_path: str, load_as_fp16: bool = False, device: torch.device
) -> list[Ragged]:
    """Read all the tensors that `save_combine` wrote."""
    values = []
    with open_saved(Path(file_path).parent, Path(file_path).name) as file:
        while file.read(1):
            file.seek(-1, 1)
            values.append(_to_value(read_tensor(file, file_path), load_as_fp16, device))
    return values


def _loaded_shapes(*, declared: Sequence[VarSpec]) -> list[VarSpec]:
    """The file may hold any shapes."""
    return [spec.with_shape() for spec in declared]


@operator("-> Out", infer=_loaded_shapes, tags={Tag.EFFECT}, internal=True)
def load_declared(
    *,
    loader: Primitive,
    settings: dict[str, Any],
    declared: Sequence[VarSpec],
    typed: Sequence[bool],
    device: torch.device,
) -> list[Ragged]:
    """Load a tensor for each `declared` variable. The plan relies on the dtype of those `typed`."""
    path, found = settings["file_path"], loader.reference(**settings, device=device)
    values = found if isinstance(found, list) else [found]
    require(
        len(values) == len(declared), f"{path} holds {len(values)} tensors, not {len(declared)}"
    )
    for (rows, _), spec, relied_on in zip(values, declared, typed):
        fits = not relied_on or rows.dtype is TORCH_DTYPES[spec.dtype]
        require(fits, f"{path} gives {rows.dtype} for a variable declared as {spec.dtype.numpy}")
    return values
