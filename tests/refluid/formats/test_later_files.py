"""A file whose operators would mean something else here is refused by name."""

import numpy as np
import pytest

import paddle.fluid as fluid
import refluid
from paddle.fluid import core, io, layers
from refluid.cli import main
from refluid.errors import FormatError, Unsupported
from refluid.formats.program import decode_program, encode_program
from refluid.formats.schema import LaterVarType, parse_message
from refluid.ir import OpDesc, ProgramDesc, VarDesc, VarSpec, VarType
from refluid.runtime.inference_model import add_ports
from running import start

SQUARE = np.float32([[1, -2], [-3, 4]])
FLOATS, INTEGERS = VarSpec((2, 2)), VarSpec((2,), VarType.INT64)
PAIR = {"X": INTEGERS, "Y": INTEGERS}
GATHERED = {"X": FLOATS, "Index": INTEGERS}


def message_of(op_type, inputs, attrs, version=2_006_002, outputs=("Out",)):
    program = ProgramDesc()
    block = program.blocks[0]
    specs = inputs | dict.fromkeys(outputs, FLOATS)
    block.vars = {name: VarDesc(name, spec) for name, spec in specs.items()}
    block.ops = [OpDesc(op_type, {n: [n] for n in inputs}, {n: [n] for n in outputs}, attrs)]
    add_ports(program, list(inputs), ["Out"])
    message = parse_message("ProgramDesc", encode_program(program), "the program")
    message.version.version = version
    return message


def parsed(message):
    return fluid.Program.parse_from_string(message.SerializeToString())


def result(message, **feed):
    return start().run(parsed(message), feed, ["Out"])[0].tolist()


@pytest.fixture
def folder(tmp_path):
    message = message_of("gather", GATHERED, {"axis": 1}, version=1_008_005)
    (tmp_path / "__model__").write_bytes(message.SerializeToString())
    return tmp_path


@pytest.mark.parametrize(
    "load",
    [
        lambda folder: io.load_inference_model(folder, None),
        lambda folder: io.load_inference_model(
            None, None, (folder / "__model__").read_bytes(), b""
        ),
        lambda folder: core.create_paddle_predictor(core.AnalysisConfig(folder)),
        lambda folder: fluid.Program.parse_from_string((folder / "__model__").read_bytes()),
        lambda folder: core.ProgramDesc((folder / "__model__").read_bytes()),
        refluid.to_torch,
    ],
)
def test_every_route_refuses_an_unknown_attribute(load, folder):
    with pytest.raises(Unsupported, match="gather has the attribute 'axis'=1"):
        load(folder)


@pytest.mark.parametrize("command", [["check"], ["inspect"], ["export", "--onnx", "out.onnx"]])
def test_the_command_names_an_unknown_attribute(command, folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)
    assert main([*command, str(folder)]) != 0
    assert "gather has the attribute 'axis'=1" in "".join(capsys.readouterr())


@pytest.mark.parametrize("version", [0, 1_008_005])
@pytest.mark.parametrize(
    ("op_type", "name", "value"),
    [
        ("arg_max", "flatten", True),
        ("conv2d_transpose", "output_padding", [1, 1]),
        ("cumsum", "flatten", True),
        ("matmul", "Scale_out", 0.5),
        ("pixel_shuffle", "data_format", "NHWC"),
        ("prelu", "data_format", "NHWC"),
        ("relu", "unheard_of", 0),
        ("softmax_with_cross_entropy", "use_softmax", False),
        ("softplus", "beta", 3.0),
        ("softplus", "threshold", 1.0),
    ],
)
def test_an_attribute_that_changes_results_is_refused(op_type, name, value, version):
    with pytest.raises(Unsupported, match=f"{op_type} has the attribute '{name}'"):
        parsed(message_of(op_type, {"X": FLOATS}, {name: value}, version))


def test_neutral_and_harmless_attributes_load():
    attrs = {"axis": 0, "overwrite": False, "with_quant_attr": False, "op_namescope": "/"}
    message = message_of("gather", GATHERED, attrs)
    assert result(message, X=SQUARE, Index=np.int64([1, 0])) == [[-3, 4], [1, -2]]


def test_append_op_drops_an_attribute_that_the_operator_lacks(tmp_path):
    x, index = fluid.data("x", [2, 2]), fluid.data("index", [2], "int64")
    out = layers.create_tensor("float32")
    op = out.block.append_op("gather", {"X": x, "Index": index}, {"Out": out}, {"axis": 1})
    assert not op.has_attr("axis")
    io.save_inference_model(tmp_path, ["x", "index"], [out], start())
    program, _, fetches = io.load_inference_model(tmp_path, None)
    (rows,) = start().run(program, {"x": SQUARE, "index": np.int64([1, 0])}, fetches)
    assert rows.tolist() == [[-3, 4], [1, -2]]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "text"),
    [
        ("adam", {}, {}, "scales epsilon"),
        ("where_index", {"Condition": VarSpec()}, {}, "rank 0"),
        ("gather", GATHERED | {"Axis": INTEGERS}, {}, "a computed tensor as its attribute 'axis'"),
    ],
)
def test_an_operator_whose_meaning_changed_is_refused_in_later_files(op_type, inputs, attrs, text):
    parsed(message_of(op_type, inputs, attrs, version=1_008_005))
    with pytest.raises(Unsupported, match=text):
        parsed(message_of(op_type, inputs, attrs))


def test_an_operator_loads_where_its_meaning_is_the_same():
    floats = message_of("elementwise_mod", {"X": FLOATS, "Y": FLOATS}, {})
    assert result(floats, X=SQUARE, Y=np.full((2, 2), 3, "float32")) == [[1, 1], [0, 1]]
    gentle = message_of("leaky_relu", {"X": FLOATS}, {"alpha": 0.5})
    assert result(gentle, X=SQUARE) == [[1, -1], [-1.5, 4]]


def test_a_later_output_is_refused():
    with pytest.raises(Unsupported, match="lamb has the output 'Beta1PowOut'"):
        parsed(message_of("lamb", {}, {}, outputs=("Beta1PowOut", "Out")))


def test_a_build_of_paddle_2_without_a_version_is_known_by_its_operator_versions():
    message = message_of("elementwise_mod", PAIR, {}, version=0)
    assert result(message, X=np.int64([-7, 7]), Y=np.int64([3, -3])) == [-1, 1]
    message.op_version_map.SetInParent()
    assert result(message, X=np.int64([-7, 7]), Y=np.int64([3, -3])) == [2, -2]


def test_a_later_type_of_element_is_named():
    message = message_of("relu", {"X": FLOATS}, {})
    message.blocks[0].vars[0].type.lod_tensor.tensor.data_type = LaterVarType.BF16
    with pytest.raises(FormatError, match="'X' has PaddlePaddle 2's type BF16"):
        parsed(message)


@pytest.mark.parametrize(
    ("op_type", "old", "new"),
    [
        ("dropout", {"is_training": False}, {"is_test": True}),
        ("cast", {"in_data_type": 5, "out_data_type": 2}, {"in_dtype": 5, "out_dtype": 2}),
        ("fill_constant", {"data_type": 3}, {"dtype": 3}),
    ],
)
def test_the_attributes_of_2017_are_renamed(op_type, old, new):
    data = message_of(op_type, {}, old, version=0).SerializeToString()
    assert decode_program(data).blocks[0].ops[0].attrs == new
