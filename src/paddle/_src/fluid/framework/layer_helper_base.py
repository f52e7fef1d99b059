"""The part of a layer's helper that makes variables and parameters."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.framework import (
    Program,
    VarBase,
    Variable,
    default_main_program,
    default_startup_program,
    in_dygraph_mode,
    program_guard,
    unique_name,
)
from paddle._src.fluid.framework.initializer import Constant, Initializer, Xavier
from paddle._src.fluid.framework.mode import require_dygraph
from paddle._src.fluid.framework.param_attr import ParamAttr, WeightNormParamAttr
from paddle._src.fluid.framework.weight_norm import normalized_weight
from refluid.ir import VarType


class LayerHelperBase:
    """Makes variables whose names start with `name`, or else with a numbered `layer_type`."""

    def __init__(self, name: str | None, layer_type: str) -> None:
        self._layer_type = layer_type
        self._name = name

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

    def to_variable(self, value: Any, name: str | None = None) -> Variable:
        """A variable as it is, or in dygraph mode a copy of an array."""
        if isinstance(value, Variable):
            return value
        if not isinstance(value, np.ndarray):
            kind = type(value).__name__
            raise TypeError(f"to_variable takes a NumPy array or a Variable, not {kind}")
        require_dygraph("to_variable")
        return VarBase(value, zero_copy=False, name=name)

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
            with program_guard(self.main_program, self.startup_program):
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
