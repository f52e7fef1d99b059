"""Views of a program's description, under the names of the original's C++ classes."""

from refluid import ir


class VarDesc:
    VarType = ir.VarType
