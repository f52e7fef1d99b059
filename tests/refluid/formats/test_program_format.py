import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest

import format_samples as samples
from refluid.errors import FormatError
from refluid.formats import limits
from refluid.formats.program import decode_program, encode_program, program_text
from refluid.formats.schema import parse_message
from refluid.ir import AttrType, BlockDesc, OpDesc, ProgramDesc, Role, VarDesc, VarSpec, VarType

ATTR_VALUES = {
    AttrType.INT: [0, -1, 2**31 - 1],
    AttrType.LONG: [0, -(2**63)],
    AttrType.FLOAT: [0.0, -0.375, float("inf")],
    AttrType.STRING: ["", '权重\n"'],
    AttrType.BOOLEAN: [False, True],
    AttrType.INTS: [[], [-1, 5]],
    AttrType.LONGS: [[], [1], [2**40]],
    AttrType.FLOATS: [[], [1.0, 2.5]],
    AttrType.STRINGS: [[], ["", "a"]],
    AttrType.BOOLEANS: [[], [True, False]],
}


def edited(edit):
    """The sample's bytes after an edit that the encoder would never make."""
    message = parse_message("ProgramDesc", encode_program(samples.program()), "the sample")
    edit(message.blocks)
    return message.SerializePartialToString()


def tensor_of(blocks):
    return blocks[0].vars[0].type.lod_tensor


def run_block(block, target, attr_type=AttrType.BLOCK):
    block.ops.add(type="while").attrs.add(name="sub_block", type=attr_type, block_idx=target)


def nested(depth, parent_of):
    blocks = [BlockDesc(idx, parent_of(idx) if idx else -1) for idx in range(depth + 1)]
    for block in blocks[:-1]:
        block.ops.append(OpDesc("while", attrs={"sub_block": block.idx + 1}))
    return ProgramDesc(blocks)


def test_bytes_follow_the_wire_format():
    variable = VarDesc("w", VarSpec((-1, 2)), persistable=True)
    op = OpDesc("f", {"X": ["w"]}, role=Role.Optimize)
    tensor = b"\x08\x05" + b"\x10" + b"\xff" * 9 + b"\x01" + b"\x10\x02"
    var = b"\x0a\x01w" + b"\x12\x17\x08\x07\x1a\x13\x0a\x0f" + tensor + b"\x10\x00" + b"\x18\x01"
    operator = (
        b"\x0a\x06\x0a\x01X\x12\x01w" + b"\x1a\x01f" + b"\x22\x0d\x0a\x07op_role\x10\x00\x18\x02"
    )
    block = b"\x08\x00\x10" + b"\xff" * 9 + b"\x01" + b"\x1a\x1e" + var + b"\x22\x1a" + operator
    version = b"\x22\x04\x08\x85\xc3\x3d"
    encoded = encode_program(ProgramDesc([BlockDesc(0, -1, {"w": variable}, [op])]))
    assert encoded == b"\x0a\x49" + block + version


