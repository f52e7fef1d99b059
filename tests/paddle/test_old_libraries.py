import os
import subprocess
import sys

from google.protobuf import descriptor_pb2

# The form that protoc 3.1 wrote, cut down to the statements that protobuf now refuses.
OLD_FILE = """
from google.protobuf import descriptor as _descriptor
_b = lambda text: text.encode("latin1")
DESCRIPTOR = _descriptor.FileDescriptor(name="step.proto", package="", serialized_pb=_b({!r}))
_STEP = _descriptor.Descriptor("Step", "Step", None, None, [], [], [], [])
DESCRIPTOR.message_types_by_name["Step"] = _STEP
def first():
    return Step(count=1)
"""


def run(script, folder, restored):
    variables = os.environ | {"REFLUID_REMOVED_NAMES": str(int(restored))}
    command = [sys.executable, "-c", f"import paddle, numpy as np; {script}"]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def test_an_old_generated_file_imports_on_request(tmp_path):
    schema = descriptor_pb2.FileDescriptorProto(name="step.proto")
    schema.message_type.add(name="Step").field.add(name="count", number=1, type="TYPE_INT32")
    schema.enum_type.add(name="Phase").value.add(name="TEST", number=7)
    text = schema.SerializeToString().decode("latin1")
    (tmp_path / "step_pb2.py").write_text(OLD_FILE.format(text))
    script = "import step_pb2 as p; print(p.first().SerializeToString().hex(), p.TEST)"
    assert run(script, tmp_path, restored=True).stdout == "0801 7\n"
    assert run(script, tmp_path, restored=False).returncode


def test_ragged_lists_make_an_array_of_objects_on_request(tmp_path):
    script = "print(np.array([[1], [2, 3]]).tolist(), np.array([1], ndmin=2).shape)"
    assert run(script, tmp_path, restored=True).stdout == "[[1], [2, 3]] (1, 1)\n"
    others = (
        "rows = [[1], [2, 3]]; print(np.copy(rows).size, np.asarray(rows).size, np.shape(rows))"
    )
    assert run(others, tmp_path, restored=True).stdout == "2 2 (2,)\n"
    assert "inhomogeneous" in run(script, tmp_path, restored=False).stderr
    assert "inhomogeneous" in run("np.array([[1], [2, 3]], 'int64')", tmp_path, True).stderr
