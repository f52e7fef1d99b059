"""The roles of operators, and the name of the attribute that holds one."""

from paddle import _src
from refluid.ir import Role

OpRole = Role


def kOpRoleAttrName() -> str:
    return "op_role"


__getattr__ = _src.module_getattr(__name__)