@pytest.mark.parametrize("seed", range(20))
def test_random_programs_round_trip(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    blocks = []
    for idx in range(rng.integers(1, 6)):
        block = BlockDesc(idx, int(rng.integers(idx)) if idx else -1)
        for name in "abc":
            shape = tuple(rng.integers(-1, 9, size=rng.integers(4)).tolist())
            spec = VarSpec(shape, VarType.of(pick(samples.DTYPES)), pick([0, 1, 2]))
            block.vars[name] = VarDesc(name, spec, pick([False, True]), pick([False, True]))
        op = OpDesc("op", {"X": ["b", "a"], "Y": []}, {"Out": ["c"]})
        op.role = pick([Role.Forward, Role.Backward | Role.Loss, Role.LRSched])
        for attr_type, values in ATTR_VALUES.items():
            value = op.attrs[attr_type.name] = pick(values)
            if AttrType.of(value) != attr_type:
                op.attr_types[attr_type.name] = attr_type
        block.ops.append(op)
        if idx:
            owner = OpDesc("while", {}, {}, {"sub_block": idx}, {"sub_block": AttrType.BLOCK})
            blocks[block.parent_idx].ops.append(owner)
        blocks.append(block)
    program = ProgramDesc(blocks)
    assert asdict(decode_program(encode_program(program))) == asdict(program)


def test_call_stacks_are_dropped_whatever_their_encoding():
    def add_stack(blocks):
        blocks[0].ops[0].attrs.add(name="op_callstack", type=AttrType.STRINGS, strings=["PATH"])

    program = decode_program(edited(add_stack).replace(b"PATH", b"\xff\xfe\xfd\xfc"))
    assert program.blocks[0].ops[0].attrs == {"scale_y": [1.0]}


def test_negative_leftovers_of_shape_rules_mean_unknown():
    def edit(blocks):
        tensor_of(blocks).tensor.dims[0] = -2
        tensor_of(blocks).lod_level = -1

    assert decode_program(edited(edit)).find_var("x").spec == VarSpec((-1, 3))


def test_a_gradient_block_may_be_the_child_of_its_forward_block():
    program = decode_program(edited(lambda b: (b.add(idx=2, parent_idx=1), run_block(b[0], 2))))
    assert [op.sub_block for _, op in program.walk()] == [None, None, 1, 2]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda b: b.__delitem__(slice(None)), "no blocks"),
        (lambda b: b.add(idx=7, parent_idx=0), "block 2 has the index 7"),
        (lambda b: b.add(idx=2, parent_idx=2), "cannot have the parent 2"),
        (lambda b: b.add(idx=2, parent_idx=-1), "cannot have the parent -1"),
        (lambda b: b.add(idx=2), "cut short or damaged"),
        (lambda b: run_block(b[1], 0), "refers to block 0"),
        (lambda b: run_block(b[0], 9), "refers to block 9"),
        (lambda b: run_block(b[0], 1), "body of two operators"),
        (lambda b: run_block(b.add(idx=2, parent_idx=0), 2), "inside itself"),
        (lambda b: run_block(b[0], 1, AttrType.STRING), "is not a block"),
        (lambda b: b[0].ops[0].attrs.add(name="b", type=10, blocks_idx=[5]), "refers to block 5"),
        (lambda b: b[0].ops[0].attrs.add(name="op_role", type=0, i=-3), "unknown role -3"),
        (lambda b: tensor_of(b).tensor.dims.extend([2**21] * 2), "'x' has the shape"),
        (lambda b: tensor_of(b).tensor.dims.extend([1] * 15), "'x' has 17 axes"),
        (lambda b: setattr(tensor_of(b), "lod_level", 17), "'x' has 17 LoD levels"),
        (lambda b: setattr(tensor_of(b).tensor, "data_type", 17), "elements of type RAW"),
        (lambda b: setattr(b[0].vars[0].type, "type", 5), "of the kind FP32"),
    ],
)
def test_bad_structure_is_refused(edit, message):
    with pytest.raises(FormatError, match=f"^__model__.*{message}"):
        decode_program(edited(edit), "__model__")


def test_a_name_must_be_text():
    with pytest.raises(FormatError, match="__model__"):
        decode_program(
            encode_program(samples.program()).replace(b"queue", b"\xff" * 5), "__model__"
        )


def test_a_program_cut_anywhere_in_its_blocks_is_refused():
    data, version_bytes = encode_program(samples.program()), 6
    for size in range(len(data) - version_bytes):
        with pytest.raises(FormatError, match="__model__"):
            decode_program(data[:size], "__model__")


@pytest.mark.parametrize("parent_of", [lambda idx: idx - 1, lambda idx: 0])
def test_nesting_has_a_limit(parent_of, monkeypatch):
    assert len(list(decode_program(encode_program(nested(256, parent_of))).walk())) == 256
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_BLOCK_NESTING", 257)
        data = encode_program(nested(257, parent_of))
    with pytest.raises(FormatError, match="limit of 256"):
        decode_program(data)
    with pytest.raises(FormatError, match="limit of 256"):
        encode_program(nested(257, parent_of))


def test_size_has_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PROGRAM_BYTES", 100)
    with pytest.raises(FormatError, match="limit, 100 bytes"):
        decode_program(encode_program(samples.program()))


def test_an_attribute_that_cannot_be_saved_is_named():
    op = OpDesc("py_func", attrs={"forward": print})
    with pytest.raises(FormatError, match="'forward' of py_func"):
        encode_program(ProgramDesc([BlockDesc(ops=[op])]))


def test_text_of_each_part():
    program = samples.program()
    block = program.blocks[0]
    assert program_text(block.vars["scopes"]) == (
        'name: "scopes"\ntype {\n  type: STEP_SCOPES\n}\npersistable: false\n'
    )
    assert "type: BLOCK\n  block_idx: 1\n" in program_text(block.ops[1])
    assert program_text(block).startswith("idx: 0\nparent_idx: -1\nvars {")
    assert program_text(program).endswith("version {\n  version: 1008005\n}\n")


def test_libraries_load_on_first_use():
    script = (
        "import sys; from refluid.formats import folder, pickles, recordio, v2_tar\n"
        "sys.exit(any(name in sys.modules for name in ['google.protobuf', 'cramjam', 'torch']))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
