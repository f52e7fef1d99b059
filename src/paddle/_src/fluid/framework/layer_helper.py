"""What layers, ours and users' own, build with: names, parameters and operators."""

from collections.abc import Iterator
from typing import Any

from paddle._src.fluid.framework import (
    Operator,
    Parameter,
    Program,
    Variable,
    as_list,
    program_guard,
    unique_name,
)
from paddle._src.fluid.framework.emit import emit_from
from paddle._src.fluid.framework.layer_helper_base import LayerHelperBase
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.framework.param_attr import ParamAttr
from refluid.core.interpreter import current_interpreter
from refluid.ir import VarType


class LayerHelper(LayerHelperBase):
    """One call of a layer. `kwargs` holds its `name`, `input`, `param_attr`, `bias_attr`, `act`.

    It builds in the default programs, or in its `main_program` and `startup_program` if given.
    """

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.kwargs = kwargs
        self._layer_type = layer_type
        self._name = kwargs.get("name")
        # In a program the order of the calls decides the names. Elsewhere most are never needed.
        if self._name is None and getattr(current_interpreter(), "builds_only", False):
            self._name = unique_name.generate(layer_type)

    @property
    def main_program(self) -> Program:
        return self.kwargs.get("main_program") or super().main_program

    @property
    def startup_program(self) -> Program:
        return self.kwargs.get("startup_program") or super().startup_program

    def emit(self, op_type: str, /, **arguments: Any) -> Any:
        """Bind an operator whose outputs are named after this layer. See `emit_named`."""
        prefix = None if self._name is None else f"{self._name}.tmp"
        if self.kwargs.get("main_program") is None:
            return emit_from(op_type, prefix, arguments)
        with program_guard(self.main_program):
            return emit_from(op_type, prefix, arguments)

    def append_op(self, *args: Any, **kwargs: Any) -> Operator:
        return self.main_program.current_block().append_op(*args, **kwargs)

    def multiple_input(self, input_param_name: str = "input") -> list[Variable]:
        inputs = as_list(self.kwargs.get(input_param_name))
        for each in inputs:
            if not isinstance(each, Variable):
                kind = type(each).__name__
                raise TypeError(f"{self.layer_type}: {input_param_name} is {kind}, not a Variable")
        return inputs

    def input(self, input_param_name: str = "input") -> Variable:
        inputs = self.multiple_input(input_param_name)
        if len(inputs) != 1:
            raise TypeError(f"{self.layer_type} takes one {input_param_name}, not {len(inputs)}")
        return inputs[0]

    def input_dtype(self, input_param_name: str = "input") -> VarType:
        dtypes = {each.dtype for each in self.multiple_input(input_param_name)}
        if len(dtypes) != 1:
            raise ValueError(f"{self.layer_type} needs inputs of one dtype, not {sorted(dtypes)}")
        return dtypes.pop()

    @property
    def param_attr(self) -> Any:
        return ParamAttr._to_attr(self.kwargs.get("param_attr"))

    @property
    def bias_attr(self) -> Any:
        return ParamAttr._to_attr(self.kwargs.get("bias_attr"))

    def multiple_param_attr(self, length: int) -> list[ParamAttr]:
        attrs = as_list(self.param_attr)
        if len(attrs) not in (1, length):
            raise ValueError(f"{self.layer_type} has {length} inputs but {len(attrs)} param_attrs")
        return attrs if len(attrs) == length else attrs * length

    def iter_inputs_and_params(self, input_param_name: str = "input") -> Iterator[Any]:
        inputs = self.multiple_input(input_param_name)
        return zip(inputs, self.multiple_param_attr(len(inputs)))

    def get_parameter(self, name: str) -> Parameter:
        require_static(self.layer_type)
        found = self.main_program.global_block().var(name)
        if not isinstance(found, Parameter):
            raise ValueError(f"{self.layer_type}: {name!r} is not a parameter")
        return found

    def append_bias_op(
        self, input_var: Variable, dim_start: int = 1, dim_end: int | None = None
    ) -> Variable:
        """Add a new bias over the given axes, unless `bias_attr` is False."""
        shape = input_var.shape[dim_start:dim_end]
        bias = self.create_parameter(self.bias_attr, shape, input_var.dtype, is_bias=True)
        if bias is not None:
            return self.emit("elementwise_add", X=input_var, Y=bias, axis=dim_start)
        return input_var

    def append_activation(self, input_var: Variable) -> Variable:
        """Apply the operator that `act` names, if any."""
        act = self.kwargs.get("act")
        if not isinstance(act, str | None):
            raise TypeError(f"{self.layer_type}: act is the name of an activation, not {act!r}")
        return input_var if act is None else self.emit(act, X=input_var)

    def is_instance(self, param_name: str, cls: type) -> None:
        """Raise TypeError unless the argument of that name is of the class."""
        if not isinstance(value := self.kwargs.get(param_name), cls):
            found = f"must be a {cls.__name__}, not {type(value).__name__}"
            raise TypeError(f"{self.layer_type}: {param_name} {found}")
