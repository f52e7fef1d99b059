"""The protobuf messages in Paddle's files, built on first use.

They live in a private descriptor pool, so they cannot clash with those of a real PaddlePaddle.
"""

from enum import IntEnum
from functools import cache
from typing import Any

from refluid.errors import FormatError
from refluid.ir import AttrType, VarType

# PaddlePaddle 2's codes. Its attributes become Fluid's, and its variables are refused by name.
LaterAttrType = IntEnum("LaterAttrType", "FLOAT64S VAR VARS FLOAT64 SCALAR SCALARS", start=12)
LaterVarType = IntEnum(
    "LaterVarType",
    "BF16 COMPLEX64 COMPLEX128 STRING STRINGS VOCAB FEED_LIST PSTRING SPARSE_COO SPARSE_CSR",
    start=22,
)

_Compatibility = IntEnum(
    "_Compatibility", "COMPATIBLE DEFINITELY_NOT POSSIBLE BUG_FIX PRECISION_CHANGE", start=0
)
_PACKAGE = "paddle.framework.proto"

_ENUMS: dict[str, list[IntEnum]] = {
    "AttrType": [*AttrType],
    "VarType.Type": [*VarType],
    "CompatibleInfo.Type": [*_Compatibility],
}
_LATER_ENUMS: dict[str, list[IntEnum]] = {
    "AttrType": [*LaterAttrType],
    "VarType.Type": [*LaterVarType],
}

# The messages of 1.8.5. Each field is "label type name number", and perhaps a default.
_MESSAGES = {
    "ProgramDesc": [
        "repeated BlockDesc blocks 1",
        "optional OpCompatibleMap op_compatible_map 3",
        "optional Version version 4",
    ],
    "Version": ["optional int64 version 1"],
    "BlockDesc": [
        "required int32 idx 1",
        "required int32 parent_idx 2",
        "repeated VarDesc vars 3",
        "repeated OpDesc ops 4",
        "optional int32 forward_block_idx 5 -1",
    ],
    "VarDesc": [
        "required string name 1",
        "required VarType type 2",
        "optional bool persistable 3",
        "optional bool need_check_feed 4",
    ],
    "VarType": [
        "required VarType.Type type 1",
        "optional VarType.TensorDesc selected_rows 2",
        "optional VarType.LoDTensorDesc lod_tensor 3",
        "optional VarType.LoDTensorArrayDesc tensor_array 4",
        "optional VarType.ReaderDesc reader 5",
        "optional VarType.Tuple tuple 7",
    ],
    "VarType.TensorDesc": ["required VarType.Type data_type 1", "repeated int64 dims 2"],
    **{
        f"VarType.{name}": ["required VarType.TensorDesc tensor 1", "optional int32 lod_level 2"]
        for name in ("LoDTensorDesc", "LoDTensorArrayDesc")
    },
    "VarType.ReaderDesc": ["repeated VarType.LoDTensorDesc lod_tensor 1"],
    "VarType.Tuple": ["repeated VarType.Type element_type 1"],
    "OpDesc": [
        "repeated OpDesc.Var inputs 1",
        "repeated OpDesc.Var outputs 2",
        "required string type 3",
        "repeated OpDesc.Attr attrs 4",
        "optional bool is_target 5",
    ],
    "OpDesc.Var": ["required string parameter 1", "repeated string arguments 2"],
    "OpDesc.Attr": [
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
    ],
    "OpProto": [
        "required string type 1",
        "repeated OpProto.Var inputs 2",
        "repeated OpProto.Var outputs 3",
        "repeated OpProto.Attr attrs 4",
        "required string comment 5",
    ],
    "OpProto.Var": [
        "required string name 1",
        "required string comment 2",
        "optional bool duplicable 3",
        "optional bool intermediate 4",
        "optional bool dispensable 5",
    ],
    "OpProto.Attr": [
        "required string name 1",
        "required AttrType type 2",
        "required string comment 3",
        "optional bool generated 4",
    ],
    "CompatibleInfo": ["required string version 1", "required CompatibleInfo.Type type 2"],
    "OpCompatibleMap": [
        "repeated OpCompatibleMap.OpCompatiblePair pair 1",
        "optional string default_required_version 2",
    ],
    "OpCompatibleMap.OpCompatiblePair": [
        "required string op_name 1",
        "required CompatibleInfo compatible_info 2",
    ],
}
# What the files of other releases hold besides, as far as refluid has a use for it.
_OTHER_RELEASES = {
    "ProgramDesc": ["optional OpVersionMap op_version_map 5"],
    "OpVersionMap": ["repeated OpVersionPair pair 1"],
    "OpVersionPair": ["required string op_name 1", "required Version op_version 2"],
    "OpDesc.Attr": [
        "repeated double float64s 16",
        "optional string var_name 17",
        "repeated string vars_name 18",
        "optional double float64 19",
        "optional Scalar scalar 20",
        "repeated Scalar scalars 21",
    ],
    "Scalar": [
        "required int32 type 1",
        "optional bool b 2",
        "optional int64 i 3",
        "optional double r 4",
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
        "optional VarType.LoDTensorDesc lod_tensor 3",
        "optional VarType.TensorDesc selected_rows 4",
        "optional bool persistable 5",
        "optional VarType.LoDTensorArrayDesc tensor_array 6",
    ],
    "VarDesc2018": [
        "required string name 1",
        "required int32 kind 2",
        "optional bool persistable 3",
        "optional VarType.LoDTensorDesc lod_tensor 4",
        "optional VarType.TensorDesc selected_rows 5",
        "optional VarType.LoDTensorArrayDesc tensor_array 6",
    ],
    "ParameterUpdaterHookConfig": ["required string type 1", "optional double sparsity_ratio 2"],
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
        "repeated ParameterUpdaterHookConfig update_hooks 20",
        "optional bool sparse_update 22",
        "optional bool is_shared 23",
    ],
}

