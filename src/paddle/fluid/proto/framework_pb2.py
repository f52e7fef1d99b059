"""The messages of a saved program, as protoc would generate them."""

from google.protobuf.internal import builder as _builder

from paddle import _src
from refluid.formats.schema import framework_descriptor as _framework_descriptor

DESCRIPTOR = _framework_descriptor()
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())

__getattr__ = _src.module_getattr(__name__)
