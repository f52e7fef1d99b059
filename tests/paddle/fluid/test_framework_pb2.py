"""Programs as protobuf messages, and the private calls that toolkits make on them."""

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import core, io, layers
from paddle.fluid.proto import framework_pb2


def test_a_program_is_edited_as_a_message():
    out = layers.scale(fluid.data("x", [None, 2]), 2.0)
    message = framework_pb2.ProgramDesc.FromString(out.block.program.desc.serialize_to_string())
    (block,) = message.blocks
    assert block.forward_block_idx == -1
    assert block.vars[0].type.type == framework_pb2.VarType.LOD_TENSOR
    (scale,) = (attr for attr in block.ops[0].attrs if attr.name == "scale")
    assert isinstance(scale, framework_pb2.OpDesc.Attr)
    assert framework_pb2.AttrType.Name(scale.type) == "FLOAT"
    scale.f = 3
    edited = fluid.Program.parse_from_string(message.SerializeToString())
    feed = {"x": np.float32([[1, 2]])}
    assert fluid.Executor().run(edited, feed, [out.name])[0].tolist() == [[3, 6]]


def test_a_tensor_description_has_the_bytes_of_the_original():
    described = framework_pb2.VarType.TensorDesc(data_type=framework_pb2.VarType.FP32, dims=[3])
    assert described.SerializeToString() == b"\x08\x05\x10\x03"


def test_a_model_is_assembled_and_stamped_by_hand():
    out = layers.relu(fluid.data("x", [None, 2]))
    program = out.block.program
    io.prepend_feed_ops(program, ["x"])
    io.append_fetch_ops(program, [out.name])
    program.desc._set_version(1_006_000)
    core.save_op_compatible_info(program.desc)
    data = program.desc.serialize_to_string()
    assert framework_pb2.ProgramDesc.FromString(data).version.version == 1_006_000
    _, feeds, fetches = io.load_inference_model(None, None, data, b"")
    assert (feeds, fetches[0].name) == (["x"], out.name)


def test_a_parsed_program_learns_its_parameters_from_the_one_that_was_built():
    program = layers.fc(fluid.data("x", [None, 2]), 1, bias_attr=False).block.program
    parsed = fluid.Program.parse_from_string(program.desc.serialize_to_string())
    assert not parsed.all_parameters()
    parsed._copy_param_info_from(program)
    parsed._copy_data_info_from(program)
    assert [each.block for each in parsed.all_parameters()] == [parsed.global_block()]
    assert parsed.global_block().var("x").is_data


def test_the_operators_of_an_update_name_its_parameter_and_gradient():
    loss = layers.mean(layers.create_parameter([1], "float32", "w"))
    decay = fluid.regularizer.L2Decay(0.1)
    fluid.optimizer.SGD(0.1, regularization=decay).minimize(loss)
    key = core.op_proto_and_checker_maker.kOpRoleVarAttrName()
    assert [op.attr(key) for op in loss.block.ops if op._is_optimize_op()] == [["w", "w@GRAD"]] * 3
    assert loss.op.attr(key) == []
