"""Runs an operator on run-time values, by the same declarations that the compiler reads."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from operator import call as call_with
from typing import Any

import torch
from torch import Tensor

from refluid.core.primitive import Primitive, Slot
from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged
from refluid.errors import Unsupported
from refluid.ir import NO_LOD, LoD

_MOST_CACHED_CALLS = 4096
_LONGEST_CACHED_LIST = 16


class EagerInterpreter:
    """Its values have `rows` and `lod`, and `wrap` makes one of such a pair.

    A value is never changed, except one that `out` gives for an output that is written in place.
    """

    def __init__(
        self,
        device: torch.device | str = "cpu",
        wrap: Callable[[tuple[Any, LoD]], Any] = partial(tuple.__new__, Ragged),  # noqa: B008
    ) -> None:
        self.device, self._wrap = torch.device(device), wrap
        self._cached_call = lru_cache(_MOST_CACHED_CALLS)(self._call)

    def __call__(
        self,
        op: Primitive,
        values: Sequence[Any],
        attrs: dict[str, Any],
        out: Mapping[str, Any] | None,
        name: str | None,
    ) -> Any:
        if op.in_place or out:
            values = self._writable(op, values, out or {})
        if not attrs:
            return self._cached_call(op)(values)
        try:
            call = self._cached_call(op, tuple(attrs), *map(_frozen, attrs.values()))
        except TypeError:  # An attribute cannot be a key, or is wrong, which this then says.
            call = self._call(op, tuple(attrs), *attrs.values())
        return call(values)

    def _writable(self, op: Primitive, values: Sequence[Any], out: Mapping[str, Any]) -> list[Any]:
        """The inputs, with a copy of each that the operator overwrites and `out` does not offer."""
        values = [*values, *[None] * (len(op.inputs) - len(values))]
        for slot in out.keys() - op.in_place.keys():
            raise Unsupported(f"{op.name} does not write {slot} in place")
        for output, slot in op.in_place.items():
            value = values[index := op.input_index(slot)]
            if value is not None and out.get(output) is not value:
                values[index] = self._wrap((value.rows.detach().clone(), value.lod))
        return values

    def _call(self, op: Primitive, names: Sequence[str] = (), *given: Any) -> Callable[..., Any]:
        """The operator with these attributes, as a function of a sequence of values."""
        attrs = {name: value for name, value in zip(names, given) if value is not None}
        attrs = op.defaults | attrs if op.internal else op.decode_attrs(attrs)
        if op.takes_device:
            attrs["device"] = self.device
        function = op if op.kernels else op.reference
        function = partial(function, **attrs) if attrs else function
        readers = [_reader(slot, slot.name in op.no_grad) for slot in op.inputs]
        writers = [_writer(op, slot, self._wrap) for slot in op.outputs]
        count, write = len(readers), writers[0] if len(writers) == 1 else partial(_each, writers)

        def call(values: Sequence[Any]) -> Any:
            if len(values) < count:
                values = [*values, *[None] * (count - len(values))]
            return write(function(*map(call_with, readers, values)), values)

        return call


def _frozen(value: Any) -> Any:
    return tuple(value) if type(value) is list and len(value) <= _LONGEST_CACHED_LIST else value


def _each(writers: Sequence[Callable[..., Any]], results: Any, values: Sequence[Any]) -> Any:
    """An operator without outputs, such as a loop's, gives its verdict as it is."""
    return (
        tuple(write(each, values) for write, each in zip(writers, results)) if writers else results
    )


def _reader(slot: Slot, detach: bool) -> Callable[[Any], Any]:
    """What turns a slot's value into the reference's argument."""
    densify, ragged = not slot.sparse, slot.ragged

    def read(value: Any) -> Any:
        if value is None:
            return None
        rows = value.rows
        if densify and type(rows) is SparseRows:
            rows = rows.dense()
        if detach and isinstance(rows, Tensor) and rows.requires_grad:
            rows = rows.detach()
        return Ragged(rows, value.lod) if ragged else rows

    return (lambda values: values and list(map(read, values))) if slot.many else read


def _writer(op: Primitive, slot: Slot, wrap: Callable[..., Any]) -> Callable[..., Any]:
    """What turns the reference's result for a slot into a value, given the inputs."""
    source = op.input_index(op.lod_from[slot.name]) if slot.name in op.lod_from else None

    def write_all(results: Any, values: Sequence[Any]) -> list[Any]:
        if not slot.ragged:
            sources = op.lod_sources(slot, values, len(results))
            results = zip(results, (NO_LOD if each is None else each.lod for each in sources))
        return list(map(wrap, results))

    if slot.many:
        return write_all
    if slot.ragged:
        return lambda result, _: wrap(result)
    if source is None:
        return lambda result, _: wrap((result, NO_LOD))
    if op.inputs[source].many or op.inputs[source].optional:
        return lambda result, values: write_all([result], values)[0]
    return lambda result, values: wrap((result, values[source].lod))
