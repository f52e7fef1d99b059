"""Entering dygraph mode, making variables, and taking gradients."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from paddle._src.fluid.framework import (
    Program,
    VarBase,
    Variable,
    as_list,
    in_dygraph_mode,
    mode,
    program_guard,
    unique_name,
)
from paddle._src.fluid.framework.builder import program_builder
from paddle._src.fluid.framework.error_context import at_call_site
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.framework.tracer import Tracer
from refluid.core.interpreter import set_default_interpreter
from refluid.eager.tensor import gradients
from refluid.errors import EnforceNotMet, Unsupported
from refluid.runtime import LoDTensor
from refluid.runtime.places import AnyPlace, CPUPlace, CUDAPlace, is_compiled_with_cuda

__all__ = [
    "BackwardStrategy",
    "disable_dygraph",
    "disable_imperative",
    "enable_dygraph",
    "enable_imperative",
    "enabled",
    "grad",
    "guard",
    "no_grad",
    "to_variable",
]

_open_guards: list[Tracer] = []
_enabled = ExitStack()
_is_enabled = False


class BackwardStrategy:
    """The order in which gradients are summed is fixed here, whatever this says."""

    sort_sum_gradient = False


@contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """Run layers at once, in every thread, with the tape on and names counted from 0.

    Args:
        place: Where tensors live. By default the first GPU if there is one, or else the CPU.

    >>> with guard():
    ...     fluid.layers.relu(to_variable(np.float32([-1, 2]))).numpy().tolist()
    [0.0, 2.0]
    """
    place = place or (CUDAPlace(0) if is_compiled_with_cuda() else CPUPlace())
    if not isinstance(place, AnyPlace):
        raise TypeError(f"guard takes a place such as CPUPlace(), not {place!r}")
    tracer, was_on = Tracer(place, Program()), mode.tape_switch.on
    with program_guard(tracer.program, Program()), unique_name.guard():
        _open_guards.append(tracer)
        _switch(True)
        try:
            yield
        finally:
            _open_guards.remove(tracer)
            _switch(was_on)


def _switch(tape_on: bool) -> None:
    mode.tracer = _open_guards[-1] if _open_guards else mode.tracer
    mode.tape_switch.set(tape_on)
    set_default_interpreter(mode.tracer.interpret if _open_guards else program_builder)


def enable_dygraph(place: Any = None) -> None:
    """Enter `guard(place)` until `disable_dygraph`. Doing it again changes nothing."""
    global _is_enabled
    if not _is_enabled:
        _enabled.enter_context(guard(place))
        _is_enabled = True


def disable_dygraph() -> None:
    """Undo `enable_dygraph`."""
    global _is_enabled
    _is_enabled = False
    _enabled.close()


enable_imperative, disable_imperative = enable_dygraph, disable_dygraph


def enabled() -> bool:
    """Whether layers run at once."""
    return in_dygraph_mode()


def no_grad(func: Callable[..., Any] | None = None) -> Any:
    """Put nothing on the tape in this thread: `with no_grad():`, `@no_grad` or `@no_grad()`.

    Args:
        func: The function that it decorates.
    """
    return mode.tape_off() if func is None else mode.tape_off()(func)


@accepts_earlier(ignored=["block"])
def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None) -> Any:
    """A variable that holds an array, through which no gradient passes.

    On the CPU it shares the memory of a contiguous array, unless `zero_copy` is False.

    Args:
        value: A NumPy array or a LoDTensor. A variable is returned as it is.
        name: The variable's name.
    """
    mode.require_dygraph("to_variable")
    if isinstance(value, Variable):
        return value
    if isinstance(value, np.ndarray):
        return VarBase(value, zero_copy=zero_copy is not False, name=name)
    if isinstance(value, LoDTensor):
        return VarBase(value, name=name)
    raise TypeError(f"to_variable takes a NumPy array or a Variable, not {type(value).__name__}")


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
    backward_strategy: BackwardStrategy | None = None,
) -> list[VarBase | None]:
    """The gradient of the outputs' sum for each input. No variable's `gradient()` changes.

    Args:
        outputs, inputs: A variable, or a list of them. The result is always a list.
        grad_outputs: The weight of each output, by default ones.
        retain_graph: Whether to keep the operators on the way. By default, with `create_graph`.
        create_graph: Whether the results can be differentiated again.
        only_inputs: Must be True.
        allow_unused: Whether an input that the outputs do not use gets None, and not an error.
        no_grad_vars: Variables through which this gradient does not pass.
        backward_strategy: Has no effect.

    >>> with fluid.dygraph.guard():
    ...     x = fluid.dygraph.to_variable(np.float32([3]))
    ...     x.stop_gradient = False
    ...     fluid.dygraph.grad(x * x, x)[0].numpy().tolist()
    [6.0]
    """
    mode.require_dygraph("grad")
    if not only_inputs:
        raise Unsupported("only_inputs=False is not supported")
    outputs, inputs, stopped = map(as_list, (outputs, inputs, no_grad_vars))
    seeds = as_list(grad_outputs) or [None] * len(outputs)
    given = (*outputs, *inputs, *stopped, *(seed for seed in seeds if seed is not None))
    if not (outputs and inputs and all(isinstance(each, VarBase) for each in given)):
        raise AssertionError("grad takes Variables, and at least one output and one input")
    if len(seeds) != len(outputs):
        raise AssertionError(f"there are {len(outputs)} outputs but {len(seeds)} grad_outputs")
    stopped = [each for each in stopped if each.requires_grad]
    try:
        for each in stopped:
            each.requires_grad = False
        grads = _gradients(
            outputs,
            seeds,
            inputs,
            create_graph if retain_graph is None else retain_graph,
            create_graph,
        )
        for position, found in enumerate(grads):
            if found is None and not allow_unused:
                raise EnforceNotMet(
                    f"no gradient reaches input {position}: check its stop_gradient, "
                    "or give allow_unused=True"
                )
    except EnforceNotMet as error:
        raise at_call_site(error) from None
    finally:
        for each in stopped:
            each.requires_grad = True
    return [None if found is None else VarBase.wrap(found) for found in grads]


def _gradients(
    outputs: list[VarBase], seeds: list[Any], inputs: list[VarBase], retain: bool, create: bool
) -> list[Any]:
    for output, seed in zip(outputs, seeds):
        if seed is not None and (seed.shape, seed.dtype) != (output.shape, output.dtype):
            raise EnforceNotMet(f"an output is {output.spec}, but its grad_output is {seed.spec}")
    roots = [
        (out.rows, None if seed is None else seed.rows)
        for out, seed in zip(outputs, seeds)
        if out.requires_grad
    ]
    sources = [each.rows for each in inputs if each.requires_grad]
    if not (roots and sources):
        return [None] * len(inputs)
    tensors, weights = zip(*roots)
    found = iter(gradients(tensors, weights, sources, retain, create))
    return [next(found) if each.requires_grad else None for each in inputs]
