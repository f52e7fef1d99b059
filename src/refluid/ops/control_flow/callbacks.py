"""Operators that step out of the plan: to print a tensor, or to call the user's own function."""

import itertools
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from refluid.core.primitive import Tag, operator
from refluid.core.shapes import like_input
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet
from refluid.ir import LoD, VarSpec, grad_name

Phase = Literal["FORWARD", "BACKWARD", "BOTH"]
# A user's function, adapted to run-time values.
Callback = Callable[[Sequence[Ragged | None]], list[Ragged | None]]

# The original prints the C++ compiler's letter for each type.
_TYPE_LETTERS = {
    torch.bool: "b",
    torch.float32: "f",
    torch.float64: "d",
    torch.int32: "i",
    torch.int64: "l",
}


@operator("In -> Out", infer=like_input, lod_from="In", tags={Tag.EFFECT})
def print_(
    x: Ragged,
    *,
    first_n: int = -1,
    message: str = "",
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: Phase = "BOTH",
) -> Tensor:
    """Pass a tensor on, and print it, its gradient or both: the `first_n` times, if that is set."""
    attrs = dict(locals())
    return show(attrs.pop("x"), **printers("In", "Out", attrs))


@dataclass
class Printer:
    """Prints one variable as the attributes of a print operator say, and counts the times."""

    name: str
    attrs: dict[str, Any]
    calls: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))

    def __call__(self, x: Tensor, lod: LoD) -> None:
        attrs = self.attrs
        if 0 < attrs["first_n"] < next(self.calls):
            return
        place = f"CUDAPlace({x.device.index})" if x.is_cuda else "CPUPlace"
        text = f"{int(time.time())}\t{attrs['message']}\tThe place is:{place}\n"
        if attrs["print_tensor_name"]:
            text += f"Tensor[{self.name}]\n"
        if attrs["print_tensor_shape"]:
            text += f"\tshape: [{_format_numbers(x.shape)}]\n"
        if attrs["print_tensor_type"]:
            text += f"\tdtype: {_TYPE_LETTERS.get(x.dtype, x.dtype)}\n"
        if attrs["print_tensor_lod"] and lod:
            text += (
                f"\tLoD: [{''.join(f'[ {_format_numbers(level)} ]' for level in lod.offsets())}]\n"
            )
        shown = x.detach().reshape(-1)[: attrs["summarize"] if attrs["summarize"] >= 0 else None]
        sys.stdout.write(f"{text}\tdata: {_format_numbers(shown.tolist())}\n")


def _format_numbers(numbers: Sequence[float]) -> str:
    return "".join(f"{n:g}," if isinstance(n, float) else f"{n:d}," for n in numbers)


def printers(source: str, result: str, attrs: dict[str, Any]) -> dict[str, Printer | None]:
    """The attributes of `show` for a print operator between these variables."""
    phase = attrs["print_phase"]
    return {
        "forward": None if phase == "BACKWARD" else Printer(source, attrs),
        "backward": None if phase == "FORWARD" else Printer(grad_name(result), attrs),
    }


@operator("In -> Out", infer=like_input, lod_from="In", tags={Tag.EFFECT}, internal=True)
def show(x: Ragged, *, forward: Printer | None, backward: Printer | None) -> Tensor:
    rows, lod = x
    if rows is None:
        raise EnforceNotMet("In has no value")
    if forward:
        forward(rows, lod)
    if backward and rows.requires_grad:
        rows = rows.view_as(rows)
        rows.register_hook(lambda grad: backward(grad.to_dense(), lod))
    return rows


@operator("X -> Out", tags={Tag.EFFECT})
def py_func(xs: list[Ragged] | None, *, backward_skip_vars: Sequence[str] = ()) -> list[Ragged]:
    """Call the function that the layer was given. A saved program holds none, and cannot run it."""
    raise AssertionError("the compiler turns this into call_python")


def _results_shape(*, declared: Sequence[VarSpec]) -> list[VarSpec]:
    """The function may give any shapes."""
    return [spec.with_shape() for spec in declared]


@operator("X -> Out", infer=_results_shape, no_grad=True, tags={Tag.EFFECT}, internal=True)
def call_python(
    xs: list[Ragged], *, forward: Callback, declared: Sequence[VarSpec], device: torch.device
) -> list[Ragged]:
    """Call a function that has no gradient, and must give the `declared` results."""
    results, count = forward(xs), len(declared)
    given = [each for each in results if each is not None]
    # A function that is called for its effect returns None.
    if len(given) != count or len(results) > max(count, 1):
        raise EnforceNotMet(f"the function gave {len(given)} tensors for {count} outputs")
    return [Ragged(rows.to(device), lod) for rows, lod in given]


@operator("X -> Out", infer=_results_shape, tags={Tag.EFFECT}, internal=True)
def call_python_with_gradient(
    xs: list[Ragged],
    *,
    forward: Callback,
    declared: Sequence[VarSpec],
    backward: Callback,
    passed: Sequence[bool],
    device: torch.device,
) -> list[Ragged]:
    """`backward` takes the inputs and outputs that are `passed`, then the outputs' gradients."""
    results = call_python(xs, forward=forward, declared=declared, device=device)
    if not results:
        return results

    def input_gradients(grads: Sequence[Tensor | None]) -> list[Tensor | None]:
        seeds = [None if g is None else Ragged(g, out.lod) for g, out in zip(grads, results)]
        found = backward([*itertools.compress([*xs, *results], passed), *seeds])
        if len(found) != len(xs):
            raise EnforceNotMet(f"backward_func gave {len(found)} gradients for {len(xs)} inputs")
        return [
            grad.rows.reshape(x.rows.shape).to(x.rows) if grad and x.rows.requires_grad else None
            for grad, x in zip(found, xs)
        ]

    outputs = [each.rows for each in results]
    taped = _UsersGradient.apply(input_gradients, outputs, *(x.rows for x in xs))
    return [Ragged(rows, each.lod) for rows, each in zip(taped, results)]


class _UsersGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input_gradients: Any, outputs: list[Tensor], *inputs: Tensor) -> Any:
        ctx.input_gradients = input_gradients
        ctx.set_materialize_grads(False)
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise EnforceNotMet("py_func has no second derivative")
        return None, None, *ctx.input_gradients(grads)
