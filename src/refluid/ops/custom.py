"""Operators that a user writes in Python, in place of a compiled library."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter
from types import GenericAlias
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from refluid.core.interpreter import bind
from refluid.core.primitive import REGISTRY, Tag, operator
from refluid.core.values import describe, spec_of
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType

Function = Callable[..., Any]
_ATTRIBUTE_TYPES = (bool, int, float, str)


def register_operator(
    op_type: str,
    forward: Function,
    slots: str = "X -> Out",
    *,
    gradient: Function | None = None,
    infer: Function | None = None,
    lod_from: str | None = None,
) -> Function:
    """Add an operator, for programs and for dygraph mode, and return a layer that applies it.

    Args:
        op_type: The name by which `append_op` and saved models know it.
        forward: Takes a torch tensor for each input, which it must not change, and the attributes
            as keyword-only parameters. It gives a tensor or an array for each output.
        slots: The names of its inputs and outputs, as "X, Y -> Out".
        gradient: `gradient(grad, out, *inputs, **attrs)` gives a gradient, or None, for each
            input. With several outputs, `grad` and `out` are tuples. Without it, autograd
            differentiates the torch calls of `forward`.
        infer: `infer(*inputs, **attrs)` gives `(shape, dtype)` for each output, from inputs that
            have a `shape` and a `dtype`. A negative size is unknown. Without it, outputs have
            the shape, dtype and LoD of the first input.
        lod_from: The input whose LoD the outputs take.
    """
    if op_type in REGISTRY:
        raise ValueError(f"there is already an operator {op_type!r}")
    inputs, _, outputs = (side.replace(",", " ").split() for side in slots.partition("->"))
    signature = inspect.signature(forward, eval_str=True)
    parameters = [_declared(each) for each in signature.parameters.values()]
    count = sum(each.kind is not each.KEYWORD_ONLY for each in parameters)
    if not (inputs and outputs and count == len(inputs)):
        raise ValueError(
            f"slots={slots!r} must name the function's {count} inputs, '->' and its outputs"
        )
    if lod_from not in (None, *inputs):
        raise ValueError(f"lod_from={lod_from!r} is none of the inputs {inputs}")
    custom = _Custom(forward, gradient, infer, outputs)

    def reference(*tensors: Tensor | None, **attrs: Any) -> Any:
        attrs = op.defaults | attrs
        if gradient:
            return _packed(_WithGradient.apply(custom, attrs, *tensors))
        return _packed(custom.results(tensors, attrs))

    returned = Tensor if len(outputs) == 1 else GenericAlias(tuple, (Tensor,) * len(outputs))
    vars(reference)["__signature__"] = inspect.Signature(parameters, return_annotation=returned)
    reference.__doc__ = forward.__doc__
    op = operator(
        slots,
        name=op_type,
        # Passes rely only on what each run checks, and never move a call or reuse its result.
        infer=lambda *specs, **attrs: _packed(
            [each.with_shape(*[-1] * each.rank) for each in custom.specs(specs, attrs)]
        ),
        declares=lambda *specs, **attrs: _packed(custom.specs(specs, attrs)),
        lod_from=lod_from if lod_from or infer else inputs[0],
        tags={Tag.PER_RUN},
    )(reference)

    @wraps(forward)
    def layer(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        return bind(op, *given.args, **given.kwargs)

    return layer


def _declared(parameter: Parameter) -> Parameter:
    """A parameter of the user's function, with the annotation that `operator` reads."""
    name, default = parameter.name, parameter.default
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise TypeError(f"the function must name each input and attribute, not take {parameter}")
    if parameter.kind is not parameter.KEYWORD_ONLY:
        return parameter.replace(annotation=Tensor | None if default is None else Tensor)
    if name != name.lower() or name in ("device", "name", "out"):
        raise TypeError(f"an attribute's name is in snake_case and not device, name or out: {name}")
    kind = parameter.annotation
    if kind is parameter.empty:
        is_list = isinstance(default, list | tuple) and default
        kind = GenericAlias(list, type(default[0])) if is_list else type(default)
    for item in _ATTRIBUTE_TYPES:
        if kind is item:
            return parameter.replace(annotation=item)
        if getattr(kind, "__args__", ())[:1] == (item,) and hasattr(kind, "__origin__"):
            return parameter.replace(annotation=GenericAlias(Sequence, item))
    raise TypeError(
        f"the attribute {name} needs a default or an annotation that shows it to be "
        "a bool, an int, a float, a str or a list of one of those"
    )


def _packed(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def _unpacked(found: Any, count: int, source: str) -> Sequence[Any]:
    items = found if isinstance(found, list | tuple) else [found]
    require(len(items) == count, f"{source} gave {len(items)} results, not {count}")
    return items


@dataclass(frozen=True)
class _Custom:
    forward: Function
    gradient: Any
    infer: Function | None
    outputs: list[str]

    def specs(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[VarSpec]:
        count = len(self.outputs)
        if self.infer is None:
            return [inputs[0]] * count
        found = self.infer(*inputs, **attrs)
        pairs = [found] if count == 1 else _unpacked(found, count, "infer")
        return [
            VarSpec(tuple(max(int(size), -1) for size in shape) or (1,), VarType.of(dtype))
            for shape, dtype in pairs
        ]

    def results(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        specs = self.specs([x if x is None else spec_of(x, VarSpec()) for x in inputs], attrs)
        found = _unpacked(self.forward(*inputs, **attrs), len(specs), "the function")
        # A copy, since the function may keep its result, or return a view of any input.
        results = [torch.atleast_1d(_tensor(each, inputs[0])).clone() for each in found]
        for slot, result, spec in zip(self.outputs, results, specs):
            actual = spec_of(result, spec)
            fits = (actual.rank, actual.dtype) == (spec.rank, spec.dtype)
            if not fits or any(0 <= want != got for want, got in zip(spec.shape, actual.shape)):
                raise EnforceNotMet(f"{slot} is {describe(result)}, not {spec}: check `infer`")
        return results


def _tensor(value: Any, like: Tensor) -> Tensor:
    return torch.as_tensor(value, device=like.device)


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, custom: _Custom, attrs: dict[str, Any], *inputs: Any) -> Any:
        results = custom.results(inputs, attrs)
        ctx.custom, ctx.attrs = custom, attrs
        ctx.save_for_backward(*results, *inputs)
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> Any:
        saved = ctx.saved_tensors
        results, inputs = saved[: len(grads)], saved[len(grads) :]
        found = ctx.custom.gradient(_packed(grads), _packed(results), *inputs, **ctx.attrs)
        pairs = zip(_unpacked(found, len(inputs), "gradient"), inputs)
        return None, None, *(None if g is None or x is None else _tensor(g, x) for g, x in pairs)
