"""A straight run of operators as one call. A backend makes that one launch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from refluid.core.primitive import CommandRule, Primitive, Tag, operator
from refluid.core.shapes import opaque
from refluid.core.values import TORCH_DTYPES, Ragged
from refluid.ir import VarSpec
from refluid.ir.caching import cached_property


class Command(NamedTuple):
    """A call of an operator. Each slot holds a value's number, a list of them, or None."""

    op: Primitive
    rule: CommandRule
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    attrs: Mapping[str, Any]


@dataclass(eq=False, repr=False)
class Segment:
    """Its values are numbered: the frozen inputs, the other inputs, then what the commands give."""

    commands: Sequence[Command]
    specs: Sequence[VarSpec]
    # How many inputs there are, frozen or not.
    inputs: int
    outputs: Sequence[int]
    # The positions, among the inputs that are not frozen, of those that it overwrites.
    updated: Sequence[int]
    # The same operators one by one, from the frozen inputs and the others.
    function: Callable[[Sequence[Ragged], Sequence[Ragged]], list[Ragged]]

    @cached_property
    def types(self) -> list[tuple[Any, int]]:
        """Each value's torch dtype and rank."""
        return [(TORCH_DTYPES.get(spec.dtype), spec.rank) for spec in self.specs]


@dataclass(eq=False)
class CommandBuffer:
    segment: Segment
    # What a backend has recorded, by the shapes of the other inputs.
    recordings: dict[Any, Any] = field(default_factory=dict)
    # Whether a command has looked into a LoD. Until then a recording serves any lengths.
    reads_lods: bool = False


@operator("Frozen -> Out", infer=opaque, no_grad=True, internal=True)
def new_command_buffer(frozen: list[Ragged], *, segment: Segment) -> CommandBuffer:
    """It keeps none of the frozen inputs, but is made anew whenever they are."""
    return CommandBuffer(segment)


@operator(
    "Buffer, Frozen, X -> Out",
    infer=lambda *, specs: specs,
    no_grad=True,
    tags={Tag.CALL, Tag.PER_RUN},
    internal=True,
)
def run_command_buffer(
    buffer: CommandBuffer, frozen: list[Ragged], inputs: list[Ragged], *, specs: Any
) -> list[Ragged]:
    return buffer.segment.function(frozen, inputs)
