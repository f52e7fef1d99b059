"""Programs and LoD as plain Python data."""

from refluid.ir.lod import NO_LOD, Level, LoD
from refluid.ir.program import (
    BlockDesc,
    OpDesc,
    ProgramDesc,
    Role,
    SymInt,
    VarDesc,
    VarSpec,
    grad_name,
)
from refluid.ir.types import AttrType, VarType

__all__ = [
    "NO_LOD",
    "AttrType",
    "BlockDesc",
    "Level",
    "LoD",
    "OpDesc",
    "ProgramDesc",
    "Role",
    "SymInt",
    "VarDesc",
    "VarSpec",
    "VarType",
    "grad_name",
]