_DATA_FEED_MESSAGES = {
    "Slot": [
        "required string name 1",
        "required string type 2",
        "optional bool is_dense 3",
        "optional bool is_used 4",
        "repeated int32 shape 5",
    ],
    "MultiSlotDesc": ["repeated Slot slots 1"],
    "DataFeedDesc": [
        "optional string name 1",
        "optional int32 batch_size 2 32",
        "optional MultiSlotDesc multi_slot_desc 3",
        "optional string pipe_command 4",
        "optional int32 thread_num 5",
        "optional string rank_offset 6",
        "optional int32 pv_batch_size 7 32",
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
    from google.protobuf.message_factory import GetMessageClass

    enums = {name: members + _LATER_ENUMS.get(name, []) for name, members in _ENUMS.items()}
    messages = _MESSAGES | {
        name: _MESSAGES.get(name, []) + fields for name, fields in _OTHER_RELEASES.items()
    }
    described = _describe_file(enums, messages).message_types_by_name
    classes = {name: GetMessageClass(message) for name, message in described.items()}
    tensor = described["VarType"].nested_types_by_name["TensorDesc"]
    return classes | {"TensorDesc": GetMessageClass(tensor)}


def framework_descriptor() -> Any:
    """A FileDescriptor with just the messages of 1.8.5, as its `framework_pb2` has them."""
    return _describe_file(_ENUMS, _MESSAGES)


@cache
def data_feed_descriptor() -> Any:
    """A FileDescriptor with the messages that describe the slots of a data set's files."""
    return _describe_file({}, _DATA_FEED_MESSAGES)


def _describe_file(enums: dict[str, list[IntEnum]], messages: dict[str, list[str]]) -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    file = descriptor_pb2.FileDescriptorProto(name="framework.proto", package=_PACKAGE)
    scopes: dict[str, Any] = {"": file}
    for name, fields in messages.items():
        outer, _, own = name.rpartition(".")
        siblings = scopes[outer].nested_type if outer else file.message_type
        scopes[name] = siblings.add(name=own, field=[_field(*field.split()) for field in fields])
    for name, members in enums.items():
        outer, _, own = name.rpartition(".")
        values = [{"name": member.name, "number": member.value} for member in members]
        scopes[outer].enum_type.add(name=own, value=values)
    return descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())


def _field(
    label: str, kind: str, name: str, number: str, default: str | None = None
) -> dict[str, Any]:
    field = {"name": name, "number": int(number), "label": f"LABEL_{label.upper()}"}
    if kind.islower():
        return field | {"type": f"TYPE_{kind.upper()}", "default_value": default}
    return field | {
        "type": "TYPE_ENUM" if kind in _ENUMS else "TYPE_MESSAGE",
        "type_name": f".{_PACKAGE}.{kind}",
    }
