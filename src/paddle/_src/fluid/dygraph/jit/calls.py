"""`_jit`, as rewritten code sees it: calls and attributes are here, and the rest is imported."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from paddle._src.fluid.dygraph import base
from paddle._src.fluid.dygraph.container import Sequential
from paddle._src.fluid.dygraph.jit import values
from paddle._src.fluid.dygraph.jit.control_flow import (
    and_,
    before_raise,
    branch,
    for_loop,
    not_,
    or_,
    range_,
    truth,
    while_loop,
)
from paddle._src.fluid.dygraph.jit.guards import never_reuse, watch
from paddle._src.fluid.dygraph.jit.joining import UNSET, grows
from paddle._src.fluid.dygraph.jit.live_program import LiveProgram
from paddle._src.fluid.dygraph.jit.nests import mapped
from paddle._src.fluid.dygraph.jit.python_state import codes_in, contents, is_library
from paddle._src.fluid.dygraph.jit.rewriting import FACTORY, RUNTIME, rewritten_code
from paddle._src.fluid.dygraph.jit.symbolic import Number, refuse
from paddle._src.fluid.dygraph.jit.values import Indexed
from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.framework import Variable, default_main_program
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.control_flow import loops
from paddle._src.fluid.layers.control_flow.branches import cond
from paddle._src.fluid.layers.tensor import joining
from refluid.ir import VarType

__all__ = [
    "Indexed",
    "and_",
    "attribute",
    "before_raise",
    "branch",
    "callee",
    "for_loop",
    "not_",
    "or_",
    "truth",
    "while_loop",
]

# The functions behind our decorators.
undecorated: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
# These look at the caller's frame.
_FROM_THE_CALLER = super, locals, vars, globals, eval, exec, dir
_ON_VARIABLES: dict[Any, Callable[..., Any]] = {
    len: values.length,
    bool: truth,
    int: partial(values.as_number, dtype="int64"),
    float: partial(values.as_number, dtype="float64"),
}
_ON_GROWING_LISTS: dict[Any, Callable[..., Any]] = {
    len: values.length,
    bool: truth,
    list: list,
    isinstance: isinstance,
    joining.concat: values.concat,
    joining.stack: values.stack,
}


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Variable):
        return _of_variable(owner, name)
    if grows(owner) and name not in ("append", "extend"):
        refuse(f"{name}() on a list that grows under a condition on a variable")
    declared = inspect.getattr_static(type(owner), name, None)
    if isinstance(declared, property) and declared.fget:
        return callee(declared.fget)(owner)
    value = getattr(owner, name)
    if isinstance(value, MethodType) and name == "_first_call":
        return partial(_first_call, value)
    is_fixed = isinstance(owner, ModuleType) and is_library(owner.__name__)
    is_method = hasattr(declared, "__get__") or inspect.isbuiltin(value) or inspect.ismethod(value)
    if not (is_fixed or is_method or name == "_built"):
        watch(owner, name, lambda: getattr(owner, name, UNSET))
    return value


def _of_variable(var: Variable, name: str) -> Any:
    if name == "shape":
        return values.shape(var)
    if name == "numpy" or (name == "item" and isinstance(var, Number)):
        return partial(values.as_number, var)
    if name in ("set_value", "backward", "gradient", "clear_gradient"):
        refuse(f"{name}()")
    return partial(values.detached, var) if name == "detach" else getattr(var, name)


def _first_call(method: MethodType, *inputs: Any, **named: Any) -> Any:
    """It makes parameters from the shapes of the inputs, and those must hold values."""
    program = default_main_program()
    if not isinstance(program, LiveProgram) or not program.is_live:
        return method(*inputs, **named)
    with program.paused():
        return method(*inputs, **named)


def callee(function: Any) -> Any:
    """What to call in place of a function."""
    if _draws(function):
        if default_main_program().current_block_idx:
            refuse("Python's random numbers under a condition on a variable: use fluid.layers")
        never_reuse()
        return function
    if isinstance(function, MethodType):
        if isinstance(layer := function.__self__, Layer) and function.__func__ is Layer.__call__:
            watch_layer(layer)
        return MethodType(callee(function.__func__), function.__self__)
    if isinstance(function, partial):
        return partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, FunctionType):
        if function in undecorated:
            return callee(undecorated[function])
        if function is base.to_variable:
            return values.to_variable
        if function is cond or function is loops.while_loop:
            return partial(_call_with_functions, function)
        calls_layers = function in (Layer.__call__, Sequential.forward)
        if calls_layers or not is_library(function.__globals__.get("__name__")):
            return _translated(function)
    elif isinstance(call := type(function).__call__, FunctionType):
        return callee(MethodType(call, function))
    if function is range:
        return range_
    if any(function is each for each in _FROM_THE_CALLER):
        return function
    return partial(_call_library, function)


def watch_layer(layer: Layer) -> None:
    """Code that is not rewritten, such as a built-in layer's, reads attributes unseen."""
    for each in layer, *layer.sublayers():
        forward = inspect.unwrap(type(each).forward)
        code = forward.__code__
        unseen = is_library(forward.__module__) or not rewritten_code(code, code.co_filename)
        for name in list(vars(each)) if unseen else ("_parameters", "_sub_layers", "training"):
            if name != "_built":
                watch(each, name, partial(getattr, each, name, UNSET))


def _draws(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    modules = getattr(function, "__module__", None), type(owner).__module__
    return any(name == "random" or str(name).startswith("numpy.random") for name in modules)


def _call_with_functions(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The loop of a program writes its variables, where that of dygraph mode makes new ones."""
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    given = {name: callee(each) if callable(each) else each for name, each in given.items()}
    if "loop_vars" in given:
        given["loop_vars"] = mapped(_copy, given["loop_vars"])
    return function(**given)


def _copy(var: Any) -> Any:
    is_tensor = isinstance(var, Variable) and var.type == VarType.LOD_TENSOR
    return emit("assign", X=var) if is_tensor else var


def _call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if any(map(grows, (*args, *kwargs.values()))):
        if function not in _ON_GROWING_LISTS:
            name = getattr(function, "__name__", function)
            refuse(f"{name}() of a list that grows under a condition on a variable")
        return _ON_GROWING_LISTS[function](*args, **kwargs)
    if args and isinstance(args[0], Variable):
        function = next((new for old, new in _ON_VARIABLES.items() if old is function), function)
    return function(*args, **kwargs)


def _translated(function: FunctionType) -> Callable[..., Any]:
    """A function without source stays as it is: its variables refuse to decide anything."""
    old, names = function.__code__, function.__globals__
    cells = dict(zip(old.co_freevars, function.__closure__ or ()))
    for name in (name for code in codes_in(old) for name in code.co_names if name in names):
        if not isinstance(names[name], ModuleType):
            watch(names, name, partial(names.get, name))
    for name, cell in cells.items() if FACTORY not in old.co_qualname else ():
        watch(cell, name, partial(contents, cell))
    if (code := rewritten_code(old, old.co_filename)) is None:
        return function
    cells[RUNTIME] = CellType(sys.modules[__name__])
    closure = tuple(cells.get(name) or CellType() for name in code.co_freevars)
    new = FunctionType(code, names, function.__name__, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new
