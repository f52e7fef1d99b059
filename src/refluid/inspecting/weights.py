"""What a file of weights holds, told from its first bytes and with no program beside it."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from refluid.formats import v2_tar
from refluid.formats.folder import open_saved
from refluid.formats.pickles import is_pickle, read_state
from refluid.formats.tensors import describe_tensors
from refluid.inspecting.summary import VarSummary
from refluid.ir import VarSpec, VarType

_STATE_SUFFIXES = (".pdparams", ".pdopt")
_TAR_MAGIC_AT = 257


@dataclass(frozen=True)
class WeightFile:
    format: str
    parameters: list[VarSummary]


def read_weight_file(path: Path) -> WeightFile | None:
    """None if the file is of another kind, as a program is."""
    with open_saved(path.parent, path.name) as file:
        head = file.read(_TAR_MAGIC_AT + 5)
        file.seek(0)
        if head.startswith(b"\x1f\x8b"):
            with gzip.open(file) as unpacked:
                return _v2_parameters(unpacked, path)
        if head[_TAR_MAGIC_AT:] == b"ustar":
            return _v2_parameters(file, path)
        if v2_tar.holds_values(head):
            values = v2_tar.decode_values(file.read(), str(path))
            return WeightFile("paddle.v2 values, with no shape", [_summary(path.name, values)])
        if head.startswith(bytes(4)):
            return _tensor_streams(file, path)
        # The programs of 2017 are pickles too.
        if is_pickle(head) or path.suffix in _STATE_SUFFIXES:
            state = read_state(file, str(path))
            if "program_desc_str" not in state:
                return WeightFile("state dict", list(_arrays(state)))
    return None


def _v2_parameters(file: Any, path: Path) -> WeightFile:
    parameters = v2_tar.read_tar(file, str(path)).values()
    return WeightFile("paddle.v2 tar", [_summary(each.name, each.values) for each in parameters])


def _tensor_streams(file: IO[bytes], path: Path) -> WeightFile:
    specs = describe_tensors(file, str(path))
    if len(specs) == 1:
        return WeightFile("one tensor", [VarSummary(path.name, specs[0], True)])
    numbered = [VarSummary(f"#{index}", spec, True) for index, spec in enumerate(specs)]
    return WeightFile("combined tensors, whose names only the program has", numbered)


def _arrays(state: dict[str, Any]) -> Iterator[VarSummary]:
    for name, value in state.items():
        # PaddlePaddle 2 may store a pair of the variable's name and its array.
        array = value[1] if isinstance(value, tuple) and len(value) == 2 else value
        if isinstance(array, np.ndarray):
            yield _summary(name, array)


def _summary(name: str, array: np.ndarray) -> VarSummary:
    return VarSummary(name, VarSpec(array.shape or (1,), VarType.of(array.dtype)), True)
