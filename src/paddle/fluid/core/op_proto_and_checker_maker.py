"""The roles of operators, and the names of the attributes that any operator may have."""

from paddle import _src
from refluid.ir import Role

OpRole = Role


def kOpRoleAttrName() -> str:
    return "op_role"


def kOpRoleVarAttrName() -> str:
    return "op_role_var"


def kOpNameScopeAttrName() -> str:
    return "op_namescope"


def kOpDeviceAttrName() -> str:
    return "op_device"


def kOpCreationCallstackAttrName() -> str:
    return "op_callstack"


__getattr__ = _src.module_getattr(__name__)
