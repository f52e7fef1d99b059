"""The slots and attributes of each operator, for code that makes layers from them."""

from functools import cache
from typing import NamedTuple

from paddle._src.refusals import unsupported
from refluid.core.primitive import REGISTRY, Primitive
from refluid.errors import manual_page, near_match
from refluid.ir import AttrType

# The attributes whose saved names are not those of their parameters.
_SAVED_NAMES = {
    "context_length": "contextLength",
    "context_start": "contextStart",
    "context_stride": "contextStride",
    "padding_trainable": "paddingTrainable",
}


class SlotProto(NamedTuple):
    name: str
    duplicable: bool = False
    dispensable: bool = False
    intermediate: bool = False
    comment: str = ""


class AttrProto(NamedTuple):
    name: str
    type: AttrType
    generated: bool = False
    comment: str = ""


class OpProto(NamedTuple):
    type: str
    inputs: list[SlotProto]
    outputs: list[SlotProto]
    attrs: list[AttrProto]
    comment: str


def _proto_of(op: Primitive) -> OpProto:
    inputs = [SlotProto(s.name, s.many, s.optional) for s in op.inputs if not s.previous]
    inputs += (SlotProto(name, dispensable=True) for name in op.unread)
    outputs = [SlotProto(slot.name, slot.many, slot.optional) for slot in op.outputs]
    outputs += (SlotProto(name, intermediate=True) for name in op.scratch)
    attrs = [
        AttrProto(_SAVED_NAMES.get(name, name), attribute.saved_type)
        for name, attribute in op.attributes.items()
    ]
    return OpProto(op.name, inputs, outputs, attrs, op.reference.__doc__ or "")


def get_all_op_protos() -> list[OpProto]:
    return [_proto_of(op) for op in REGISTRY.values() if not op.internal]


class OpProtoHolder:
    """Describes the operators that a program may name, a user's own among them."""

    @classmethod
    @cache
    def instance(cls) -> "OpProtoHolder":
        return cls()

    @property
    def op_proto_map(self) -> dict[str, OpProto]:
        return {proto.type: proto for proto in get_all_op_protos()}

    def get_op_proto(self, type: str) -> OpProto:
        if type not in REGISTRY or REGISTRY[type].internal:
            hint = near_match(type, self.op_proto_map)
            raise ValueError(f"refluid has no operator {type!r}.{hint}")
        return _proto_of(REGISTRY[type])

    @staticmethod
    def generated_op_attr_names() -> set[str]:
        """The attributes that the framework, and not a layer, gives to an operator."""
        return {"op_callstack", "op_device", "op_namescope", "op_role", "op_role_var"}


@unsupported(
    "load_op_library: a library that was compiled against PaddlePaddle cannot be loaded. "
    f"Write its operators in Python with refluid.register_operator: see {manual_page('extending')}"
)
def load_op_library(lib_filename: str) -> None:
    """Not offered: `refluid.register_operator` takes its place."""
