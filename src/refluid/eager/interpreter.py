"""Runs an operator on eager tensors, by the same declarations that the compiler reads."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any
from weakref import ref

import torch
from torch import Tensor

from refluid.core.primitive import Primitive
from refluid.core.signatures import Slot
from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged
from refluid.eager.tensor import EagerTensor, forget, note

Call = Callable[..., Any]
_MOST_CACHED_CALLS = 4096
_LONGEST_CACHED_LIST = 16


class EagerInterpreter:
    """Its results are of the class `kind`. A value changes only where `out` offers it."""

    def __init__(
        self, device: torch.device | str = "cpu", kind: type[EagerTensor] = EagerTensor
    ) -> None:
        self.device, self._kind = torch.device(device), kind
        self._calls: dict[Any, Call] = {}

    def __call__(
        self,
        op: Primitive,
        values: Sequence[Any],
        attrs: dict[str, Any],
        out: Mapping[str, Any] | None,
        name: str | None,
    ) -> Any:
        call = self.call_for(op, attrs)
        return self._write(op, call, values, out or {}) if out or op.in_place else call(*values)

    def call_for(self, op: Primitive, attrs: dict[str, Any]) -> Call:
        """The operator with these attributes, as a function of its inputs."""
        key: Any = (op, *attrs.items()) if attrs else op
        try:
            call = self._calls.get(key)
        except TypeError:
            key = (op, *zip(attrs, map(_frozen, attrs.values())))
            try:
                call = self._calls.get(key)
            except TypeError:  # An array or a long list is no key.
                return self._specialize(op, attrs)
        if call is None:
            if len(self._calls) >= _MOST_CACHED_CALLS:
                self._calls.clear()
            call = self._calls[key] = self._specialize(op, attrs)
        return call

    def _specialize(self, op: Primitive, given: dict[str, Any]) -> Call:
        attrs = {name: value for name, value in given.items() if value is not None}
        attrs = op.defaults | attrs if op.internal else op.decode_attrs(attrs)
        attrs = {k: v for k, v in attrs.items() if k not in op.defaults or v != op.defaults[k]}
        if op.takes_device:
            attrs["device"] = self.device
        function = op.__call__ if op.kernels else op.reference
        return _adapter(op, tuple(attrs))(function, self._kind, *attrs.values())

    def _write(
        self, op: Primitive, call: Call, given: Sequence[Any], out: Mapping[str, Any]
    ) -> Any:
        values = [*given, *[None] * (len(op.inputs) - len(given))]
        for output, slot in op.in_place.items():
            value = values[index := op.input_index(slot)]
            if value is not None and out.get(output) is not value:
                values[index] = self._kind.wrap(value.rows.detach().clone(), value.lod)
        found = call(*values)
        results = dict(
            zip((slot.name for slot in op.outputs), found if op.outputs[1:] else [found])
        )
        for slot, targets in out.items():
            if targets is None:
                continue
            if slot in op.in_place and targets is values[op.input_index(op.in_place[slot])]:
                results[slot] = targets
                continue
            if slot in op.on_demand:
                results[slot] = self.call_for(op.on_demand[slot], {})(*values)
            if results.get(slot) is not None:
                for target, result in zip(_listed(targets), _listed(results[slot]), strict=True):
                    self.assign(target, result)
                results[slot] = targets
        ordered = tuple(results[slot.name] for slot in op.outputs)
        return ordered[0] if len(ordered) == 1 else ordered

    def assign(self, target: Any, result: EagerTensor) -> None:
        """State keeps its memory and takes only the numbers. Other values take the history too."""
        old, new = target.rows, result.rows
        if not (target.mutable and isinstance(old, Tensor) and isinstance(new, Tensor)):
            target.rebind(new, result.lod)
        elif (old.shape, old.dtype) == (new.shape, new.dtype):
            old.data.copy_(new.detach())
        else:
            own = new.detach().clone(memory_format=torch.contiguous_format)
            target.rebind(own.requires_grad_(old.requires_grad and own.is_floating_point()))


def _frozen(value: Any) -> Any:
    return tuple(value) if type(value) is list and len(value) <= _LONGEST_CACHED_LIST else value


def _listed(values: Any) -> Sequence[Any]:
    return values if isinstance(values, list | tuple) else [values]


def _unshared(result: Any, source: Any) -> Any:
    """A result is a tensor of its own on the tape, and views no memory that may be overwritten."""
    rows = source.rows
    if not (isinstance(result, Tensor) and isinstance(rows, Tensor)):
        return result
    if not source.mutable:
        return result.view_as(result) if result is rows else result
    shares = result.untyped_storage().data_ptr() == rows.untyped_storage().data_ptr()
    return result.clone() if shares else result


def _argument(slot: Slot, value: str, detach: bool) -> str:
    rows = f"{value}.rows"
    if not slot.sparse:
        rows = f"({rows}.dense() if type({rows}) is SparseRows else {rows})"
    if detach:
        rows = f"(x.detach() if getattr(x := {rows}, 'requires_grad', False) else x)"
    return f"new(Ragged, ({rows}, {value}.lod))" if slot.ragged else rows


def _result(op: Primitive, slot: Slot, value: str, source: str) -> list[str]:
    """Lines that make `value` of the result in `r`, as `wrap` does. It may take `source`'s LoD."""
    lines = ["r, lod = r"] if slot.ragged else []
    if op.inputs and slot.name not in op.in_place:
        # An operator returns a view of no other input than its first.
        first, given = ("v0[0]", "v0") if op.inputs[0].many else ("v0", "v0 is not None")
        may_share = f"{given} and ({first}.mutable or r is {first}.rows)"
        lines.append(f"if {may_share}: r = unshared(r, {first})")
    lines += [f"{value} = blank(kind)", f"{value}.rows = r"]
    if slot.name in op.lod_from:
        lines.append(f"if {source} is not None and {source}.lod: {value}.lod = {source}.lod")
    elif slot.ragged:
        lines.append(f"if lod: {value}.lod = lod")
    return [*lines, f"if getattr(r, 'requires_grad', False): note(ref({value}, forget))"]


