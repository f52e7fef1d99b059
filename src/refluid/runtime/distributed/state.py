"""Copies variables from one process of a process group to the others."""

import json
from collections.abc import Iterable

import torch

from refluid.core.values import TORCH_DTYPES, VAR_TYPES
from refluid.ir import ProgramDesc, VarType
from refluid.runtime.distributed.rendezvous import ProcessGroup
from refluid.runtime.scope import Scope


def state_names(program: ProgramDesc) -> frozenset[str]:
    return frozenset(var.name for var in program.all_vars() if var.persistable)


def send_state(group: ProcessGroup, rank: int, scope: Scope, names: Iterable[str]) -> None:
    """Send those of the variables that hold tensors. The others call `receive_state`."""
    tensors = {
        name: variable.value.rows
        for name in sorted(names)
        if (variable := scope.find_variable(name)) and isinstance(variable.value.rows, torch.Tensor)
    }
    listing = [(name, VAR_TYPES[each.dtype], each.shape) for name, each in tensors.items()]
    text = torch.frombuffer(bytearray(json.dumps(listing), "ascii"), dtype=torch.uint8)
    group.broadcast(torch.tensor([len(text)]), rank)
    group.broadcast(text, rank)
    for tensor in tensors.values():
        group.broadcast(_as_bytes(tensor.cpu().contiguous()), rank)


def receive_state(group: ProcessGroup, sender: int, scope: Scope) -> None:
    length = torch.tensor([0])
    group.broadcast(length, sender)
    text = torch.empty(int(length), dtype=torch.uint8)
    group.broadcast(text, sender)
    for name, dtype, shape in json.loads(text.numpy().tobytes()):
        tensor = torch.empty(shape, dtype=TORCH_DTYPES[VarType(dtype)])
        group.broadcast(_as_bytes(tensor), sender)
        variable = scope.variable(name)
        variable.assign(tensor, variable.value.lod)


def _as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(-1).view(torch.uint8)
