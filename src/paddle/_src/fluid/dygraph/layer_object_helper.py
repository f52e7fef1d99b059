"""What a `Layer` builds with."""

from collections.abc import Iterator
from typing import Any

from paddle._src.fluid.dygraph.base import to_variable
from paddle._src.fluid.framework import Variable, in_dygraph_mode
from paddle._src.fluid.framework.layer_helper import LayerHelper
from refluid.ir import VarType


class LayerObjectHelper(LayerHelper):
    """A `LayerHelper` that lasts as long as its layer, and so is given each call's arguments."""

    def __init__(self, name: str) -> None:
        super().__init__(name, name=name)

    def append_op(
        self,
        type: str | None = None,
        inputs: Any = None,
        outputs: Any = None,
        attrs: Any = None,
        stop_gradient: bool | None = None,
    ) -> Any:
        return super().append_op(
            type=type, inputs=inputs, outputs=outputs, attrs=attrs, stop_gradient=stop_gradient
        )

    def _call(self, **arguments: Any) -> LayerHelper:
        return LayerHelper(self.layer_type, name=self.name, **arguments)

    def to_variable(self, value: Any, name: str | None = None) -> Variable:
        return (
            value
            if isinstance(value, Variable) and not in_dygraph_mode()
            else to_variable(value, name)
        )

    def iter_inputs_and_params(self, inputs_in: Any, param_attr_in: Any = None) -> Iterator[Any]:  # type: ignore[override]
        return self._call(
            input=self.variables(inputs_in), param_attr=param_attr_in
        ).iter_inputs_and_params()

    def input_dtype(self, inputs_in: Any) -> VarType:  # type: ignore[override]
        return self._call(input=self.variables(inputs_in)).input_dtype()

    def variables(self, inputs: Any) -> list[Variable]:
        return list(map(self.to_variable, inputs if isinstance(inputs, list | tuple) else [inputs]))

    def append_activation(
        self,
        input_var: Variable,
        act: str | None = None,
        use_cudnn: Any = None,
        use_mkl_dnn: Any = None,
    ) -> Variable:
        """Apply the operator that `act` names, if any."""
        return input_var if act is None else self._call(act=act).append_activation(input_var)

    def bias_and_activation(
        self, x: Variable, bias: Variable | None, axis: int, act: str | None
    ) -> Variable:
        if bias is not None:
            x = self.emit("elementwise_add", X=x, Y=bias, axis=axis)
        return self.append_activation(x, act)

    def is_instance(self, param: Any, cls: type) -> None:
        if not isinstance(param, cls):
            raise TypeError(f"{self.name}: expected a {cls.__name__}, not {type(param).__name__}")
