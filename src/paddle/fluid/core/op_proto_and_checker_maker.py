"""The roles of operators, and the name of the attribute that holds one."""

from refluid.ir import Role

OpRole = Role


def kOpRoleAttrName() -> str:
    return "op_role"
