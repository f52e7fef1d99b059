"""Layers that print a variable, or run Python code, in the middle of a program."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.layers.arguments import NUMBERS, check_callable, check_dtype, check_type
from refluid.core.values import Ragged
from refluid.ir import NO_LOD
from refluid.runtime.fetches import fetched_tensor
from refluid.runtime.lod_tensor import LoDTensor


def Print(
    input: Variable,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Variable:
    """Print `summarize` values (-1 for all) of a variable as the program runs, and pass it on.

    In the phase "backward" or "both", the gradient of the result is printed.

    Args:
        input: The variable. Use the result in its place, or its gradient is not printed.
        first_n: Print only this many times, if it is positive.
        message: Text to print with it.
        print_tensor_*: Whether to print its name, its type, its shape and its LoD.
        print_phase: "forward", "backward" or "both".
    """
    check_dtype("Print", "input", input, [*NUMBERS, "bool"])
    return LayerHelper(f"print_{input.name}").emit(
        "print",
        In=input,
        first_n=first_n,
        message=message or "",
        summarize=summarize,
        print_tensor_name=print_tensor_name,
        print_tensor_type=print_tensor_type,
        print_tensor_shape=print_tensor_shape,
        print_tensor_lod=print_tensor_lod,
        print_phase=print_phase.upper(),
    )


def py_func(
    func: Callable[..., Any],
    x: Any,
    out: Any,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Any = None,
) -> Any:
    """Call a Python function while the program runs. It is not saved with the program.

    Args:
        func: Takes a LoDTensor for each of `x`, and returns an array for each of `out`.
        x: A variable, or a list of them.
        out: The variables to write, created beforehand with a shape and a type. They are returned.
        backward_func: Takes the inputs and outputs that are not skipped, then each output's
            gradient or None, and returns the inputs' gradients.
        skip_vars_in_backward_input: Those of `x` and `out` that `backward_func` does not take.

    >>> y = fluid.default_main_program().global_block().create_var(shape=[2], dtype="float32")
    >>> y = layers.py_func(lambda x: np.array(x) * 3, layers.ones([2], "float32"), y)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [3.0, 3.0]
    """
    require_static("py_func")
    layer = LayerHelper("py_func")
    inputs, outputs = as_list(x), as_list(out)
    for each in (*inputs, *outputs):
        check_type("py_func", "each of x and out", each, Variable)
    callbacks = tuple(map(_Adapter, [func] if backward_func is None else [func, backward_func]))
    for each in outputs:
        if not each.shape:
            raise ValueError(f"py_func: the output {each.name!r} must be declared with a shape")
    skipped = [each.name for each in as_list(skip_vars_in_backward_input) if backward_func]
    for name in set(skipped).difference(each.name for each in (*inputs, *outputs)):
        raise ValueError(f"py_func: {name!r} is to be skipped, but is in neither x nor out")
    attrs = {"forward_callable_id": -1, "backward_skip_vars": skipped}
    layer.append_op("py_func", {"X": inputs}, {"Out": outputs}, attrs).ir.callbacks = callbacks
    return out


class _Adapter:
    """Calls a user's function with copies of run-time values, and converts what it returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        check_callable("py_func", "func", function)
        self.function = function
        # A function without parameters is called without the inputs.
        self.takes_inputs = not inspect.isfunction(function) or bool(
            inspect.signature(function).parameters
        )

    def __call__(self, values: Sequence[Ragged | None]) -> list[Ragged | None]:
        arguments = [value and fetched_tensor(*value) for value in values]
        results = self.function(*arguments) if self.takes_inputs else self.function()
        results = results if isinstance(results, list | tuple) else [results]
        return [None if each is None else _as_value(each) for each in results]


def _as_value(result: Any) -> Ragged:
    lod = result.value.lod if isinstance(result, LoDTensor) else NO_LOD
    return Ragged(torch.from_numpy(np.array(result, order="C", ndmin=1)), lod)
