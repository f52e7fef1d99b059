"""Runs a `Layer` on the tensors of the module that `refluid.to_torch` made of it."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from paddle._src.fluid.dygraph.jit.nests import mapped
from paddle._src.fluid.framework import Program, VarBase, mode
from paddle._src.fluid.framework.tracer import Tracer
from refluid.core.interpreter import interpreting
from refluid.core.modes import is_transformed
from refluid.core.primitive import Primitive
from refluid.errors import Unsupported
from refluid.runtime.places import CPUPlace

# A layer holds a module's tensors for one call at a time.
_lending = threading.RLock()


class _Evaluating:
    """A position of the tape switch in which `layers.dropout` is off, but gradients flow."""

    def __bool__(self) -> bool:
        return False


@contextmanager
def _with(attributes: dict[str, Any], **changes: Any) -> Iterator[None]:
    before = {name: attributes[name] for name in changes if name in attributes}
    attributes.update(changes)
    try:
        yield
    finally:
        for name in changes:
            attributes.pop(name, None)
        attributes.update(before)


def _interpret(
    op: Primitive, values: Sequence[Any], attrs: dict[str, Any], out: Any, name: str | None
) -> Any:
    if attrs.get("is_sparse"):  # torch's optimizers mostly refuse sparse gradients.
        attrs = attrs | {"is_sparse": False}
    with _with(vars(mode.tape_switch), on=mode.tape_switch.on is not False):
        return mode.tracer.interpret(op, values, attrs, out, name)


vars(_interpret)["is_eager"] = True


def call_on_tensors(
    layer: Any,
    tensors: Mapping[str, Tensor],
    training: Mapping[str, bool],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """`tensors` and `training` are by the paths of parameters and of layers."""
    mode.tracer = mode.tracer or Tracer(CPUPlace(), Program())
    layers, in_place = dict(layer.named_sublayers(include_self=True)), not is_transformed()
    plain = not any(getattr(each, "_is_sparse", False) for each in layers.values())
    switch: Any = training[""]
    if not switch and torch.is_grad_enabled():
        switch, plain = _Evaluating(), False
    with _lending, ExitStack() as stack:
        for path, parameter in layer.named_parameters():
            if path not in tensors:
                raise Unsupported(f"the layer made {path!r} after to_torch: call it once before")
            if (device := tensors[path].device).type != mode.tracer.device.type:
                raise Unsupported(f"the module is on {device}: make the layer in a guard there")
            stack.enter_context(_with(vars(parameter), rows=tensors[path], mutable=in_place))
        for path, each in layers.items():
            stack.enter_context(_with(vars(each), training=training[path]))
        stack.enter_context(_with(vars(mode.tape_switch), on=switch))
        stack.enter_context(interpreting(mode.tracer.interpret if plain else _interpret))
        args, kwargs = mapped(_as_variable, (list(args), dict(kwargs)))
        result = mapped(lambda x: x.rows if isinstance(x, VarBase) else x, layer(*args, **kwargs))
        if any(path not in tensors for path, _ in layer.named_parameters()):
            raise Unsupported("the layer made parameters: call it once before to_torch")
        return result


def _as_variable(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return VarBase.wrap(value.view_as(value) if value.ndim else value.reshape(1))
