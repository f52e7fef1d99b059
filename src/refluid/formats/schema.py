"""The protobuf messages in Paddle's files, built on first use.

They live in a private descriptor pool, so they cannot clash with those of a real PaddlePaddle.
Fields that refluid has no use for are left out, and protobuf skips them.
"""

from enum import IntEnum
from functools import cache
from typing import Any

from refluid.errors import FormatError
from refluid.ir import AttrType, VarType

# PaddlePaddle 2's codes. They parse, so that they can be refused by name.
LaterAttrType = IntEnum("LaterAttrType", "FLOAT64S VAR VARS FLOAT64 SCALAR SCALARS", start=12)
LaterVarType = IntEnum(
    "LaterVarType",
    "BF16 COMPLEX64 COMPLEX128 STRING STRINGS VOCAB FEED_LIST PSTRING SPARSE_COO SPARSE_CSR",
    start=22,
)

_ENUMS: dict[str, list[IntEnum]] = {
    "AttrType": [*AttrType, *LaterAttrType],
    "Type": [*VarType, *LaterVarType],
}

# Each field is "label type name number".
_MESSAGES = {
    "ProgramDesc": [
        "repeated BlockDesc blocks 1",
        "optional Version version 4",
        "optional bytes op_version_map 5",
    ],
    "Version": ["optional int64 version 1"],
    "BlockDesc": [
        "required int32 idx 1",
        "required int32 parent_idx 2",
        "repeated VarDesc vars 3",
        "repeated OpDesc ops 4",
    ],
    "VarDesc": [
        "required string name 1",
        "required VarType type 2",
        "optional bool persistable 3",
        "optional bool need_check_feed 4",
    ],
    "VarType": [
        "required Type type 1",
        "optional TensorDesc selected_rows 2",
        "optional LoDTensorDesc lod_tensor 3",
        "optional LoDTensorDesc tensor_array 4",
        "optional ReaderDesc reader 5",
    ],
    "TensorDesc": ["required Type data_type 1", "repeated int64 dims 2"],
    "LoDTensorDesc": ["required TensorDesc tensor 1", "optional int32 lod_level 2"],
    "ReaderDesc": ["repeated LoDTensorDesc lod_tensor 1"],
    "OpDesc": [
        "repeated Slot inputs 1",
        "repeated Slot outputs 2",
        "required string type 3",
        "repeated Attr attrs 4",
    ],
    "Slot": ["required string parameter 1", "repeated string arguments 2"],
    "Attr": [
        "required string name 1",
        "required AttrType type 2",
        "optional int32 i 3",
        "optional float f 4",
        "optional string s 5",
        "repeated int32 ints 6",
        "repeated float floats 7",
        "repeated string strings 8",
        "optional bool b 10",
        "repeated bool bools 11",
        "optional int32 block_idx 12",
        "optional int64 l 13",
        "repeated int32 blocks_idx 14",
        "repeated int64 longs 15",
        "repeated double float64s 16",
    ],
    # Until February 2018, programs declared their variables in one of two other ways.
    "EarlyProgram": ["repeated EarlyBlock blocks 1"],
    "EarlyBlock": [
        "required int32 idx 1",
        "required int32 parent_idx 2",
        "repeated bytes vars 3",
        "repeated OpDesc ops 4",
    ],
    "VarDesc2017": [
        "required string name 1",
        "required int32 kind 2",
        "optional LoDTensorDesc lod_tensor 3",
        "optional TensorDesc selected_rows 4",
        "optional bool persistable 5",
        "optional LoDTensorDesc tensor_array 6",
    ],
    "VarDesc2018": [
        "required string name 1",
        "required int32 kind 2",
        "optional bool persistable 3",
        "optional LoDTensorDesc lod_tensor 4",
        "optional TensorDesc selected_rows 5",
        "optional LoDTensorDesc tensor_array 6",
    ],
    "ParameterConfig": [
        "required string name 1",
        "required uint64 size 2",
        "optional double learning_rate 3",
        "optional double momentum 4",
        "optional double initial_mean 5",
        "optional double initial_std 6",
        "optional double decay_rate 7",
        "optional double decay_rate_l1 8",
        "repeated uint64 dims 9",
        "optional int32 initial_strategy 11",
        "optional bool initial_smart 12",
        "optional bool sparse_remote_update 16",
        "optional double gradient_clipping_threshold 17",
        "optional bool is_static 18",
        "optional bool sparse_update 22",
        "optional bool is_shared 23",
    ],
}


def new_message(name: str, /, **fields: Any) -> Any:
    return _message_classes()[name](**fields)


def parse_message(name: str, data: bytes, subject: str) -> Any:
    """Parse a whole message, with all of its required fields."""
    from google.protobuf.message import DecodeError

    message = new_message(name)
    try:
        message.ParseFromString(data)
        if message.IsInitialized():
            return message
    except (DecodeError, UnicodeDecodeError):
        pass
    raise FormatError(f"{subject} is cut short or damaged, or is not a {name}")


@cache
def _message_classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file: Any = descriptor_pb2.FileDescriptorProto(name="refluid.proto", syntax="proto2")
    for name, members in _ENUMS.items():
        values = [{"name": member.name, "number": member.value} for member in members]
        # The names of two enumerations may clash unless each has a scope of its own.
        file.message_type.add(name=name).enum_type.add(name="Code", value=values)
    for name, fields in _MESSAGES.items():
        file.message_type.add(name=name, field=[_field(*field.split()) for field in fields])
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        for name in _MESSAGES
    }


def _field(label: str, kind: str, name: str, number: str) -> dict[str, Any]:
    field = {"name": name, "number": int(number), "label": f"LABEL_{label.upper()}"}
    if kind.islower():
        return field | {"type": f"TYPE_{kind.upper()}"}
    return field | {
        "type": "TYPE_ENUM" if kind in _ENUMS else "TYPE_MESSAGE",
        "type_name": f".{kind}.Code" if kind in _ENUMS else f".{kind}",
    }
