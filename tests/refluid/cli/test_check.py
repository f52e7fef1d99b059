import json
from pathlib import Path

import pytest

import paddle.fluid as fluid
from refluid.checking import check_path
from refluid.checking.source import MAX_SOURCE_BYTES
from refluid.cli import main
from refluid.ir import OpDesc
from running import start

HEADER = "import numpy as np\nimport paddle.fluid as fluid\n"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode() if isinstance(text, str) else text)


def found(path):
    return [
        (each.file, each.line, each.kind, each.name) for each in check_path(Path(path)).findings
    ]


@pytest.mark.parametrize(
    ("code", "kind", "name"),
    [
        ("fluid.absent.guard()", "name", "paddle.fluid.absent.guard"),
        ("from paddle.fluid.layers import absent", "name", "paddle.fluid.layers.absent"),
        ("L = fluid.layers; L.absent(1)", "name", "paddle.fluid.layers.absent"),
        ("getattr(fluid.layers, 'absent')", "name", "paddle.fluid.layers.absent"),
        ("from paddle.fluid import *; layers.absent", "name", "paddle.fluid.layers.absent"),
        ("fluid.Executor(None).absent()", "name", "Executor.absent"),
        ("fluid.layers.fc(x, 3, activation=1)", "argument", "paddle.fluid.layers.fc(activation=)"),
        ("fluid.layers.fc(x)", "argument", "paddle.fluid.layers.fc"),
        ("fluid.dygraph.Conv2D(3, 4)", "argument", "paddle.fluid.dygraph.Conv2D"),
        ("fluid.Pool2D(scope, size=2)", "argument", "paddle.fluid.Pool2D(size=)"),
        ("fluid.core.ops.absent(x)", "name", "paddle.fluid.core.ops.absent"),
        ("helper.append_op(type='absent')", "operator", "absent"),
        ("np.float(1)", "numpy", "numpy.float"),
        ("print 'a'", "python2", "syntax"),
        ("print >> log, 'a'", "python2", "print"),
        ("import cPickle", "python2", "cPickle"),
        ("xrange(3)", "python2", "xrange"),
        ("x = (", "unreadable", "a.py"),
    ],
)
def test_a_fault_is_found_on_its_line(code, kind, name):
    write({"a.py": HEADER + code})
    assert found("a.py") == [("a.py", 3, kind, name)]


@pytest.mark.parametrize(
    "code",
    [
        "fluid.layers.fc(*arguments); fluid.layers.fc(x, **options)",
        "def f(fluid): return fluid.absent",
        "from six.moves import xrange; xrange(3)",
        "try:\n    import cPickle\nexcept ImportError:\n    import pickle",
        "if six.PY2:\n    unicode(1)",
        "program = fluid.Program(); program.mine = 1; print(program.mine)",
        "'fluid.absent'  # fluid.absent",
        "fluid.dygraph.Conv2D(3, 4, 3).parameters(); fluid.core.ops.relu(x)",
        "fluid.LayerNorm(scope, begin_norm_axis=2); fluid.Pool2D(name_scope='a', dtype=d)",
        "helper.append_op(type='relu')",
    ],
)
def test_sound_code_passes(code):
    write({"a.py": HEADER + code})
    assert found("a.py") == []


def test_the_examples_pass():
    assert found(Path(__file__).parents[3] / "examples") == []


def test_nothing_is_run(capsys):
    write({"a.py": "import b\nopen('ran', 'w')", "b.py": "open('ran', 'w')"})
    assert main(["check", "a.py"]) == 0
    assert capsys.readouterr().out == "Checked 2 Python files: nothing is lacking.\n"
    assert not Path("ran").exists()


def test_a_script_brings_its_imports_and_a_folder_all_but_environments():
    lacking = HEADER + "fluid.absent"
    write({"p/a.py": "from lib.b import L\nL.absent", "p/lib/b.py": HEADER + "L = fluid.layers"})
    write({"p/c.py": lacking, "p/env/d.py": lacking, "p/env/pyvenv.cfg": "", "p/.e/f.py": lacking})
    assert found("p/a.py") == [("p/a.py", 2, "name", "paddle.fluid.layers.absent")]
    assert [file for file, *_ in found("p")] == ["p/a.py", "p/c.py"]


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfimport paddle\r\n\r\npaddle.absent\r\n",
        "# coding: gbk\nimport paddle  # 飞桨\npaddle.absent".encode("gbk"),
    ],
)
def test_a_file_is_decoded_as_python_does(data):
    write({"a.py": data})
    assert found("a.py") == [("a.py", 3, "name", "paddle.absent")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("#" * (MAX_SOURCE_BYTES + 1), "over the limit"), ("x" + "+x" * 100_000, "nests too deeply")],
    ids=["large", "deep"],
)
def test_a_file_past_a_limit_does_not_pass(text, cause, capsys):
    write({"a.py": text})
    assert main(["check", "a.py"]) == 1
    assert cause in capsys.readouterr().out


def test_the_report_as_text_and_as_json(capsys):
    write({"a.py": HEADER + "fluid.layers.sofmax(x)"})
    assert main(["check", "a.py"]) == 1
    message = "refluid does not offer paddle.fluid.layers.sofmax. Did you mean 'softmax'?"
    assert capsys.readouterr().out.startswith(f"a.py:3: {message}\n")
    assert main(["check", "a.py", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["ok"], report["sources"]) == (False, ["a.py"])
    assert [(each["line"], each["message"]) for each in report["findings"]] == [(3, message)]


def test_a_saved_model_is_checked_by_operator():
    y = fluid.layers.fc(fluid.data("x", [None, 2]), 3)
    fluid.io.save_inference_model("m", ["x"], [y], start())
    assert found("m") == []
    program = fluid.Program.parse_from_string(Path("m/__model__").read_bytes())
    program.ir.blocks[0].ops[1:1] = [OpDesc("absent", {}, {}, {}) for _ in range(2)]
    write({"m/__model__": program.desc.serialize_to_string()})
    (finding,) = check_path(Path("m")).findings
    assert finding.message.startswith("block 0, operator 1 and 1 more: refluid has no operator")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent", "no file or folder"),
        ("texts", "holds no Python file"),
        ("a.ipynb", "is not a Python script"),
        ("damaged", "__model__"),
    ],
)
def test_a_path_that_cannot_be_checked_is_one_line(path, cause, capsys):
    write({"texts/a.txt": "", "a.ipynb": "{}", "damaged/__model__": b"\xff" * 9})
    assert main(["check", path]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
