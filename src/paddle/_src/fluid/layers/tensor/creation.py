"""Layers that declare a variable, fill one with a constant, or copy one."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.framework import (
    Parameter,
    Variable,
    as_list,
    default_main_program,
    in_dygraph_mode,
)
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.initializer import Constant, Initializer, array_attributes
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.param_attr import ParamAttr
from paddle._src.fluid.layers.arguments import (
    INTEGERS,
    NUMBERS,
    WIDE_NUMBERS,
    check_dtype,
    check_type,
    checked,
)
from paddle._src.fluid.layers.spellings import accepts_2018
from refluid.ir import VarType

__all__ = [
    "arange",
    "assign",
    "cast",
    "create_global_var",
    "create_parameter",
    "create_tensor",
    "data",
    "diag",
    "fill_constant",
    "fill_constant_batch_size_like",
    "ones",
    "ones_like",
    "range",
    "zeros",
    "zeros_like",
]

# Sizes or indices that may be known only at run time: all in one variable, or some in their own.
Integers = Variable | Sequence[int | Variable]


@accepts_2018()
@checked(name=(bytes, str), shape=(list, tuple))
def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: Any = "float32",
    lod_level: int = 0,
    type: VarType = VarType.LOD_TENSOR,
    stop_gradient: bool = True,
) -> Variable:
    """A variable to feed. Unlike those of `fluid.data`, its feeds are not checked.

    Args:
        name: Its key in a feed.
        shape: The shape of one sample. -1 or None is a free size.
        append_batch_size: Put a batch axis of -1 first, unless `shape` has a free size already.
        dtype: Its type.
        lod_level: 0 for a plain tensor, 1 for sequences, 2 for sequences of sequences.
        type: The kind of variable.
        stop_gradient: Pass False to get a gradient with respect to it.

    >>> layers.data("pixels", [3, 8, 8]).shape
    (-1, 3, 8, 8)
    """
    if append_batch_size and all(size is not None and size >= 0 for size in shape):
        shape = [-1, *shape]
    return LayerHelper("data", name=name).create_global_variable(
        name=name,
        shape=shape,
        dtype=dtype,
        type=type,
        lod_level=lod_level,
        stop_gradient=stop_gradient,
        is_data=True,
    )


@accepts_2018()
def create_tensor(dtype: Any, name: str | None = None, persistable: bool = False) -> Variable:
    """A variable for a later operator to write.

    Args:
        dtype: Its type.
        name: Its name.
        persistable: Keep its value from one run to the next.

    >>> out = layers.create_tensor("float32")
    >>> out = layers.assign(layers.ones([2], "float32"), out)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[out])
    [array([1., 1.], dtype=float32)]
    """
    layer = LayerHelper("create_tensor", name=name)
    return layer.create_variable(name=layer.name, dtype=dtype, persistable=persistable)


@accepts_2018()
@checked(shape=(list, tuple, np.ndarray), default_initializer=(Initializer,))
def create_parameter(
    shape: Sequence[int],
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """A parameter of no particular layer.

    Args:
        shape: Its sizes, all known.
        dtype: Its type.
        name: Its name, if there is no `attr`.
        attr: Its ParamAttr.
        is_bias: Start at zero, and not by Xavier's rule, if no initializer is given.
        default_initializer: The initializer, if `attr` has none.

    >>> w = layers.create_parameter([3, 2], "float32", name="w")
    >>> w.name, w.shape, w.trainable
    ('w', (3, 2), True)
    """
    layer = LayerHelper("create_parameter", name=name)
    attr = ParamAttr(name) if attr is None else attr
    return layer.create_parameter(attr, shape, dtype, is_bias, default_initializer)


@checked(shape=(list, tuple, np.ndarray))
def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: Any,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Variable:
    """A variable of the outermost block, which the startup program fills with `value`.

    Args:
        shape: Its sizes.
        value: The number that it starts with.
        dtype: Its type.
        persistable: Keep its value from one run to the next, and save it with `save_persistables`.
        force_cpu: Does not change the result.
        name: Its name.

    >>> count = layers.create_global_var([1], 5, "int64", persistable=True)
    >>> count = layers.increment(count)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [exe.run(fetch_list=[count])[0].item() for _ in range(2)]
    [6, 7]
    """
    layer = LayerHelper("global_var", name=name)
    var = layer.create_global_variable(
        persistable, name=name, shape=shape, dtype=dtype, stop_gradient=True
    )
    layer.set_variable_initializer(var, Constant(float(value), force_cpu))
    return var


@accepts_2018("shape dtype value out")
def fill_constant(
    shape: Integers,
    dtype: Any,
    value: float | Variable,
    force_cpu: bool = False,
    out: Variable | None = None,
) -> Variable:
    """A tensor full of one value. It takes no gradient.

    Args:
        shape: The sizes, as numbers or variables, or as one integer variable.
        dtype: The type, such as "float32", "int64" or "bool".
        value: A number, or a variable of one element.
        force_cpu: Does not change the result.
        out: A variable of that type to write into.

    >>> with fluid.dygraph.guard():
    ...     print(layers.fill_constant([1, 3], "int64", 7).numpy())
    [[7 7 7]]
    """
    layer = LayerHelper("fill_constant")
    dtype = VarType.of(dtype)
    if dtype.numpy.name not in (*NUMBERS, "bool"):
        raise TypeError(f"fill_constant: dtype cannot be {dtype.numpy}")
    if out is not None:
        check_dtype("fill_constant", "out", out, [dtype.numpy.name])
    filling = {"ValueTensor": value} if isinstance(value, Variable) else _number(value, dtype)
    return layer.emit(
        "fill_constant",
        **integer_arguments(shape, "shape", "ShapeTensor", "ShapeTensorList"),
        **filling,
        dtype=dtype,
        force_cpu=force_cpu,
        Out=out,
        stop_gradient=True,
    )


def _number(value: float, dtype: VarType) -> dict[str, Any]:
    exact = float(value) if dtype.is_floating else int(value)
    return {"value": float(value), "str_value": str(exact)}


@accepts_2018()
def fill_constant_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: Any,
    value: float,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Variable:
    """A constant with one size taken from `input`. Its batch size counts sequences, if any.

    Args:
        input: The tensor that gives the size.
        shape: The result's sizes, of which the one at `output_dim_idx` is replaced.
        dtype: The result's type.
        value: The number to fill it with.
        input_dim_idx: The axis of `input` to read.
        output_dim_idx: The axis of the result to set.
        force_cpu: Does not change the result.

    >>> with fluid.dygraph.guard():
    ...     x = layers.zeros([3, 8], "float32")
    ...     print(layers.fill_constant_batch_size_like(x, [-1, 2], "float32", 1.0).shape)
    [3, 2]
    """
    return emit(
        "fill_constant_batch_size_like",
        Input=input,
        shape=shape,
        dtype=dtype,
        **_number(value, VarType.of(dtype)),
        input_dim_idx=input_dim_idx,
        output_dim_idx=output_dim_idx,
        force_cpu=force_cpu,
        stop_gradient=True,
    )


@accepts_2018()
def ones(shape: Integers, dtype: Any, force_cpu: bool = False) -> Variable:
    """A tensor full of ones.

    Args:
        shape: The sizes, as numbers or variables, or as one integer variable.
        dtype: The type.
        force_cpu: Does not change the result.

    >>> with fluid.dygraph.guard():
    ...     print(layers.ones([3], "int64").numpy())
    [1 1 1]
    """
    return fill_constant(shape, dtype, 1.0, force_cpu)


@accepts_2018()
def zeros(shape: Integers, dtype: Any, force_cpu: bool = False) -> Variable:
    """A tensor full of zeros.

    Args:
        shape: The sizes, as numbers or variables, or as one integer variable.
        dtype: The type.
        force_cpu: Does not change the result.

    >>> with fluid.dygraph.guard():
    ...     print(layers.zeros([3], "int64").numpy())
    [0 0 0]
    """
    return fill_constant(shape, dtype, 0.0, force_cpu)


@checked(x=(*WIDE_NUMBERS, "bool"), out=(*WIDE_NUMBERS, "bool"))
def zeros_like(x: Variable, out: Variable | None = None) -> Variable:
    """Zeros with the shape, dtype and LoD of `x`.

    Args:
        x: A tensor. It gets no gradient.
        out: A variable to write into.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([4, 5]))
    ...     print(layers.zeros_like(x).numpy())
    [0. 0.]
    """
    return _like("zeros_like", "fill_zeros_like", x, out, stop_gradient=True)


@checked(x=(*WIDE_NUMBERS, "bool"), out=(*WIDE_NUMBERS, "bool"))
def ones_like(x: Variable, out: Variable | None = None) -> Variable:
    """Ones with the shape, dtype and LoD of `x`."""
    return _like("ones_like", "fill_any_like", x, out, value=1.0)


def _like(name: str, op_type: str, x: Variable, out: Variable | None, **arguments: Any) -> Variable:
    return LayerHelper(name).emit(op_type, X=x, Out=out, **arguments)


def range(
    start: float | Variable, end: float | Variable, step: float | Variable, dtype: Any
) -> Variable:
    """The numbers from `start` up to, but not including, `end`.

    Args:
        start, end, step: A number, or a variable of shape [1].
        dtype: The result's type.

    >>> with fluid.dygraph.guard():
    ...     print(layers.range(1, 8, 3, "int32").numpy())
    [1 4 7]
    """
    return _range(start, end, step, dtype)


def _range(start: Any, end: Any, step: Any, dtype: Any, name: str | None = None) -> Variable:
    dtype = VarType.of(dtype)
    if dtype.numpy.name not in NUMBERS:
        raise TypeError(f"range: dtype must be {' or '.join(NUMBERS)}, not {dtype.numpy}")

    def as_variable(bound: float | Variable) -> Variable:
        check_type("range", "each bound", bound, int, float, np.number, Variable)
        if isinstance(bound, Variable):
            return bound if bound.dtype == dtype else cast(bound, dtype)
        return fill_constant([1], dtype, bound)

    bounds = dict(zip(("Start", "End", "Step"), map(as_variable, (start, end, step))))
    return LayerHelper("range", name=name).emit("range", stop_gradient=True, **bounds)


def arange(
    start: float | Variable,
    end: float | Variable,
    step: float | Variable = 1,
    dtype: Any = None,
    name: str | None = None,
) -> Variable:
    """`range`, by default in steps of 1.

    Args:
        start, end, step: Numbers or variables of shape [1]. `end` is left out.
        dtype: By default that of the first bound that is a variable, or else float32.
    """
    if dtype is None:
        variables = (bound for bound in (start, end, step) if isinstance(bound, Variable))
        dtype = next((bound.dtype for bound in variables), "float32")
    return _range(start, end, step, dtype, name)


def diag(diagonal: Variable | np.ndarray) -> Variable:
    """A square matrix with these values on its diagonal.

    Args:
        diagonal: A vector, as a variable or an array. It gets no gradient.

    >>> with fluid.dygraph.guard():
    ...     print(layers.diag(np.int32([1, 2])).numpy())
    [[1 0]
     [0 2]]
    """
    diagonal = assign(diagonal) if isinstance(diagonal, np.ndarray) else diagonal
    check_dtype("diag", "diagonal", diagonal, NUMBERS)
    return emit("diag", Diagonal=diagonal, stop_gradient=True)


def integer_arguments(
    values: Integers, attribute: str, whole: str, parts: str, layer: LayerHelper | None = None
) -> dict[str, Any]:
    """Pass integers to an operator: in an attribute, in the slot `whole`, or in the slot `parts`.

    The attribute keeps what is known at build time, with -1 for the rest. The constants among
    the parts are named after `layer`, if that is given.
    """
    for each in as_list(values):
        if isinstance(each, Variable):
            check_dtype(whole, attribute, each, INTEGERS)
    if isinstance(values, Variable):
        return {whole: values}
    if not isinstance(values, list | tuple | builtins.range | np.ndarray):
        raise TypeError(f"{attribute} must be a list or a Variable, not {values!r}")
    known = [-1 if isinstance(value, Variable) else value for value in values]
    if not any(isinstance(value, Variable) for value in values):
        return {attribute: known}

    def as_variable(value: int | Variable) -> Variable:
        if isinstance(value, Variable):
            return value
        out = layer.create_variable_for_type_inference("int32") if layer else None
        return fill_constant([1], "int32", value, force_cpu=True, out=out)

    return {attribute: known, parts: [as_variable(value) for value in values]}


@accepts_2018()
def cast(x: Variable, dtype: Any) -> Variable:
    """Convert to another type.

    Args:
        x: A tensor, whose shape and LoD are kept. Floats become integers by rounding toward zero.
        dtype: A name such as "int64", a NumPy dtype or a `VarType`.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([1.9, -1.9]))
    ...     print(layers.cast(x, "int32").numpy())
    [ 1 -1]
    """
    return emit("cast", X=x, in_dtype=getattr(x, "dtype", None), out_dtype=VarType.of(dtype))


@accepts_2018()
def assign(input: Variable | np.ndarray, output: Variable | None = None) -> Variable:
    """Copy a variable, with its LoD, or make a constant of a NumPy array.

    Args:
        input: The variable or array.
        output: A variable to overwrite. This is how the body of a `While` or `Switch` changes a
            variable outside it.

    >>> with fluid.dygraph.guard():
    ...     print(layers.assign(np.arange(3, dtype="int32")).numpy())
    [0 1 2]
    """
    check_type("assign", "input", input, Variable, np.ndarray)
    layer = LayerHelper("assign")
    if isinstance(input, np.ndarray):
        return layer.emit("assign_value", Out=output, **array_attributes(input))
    return layer.emit("assign", X=input, Out=output)


def named_output(name: str | None, dtype: VarType) -> Variable | None:
    """For the layers whose `name` is that of their result itself, and not a prefix."""
    if name is None or in_dygraph_mode():
        return None
    return default_main_program().current_block().create_var(name=name, dtype=dtype)
