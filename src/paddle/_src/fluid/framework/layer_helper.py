"""What layers, ours and users' own, build with: names, parameters and operators."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from paddle._src.fluid.framework import (
    Operator,
    Parameter,
    Program,
    Variable,
    as_list,
    default_main_program,
    default_startup_program,
    in_dygraph_mode,
    unique_name,
)
from paddle._src.fluid.framework.emit import emit_from
from paddle._src.fluid.framework.initializer import Constant, Initializer, Xavier
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.framework.param_attr import ParamAttr, WeightNormParamAttr
from paddle._src.fluid.framework.weight_norm import normalized_weight
from refluid.core.interpreter import current_interpreter
from refluid.ir import VarType


class LayerHelper:
    """One call of a layer. `kwargs` holds its `name`, `input`, `param_attr`, `bias_attr`, `act`."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.kwargs = kwargs
        self._layer_type = layer_type
        self._name: str | None = kwargs.get("name")
        # In a program the order of the calls decides the names. Elsewhere most are never needed.
        if self._name is None and hasattr(current_interpreter(), "builds_only"):
            self._name = unique_name.generate(layer_type)

    @property
    def name(self) -> str:
        if self._name is None:
            self._name = unique_name.generate(self._layer_type)
        return self._name

    @property
    def layer_type(self) -> str:
        return self._layer_type

    @property
    def main_program(self) -> Program:
        return default_main_program()

    @property
    def startup_program(self) -> Program:
        return default_startup_program()

    def emit(self, op_type: str, /, **arguments: Any) -> Any:
        """Bind an operator whose outputs are named after this layer. See `emit_named`."""
        prefix = None if self._name is None else f"{self._name}.tmp"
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

    def create_parameter(
        self,
        attr: Any,
        shape: Sequence[int],
        dtype: Any,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        stop_gradient: bool = False,
        type: VarType = VarType.LOD_TENSOR,
    ) -> Any:
        """A parameter, with its initializer in the startup program. None if `attr` is False."""
        attr = copy.copy(ParamAttr._to_attr(attr))
        if not attr:
            return None
        named = attr.name is not None
        attr.name = str(attr.name or "") or unique_name.generate(
            f"{self.name}.{'b' if is_bias else 'w'}"
        )
        attr.initializer = attr.initializer or default_initializer
        if attr.initializer is None:
            if not VarType.of(dtype).is_floating:
                raise TypeError(f"the parameter {attr.name!r} holds integers: give an initializer")
            attr.initializer = Constant() if is_bias else Xavier()
        if isinstance(attr, WeightNormParamAttr):
            return normalized_weight(attr, shape, dtype)
        declared = {"shape": shape, "dtype": dtype, "type": type}
        if in_dygraph_mode():
            if named and not unique_name.claim_parameter_name(attr.name):
                raise ValueError(
                    f"the parameter name {attr.name!r} is taken: tie weights by assigning"
                )
            block = self.main_program.global_block()
            return block.create_parameter(
                **declared, stop_gradient=stop_gradient, **attr._to_kwargs(True)
            )
        self.startup_program.global_block().create_parameter(**declared, **attr._to_kwargs(True))
        return self.main_program.global_block().create_parameter(**declared, **attr._to_kwargs())

    def get_parameter(self, name: str) -> Parameter:
        require_static(self.layer_type)
        found = self.main_program.global_block().var(name)
        if not isinstance(found, Parameter):
            raise ValueError(f"{self.layer_type}: {name!r} is not a parameter")
        return found

    def create_variable(self, *args: Any, **kwargs: Any) -> Variable:
        return self.main_program.current_block().create_var(*args, **kwargs)

    def create_variable_for_type_inference(
        self, dtype: Any, stop_gradient: bool = False
    ) -> Variable:
        """The layer's next temporary variable, for an operator to write."""
        name = None if in_dygraph_mode() else unique_name.generate(f"{self.name}.tmp")
        return self.create_variable(name=name, dtype=dtype, stop_gradient=stop_gradient)

    create_tmp_variable = create_variable_for_type_inference

    def create_global_variable(
        self, persistable: bool = False, *args: Any, **kwargs: Any
    ) -> Variable:
        return self.main_program.global_block().create_var(*args, persistable=persistable, **kwargs)

    def create_or_get_global_variable(
        self, name: str, *args: Any, **kwargs: Any
    ) -> tuple[Variable, bool]:
        """The outermost block's variable of that name, and whether it is new."""
        if found := self.main_program.global_block().vars.get(name):
            return found, False
        return self.create_global_variable(*args, name=name, **kwargs), True

    def set_variable_initializer(self, var: Variable, initializer: Initializer) -> None:
        """Have the startup program give a variable its first value."""
        if in_dygraph_mode():
            initializer(var, self.main_program.global_block())
            return
        block = self.startup_program.global_block()
        initializer(block._clone_variable(var), block)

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