@cache
def _adapter(op: Primitive, attributes: tuple[str, ...]) -> Callable[..., Call]:
    """Writes the code between an operator's values and its function. Every call runs that."""
    names = [f"v{index}" for index in range(len(op.inputs))]
    arguments, lines = [], []
    for name, slot in zip(names, op.inputs):
        text = _argument(slot, "v" if slot.many else name, slot.name in op.no_grad)
        if slot.many:
            text = f"[None if v is None else {text} for v in {name}]"
        empty = f"not {name}" if slot.many else f"{name} is None"
        arguments.append(f"None if {empty} else {text}" if slot.optional else text)
    # The attributes' names are the function's own parameters.
    arguments += (f"{name}=a{index}" for index, name in enumerate(attributes))
    for index, slot in enumerate(op.outputs):
        at = op.input_index(op.lod_from[slot.name]) if slot.name in op.lod_from else None
        if slot.many:
            sources = f"op.lod_sources(op.outputs[{index}], [{', '.join(names)}], len(r{index}))"
            pairs = f"r in r{index}" if at is None else f"r, s in zip(r{index}, {sources})"
            each = [*_result(op, slot, "item", "s"), f"out{index}.append(item)"]
            lines += [f"out{index} = []", f"for {pairs}:", *(f" {line}" for line in each)]
        else:
            source = f"v{at}[0]" if at is not None and op.inputs[at].many else f"v{at}"
            lines += [f"r = r{index}", *_result(op, slot, f"out{index}", source)]
    # An operator without outputs, such as a loop's, gives its verdict as it is.
    targets = ", ".join(f"r{index}" for index in range(len(op.outputs))) or "r0"
    results = ", ".join(f"out{index}" for index in range(len(op.outputs))) or "r0"
    lines = [
        f"def adapter(function, kind{''.join(f', a{i}' for i in range(len(attributes)))}):",
        f" def call({', '.join(f'{name}=None' for name in names)}):",
        f"  {targets} = function({', '.join(arguments)})",
        *(f"  {line}" for line in lines),
        f"  return {results}",
        " return call",
    ]
    namespace = {"op": op, "new": tuple.__new__, "blank": object.__new__, "unshared": _unshared}
    namespace |= {"Ragged": Ragged, "SparseRows": SparseRows}
    namespace |= {"note": note, "ref": ref, "forget": forget}
    exec(compile("\n".join(lines), f"<refluid {op.name}>", "exec"), namespace)
    return namespace["adapter"]  # type: ignore[return-value]
