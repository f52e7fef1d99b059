"""What a rule sees of one operator, and how it writes the operators that replace it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from refluid.errors import Unsupported
from refluid.formats.hints import ATTRIBUTE_SLOT, is_hint
from refluid.formats.limits import quoted
from refluid.ir import BlockDesc, OpDesc, ProgramDesc, VarDesc, VarSpec, VarType

PADDLE_2_5, PADDLE_2_6 = 2_005_000, 2_006_000

Default = TypeVar("Default")
_OUTPUT_SLOTS = {"stack": "Y", "take_along_axis": "Result", "unfold": "Y"}
# Outputs that only Paddle's own engine reads.
_SCRATCH = {"DropoutState", "InnerCache", "Noise", "Reserve", "XShape"}


@dataclass(frozen=True)
class Var:
    """A variable. Only those of the file have a declared shape, in which `()` is rank 0."""

    name: str
    dtype: VarType
    shape: tuple[int, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.shape)


Results = Var | Mapping[str, Var | Sequence[Var]] | None
Rule = Callable[["Rewriter"], Results]
RULES: dict[str, Rule] = {}


def translates(*op_types: str) -> Callable[[Rule], Rule]:
    """Register a rule, by default for the operator of its own name.

    A rule takes slots and attributes out of the operator, and returns the value of its one output
    or a value for each slot. Whatever it leaves behind is refused. If it returns None, the operator
    stays with what is left in it, after any that the rule has emitted.
    """

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types or [rule.__name__.removesuffix("_")], rule))
        return rule

    return register


def refuse_if(condition: object, case: str) -> None:
    if condition:
        raise Unsupported(case)


def is_scalar(spec: VarSpec) -> bool:
    return spec.kind is VarType.LOD_TENSOR and not spec.shape


def axis_in(axis: int, rank: int) -> int:
    """The axis counted from the front. A tensor of rank 0 has one here."""
    return range(max(rank, 1))[axis]


class Rewriter:
    def __init__(
        self,
        program: ProgramDesc,
        block: BlockDesc,
        desc: OpDesc,
        producers: Mapping[str, OpDesc],
        version: int | None,
        index: int,
    ) -> None:
        self.desc, self.type, self.attrs = desc, desc.type, desc.attrs
        # The operator's version, if the file lists it, and the release that wrote the file.
        self.version, self.release = version, program.version
        self._program, self._block, self._producers = program, block, producers
        self._place = f"{block.idx}.{index}"
        self._saved_attrs = dict(desc.attrs)
        self._emitted: list[OpDesc] = []
        self._temporaries: dict[str, VarDesc] = {}

    # Reading

    def spec(self, name: str) -> VarSpec:
        var = self._program.find_var(name, self._block.idx)
        if var is None:
            raise Unsupported(f"with the undeclared variable {quoted(name)}")
        return var.spec

    def _var(self, name: str) -> Var:
        spec = self.spec(name)
        return Var(name, spec.dtype, spec.shape)

    def peek(self, slot: str = "X") -> Var:
        """An input, which stays in the operator."""
        return self._var(self.desc.inputs[slot][0])

    def has(self, *slots: str) -> bool:
        return any(self.desc.inputs.get(slot) for slot in slots)

    def declared(self, slot: str = "Out") -> Var:
        return self._var(self.desc.outputs[slot][0])

    def inputs(self, slot: str) -> list[Var]:
        return [self._var(name) for name in self.desc.inputs.pop(slot, ())]

    def input(self, slot: str = "X") -> Var:
        (var,) = self.inputs(slot)
        return var

    def optional(self, slot: str) -> Var | None:
        found = self.inputs(slot)
        return found[0] if found else None

    def attr(self, name: str, default: Default) -> Default:
        """Take out an attribute, which must be of its default's type."""
        value = self.attrs.pop(name, default)
        if isinstance(default, float | bool) and isinstance(value, int):
            value = type(default)(value)
        if not isinstance(value, type(default)):
            raise TypeError(name)
        return value

    def ints(self, name: str) -> list[int]:
        value = self.attrs.pop(name, [])
        values = list(_listed(value))
        if not all(isinstance(each, int) for each in values):
            raise TypeError(name)
        return values

    def rest(self, *names: str) -> dict[str, Any]:
        """Take out those of these attributes that it has, to pass them on."""
        return {name: self.attrs.pop(name) for name in names if name in self.attrs}

    def fold_attribute_variables(self) -> None:
        """Turn each attribute that is given as variables into their numbers."""
        for slot in [slot for slot in self.desc.inputs if slot.startswith(ATTRIBUTE_SLOT)]:
            self.fold_input(slot, slot.removeprefix(ATTRIBUTE_SLOT))

    def fold_input(self, slot: str, name: str) -> None:
        values = [n for each in self.desc.inputs.pop(slot) for n in self._literal(each, name)]
        self.attrs[name] = values[0] if name == "axis" and len(values) == 1 else values

    def _literal(self, name: str, attribute: str) -> list[int]:
        op = self._producers.get(name)
        if op and not op.input_names and op.attrs.get("dtype") in (VarType.INT32, VarType.INT64):
            if op.type == "fill_constant" and op.attrs.get("shape") in ([], [1]):
                return [int(float(op.attrs.get("str_value") or op.attrs["value"]))]
            if op.type == "assign_value":
                listed = op.attrs.get("int32_values") or op.attrs.get("int64_values")
                return [int(each) for each in listed or op.attrs["values"]]
        raise Unsupported(f"with a computed tensor as its attribute {quoted(attribute)}")

    # Writing

    def set_input(self, slot: str, var: Var) -> None:
        self.desc.inputs[slot] = [var.name]

    def temporary(self, dtype: VarType) -> Var:
        name = f"{self.type}@{self._place}.{len(self._temporaries)}"
        refuse_if(self._program.find_var(name, self._block.idx), "beside a variable of its name")
        self._temporaries[name] = VarDesc(name, VarSpec(dtype=dtype))
        return Var(name, dtype)

    def append(self, op_type: str, outputs: Mapping[str, Any], /, **arguments: Any) -> None:
        """Add an operator. Arguments that are variables are its inputs, and None is left out."""
        op = OpDesc(op_type, role=self.desc.role)
        op.outputs = {slot: [var.name for var in _listed(each)] for slot, each in outputs.items()}
        for name, value in arguments.items():
            items = _listed(value)
            if items and isinstance(items[0], Var):
                op.inputs[name] = [var.name for var in items]
            elif items and value is not None:
                op.attrs[name] = int(value) if isinstance(value, VarType) else value
        self._emitted.append(op)

    def emit(self, op_type: str, gives: VarType | None = None, /, **arguments: Any) -> Var:
        """Add an operator of one output, whose dtype is by default that of its first input."""
        out = self.temporary(gives or _listed(next(iter(arguments.values())))[0].dtype)
        self.append(op_type, {_OUTPUT_SLOTS.get(op_type, "Out"): out}, **arguments)
        return out

    def keep(self, slot: str = "Out") -> Var:
        """Add the operator as it now is, so that more can follow it."""
        out = self.temporary(self.declared(slot).dtype)
        kept = self._retyped().copy()
        kept.outputs[slot] = [out.name]
        self._emitted.append(kept)
        self.desc.outputs = {slot: self.desc.outputs[slot]}
        self.desc.inputs.clear()
        self.attrs.clear()
        return out

    def _retyped(self) -> OpDesc:
        """The operator, without the saved types of the attributes that a rule has changed."""
        for name, value in self._saved_attrs.items():
            if self.attrs.get(name) is not value:
                self.desc.attr_types.pop(name, None)
        return self.desc

    def finish(self, results: Results) -> list[OpDesc]:
        if results is None:
            self._emitted.append(self._retyped())
        else:
            self._refuse_leftovers()
            outputs = {s: n for s, n in self.desc.outputs.items() if n and s not in _SCRATCH}
            if isinstance(results, Var):
                (slot,) = outputs
                results = {slot: results}
            for slot, names in outputs.items():
                refuse_if(slot not in results, f"with the output {quoted(slot)}")
                for name, var in zip(names, _listed(results[slot]), strict=True):
                    self._store(var, name)
        values = (v for op in self._emitted for each in op.attrs.values() for v in _listed(each))
        wide = any(isinstance(value, int) and not -(2**63) <= value < 2**63 for value in values)
        refuse_if(wide, "with sizes past 64 bits")
        self._block.vars.update(self._temporaries)
        return self._emitted

    def _refuse_leftovers(self) -> None:
        left = [f"the input {quoted(slot)}" for slot, names in self.desc.inputs.items() if names]
        left += [
            f"the attribute {quoted(name)}={value!r:.80}"
            for name, value in self.attrs.items()
            if not is_hint(name, value)
        ]
        refuse_if(left, f"with {' and '.join(left)}")

    def _store(self, var: Var, name: str) -> None:
        """Let the last operator write the variable itself, if it can."""
        last = self._emitted[-1].outputs if self._emitted else {}
        for names in last.values():
            if names == [var.name] and var.name in self._temporaries:
                names[0] = name
                del self._temporaries[var.name]
                return
        self._emitted.append(OpDesc("assign", {"X": [var.name]}, {"Out": [name]}))

    # Operators that many rules need

    def binary(self, kind: str, x: Var, y: Var | float) -> Var:
        return self.emit(f"elementwise_{kind}", X=x, Y=self._operand(y, x))

    def compare(self, op_type: str, x: Var, y: Var | float) -> Var:
        return self.emit(op_type, VarType.BOOL, X=x, Y=self._operand(y, x))

    def _operand(self, y: Var | float, like: Var) -> Var:
        return y if isinstance(y, Var) else self.constant(y, like.dtype)

    def constant(self, value: float, dtype: VarType = VarType.INT32, size: int = 1) -> Var:
        return self.emit("fill_constant", dtype, shape=[size], dtype=dtype, str_value=repr(value))

    def literal(self, values: Sequence[float], shape: Sequence[int], dtype: VarType) -> Var:
        listed: dict[str, Any]
        if dtype is VarType.FP64:
            listed = {"fp64_bits": np.array(values, np.float64).view(np.int64).tolist()}
        elif dtype.is_floating:
            listed = {"fp32_values": [float(value) for value in values]}
        else:
            listed = {"int64_values": np.array(values, np.int64).tolist()}
        return self.emit("assign_value", dtype, shape=list(shape) or [1], dtype=dtype, **listed)

    def scale(self, x: Var, scale: float, bias: float = 0.0) -> Var:
        return self.emit("scale", X=x, scale=float(scale), bias=float(bias))

    def cast(self, x: Var, dtype: VarType) -> Var:
        if x.dtype is dtype:
            return x
        return self.emit("cast", dtype, X=x, in_dtype=x.dtype, out_dtype=dtype)

    def transpose(self, x: Var, order: Sequence[int]) -> Var:
        return self.emit("transpose2", X=x, axis=list(order))

    def reshape(self, x: Var, *sizes: Var | int) -> Var:
        if not any(isinstance(size, Var) for size in sizes):
            return self.emit("reshape2", X=x, shape=list(sizes) or [1])
        parts = [size if isinstance(size, Var) else self.constant(size) for size in sizes]
        return self.emit("reshape2", X=x, ShapeTensor=parts, shape=[-1] * len(parts))

    def shape(self, x: Var) -> Var:
        return self.emit("shape", VarType.INT32, Input=x)

    def sizes(self, x: Var, axes: Sequence[int]) -> list[Var]:
        """The real sizes of axes, since a served model takes other shapes than it declares."""
        shape = self.shape(x)
        return [self.emit("slice", Input=shape, axes=[0], starts=[a], ends=[a + 1]) for a in axes]

    def arange(self, end: Var) -> Var:
        start, step = (self.constant(number, end.dtype) for number in (0, 1))
        return self.emit("range", Start=start, End=end, Step=step)


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
