import json
import runpy
from pathlib import Path

import pytest

import paddle.fluid as fluid
from refluid.checking import check_path
from refluid.checking.parsing import MAX_SOURCE_BYTES
from refluid.cli import main
from refluid.errors import manual_page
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
        ("print(fluid.Executor(None).program_caches)", "name", "Executor.program_caches"),
        ("fluid.layers.fc(x, 3, activation=1)", "argument", "paddle.fluid.layers.fc(activation=)"),
        ("fluid.layers.fc(x)", "argument", "paddle.fluid.layers.fc"),
        ("fluid.dygraph.Conv2D(3, 4)", "argument", "paddle.fluid.dygraph.Conv2D"),
        ("fluid.Pool2D(scope, size=2)", "argument", "paddle.fluid.Pool2D(size=)"),
        ("fluid.core.ops.absent(x)", "name", "paddle.fluid.core.ops.absent"),
        ("helper.append_op(type='absent')", "operator", "absent"),
        ("np.asscalar(x)", "numpy", "numpy.asscalar"),
        ("for n in 'fc', 'absent': getattr(fluid.layers, n)", "name", "paddle.fluid.layers.absent"),
        ("from scipy.misc import imsave", "scipy", "scipy.misc.imsave"),
        ("eval('fluid.layers.absent')", "name", "paddle.fluid.layers.absent"),
        ("importlib.import_module('paddle.absent')", "name", "paddle.absent"),
        ("fluid.layers.fc(x, 3, act='absent')", "operator", "absent"),
        ("if hasattr(fluid, 'data'): fluid.absent", "name", "paddle.fluid.absent"),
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
        "print(fluid.Executor(None).place, fluid.Program().global_block().ops.copy())",
        "d = fluid.layers.BeamSearchDecoder(c, 0, 1, 2); d.cell(x, d.embedding_fn(d.output_fn(x)))",
        "e = fluid.Executor(None)\nif hasattr(e, 'absent'):\n    e.absent()",
        "'fluid.absent'  # fluid.absent",
        "fluid.dygraph.Conv2D(3, 4, 3).parameters(); fluid.core.ops.relu(x)",
        "fluid.LayerNorm(scope, begin_norm_axis=2); fluid.Pool2D(name_scope='a', dtype=d)",
        "helper.append_op(type='relu')",
        "fluid.proto.framework_pb2.VarType.TensorDesc().dims",
        "np.float(1); fluid.layers.fc(x, 3, act='relu')",
        "try:\n    from paddle.fluid import absent\nexcept ImportError:\n    absent = None",
        "try:\n    f = fluid.data\nexcept AttributeError:\n    f = fluid.absent",
        "f = fluid.absent if hasattr(fluid, 'absent') else fluid.data",
        "f = fluid.data if hasattr(fluid, 'data') else fluid.absent",
        "def f():\n    if not hasattr(fluid, 'absent'):\n        return\n    fluid.absent()",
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
    assert capsys.readouterr().out == (
        "Checked 2 Python files: nothing is lacking.\n"
        "Verdict: it should run.\nNext: refluid run a.py\n"
    )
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
        ("texts/a.txt", "a.txt"),
        ("damaged", "__model__"),
    ],
)
def test_a_path_that_cannot_be_checked_is_one_line(path, cause, capsys):
    write({"texts/a.txt": "", "damaged/__model__": b"\xff" * 9})
    assert main(["check", path]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("code", "when", "verdict"),
    [
        ("class A(fluid.absent): pass", "import", "stops"),
        ("def f(x=fluid.absent): pass", "import", "stops"),
        ("def f(): fluid.absent\nif __name__ == '__main__': f()", "run", "stops"),
        ("class A:\n    def __init__(self): fluid.absent\nA()", "run", "stops"),
        ("try: fluid.absent\nexcept KeyError: pass", "import", "stops"),
        ("try: fluid.absent\nexcept AttributeError: raise", "import", "stops"),
        ("try: fluid.other\nexcept AttributeError: fluid.absent", "import", "stops"),
        ("def f(): fluid.absent", "branch", "starts"),
        ("def f(): fluid.absent\nif np.zeros(1): f()", "branch", "starts"),
        ("def f(x):\n    if x: return\n    fluid.absent\nf(1)", "branch", "starts"),
    ],
)
def test_the_verdict_is_what_python_does(code, when, verdict):
    write({"a.py": HEADER + code})
    report = check_path(Path("a.py"))
    assert [(each.name, each.when) for each in report.findings] == [("paddle.fluid.absent", when)]
    try:
        runpy.run_path("a.py", run_name="__main__")
        outcome = "starts"
    except AttributeError:
        outcome = "stops"
    assert report.verdict == verdict == outcome


def test_a_notebook_is_read_through_its_magics():
    sources = ["!ls\n%matplotlib inline\nimport paddle", "x = 1\npaddle.absent"]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    cells.insert(1, {"cell_type": "markdown", "source": "Not Python."})
    write({"p/a.ipynb": json.dumps({"cells": cells}), "p/b.ipynb": "{}"})
    assert found("p") == [
        ("p/a.ipynb", 5, "name", "paddle.absent"),
        ("p/b.ipynb", None, "unreadable", "p/b.ipynb"),
    ]


def test_an_installed_package_counts_only_for_what_the_script_reaches(tmp_path, monkeypatch):
    write({"site/kit/__init__.py": "open('ran', 'w')\nfrom .nets import *"})
    write({"site/kit/nets.py": HEADER + "fluid.absent\ndef unused(): fluid.other"})
    write({"p/a.py": "import kit, json, no_such_package", "p/b.py": HEADER})
    monkeypatch.syspath_prepend(tmp_path / "site")
    report = check_path(Path("p"))
    assert [(Path(each.file).name, each.line) for each in report.findings] == [("nets.py", 3)]
    assert (report.verdict, report.stopped) == ("partly", ["p/a.py"])
    assert report.not_installed == ["no_such_package"]
    assert not Path("ran").exists()


def test_our_gaps_are_told_from_names_that_the_original_lacks():
    write({"a.py": HEADER + "fluid.absent\nfluid.core.BoxPS"})
    assert [each.original_lacks for each in check_path(Path("a.py")).findings] == [True, False]


def test_a_name_is_listed_once(capsys):
    write({"a.py": HEADER + "def f(): fluid.qqq\nfluid.qqq"})
    assert main(["check", "a.py"]) == 1
    assert capsys.readouterr().out.splitlines()[:4] == [
        "a.py:4: refluid does not offer paddle.fluid.qqq.",
        "  Stops an import. Fluid 1.8.5 lacks it too. Also at a.py:3.",
        "Checked 1 Python file: 1 problem.",
        "Verdict: it stops as it is.",
    ]


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("print 'a'", "refluid run --python2 a.py"),
        ("fluid.CUDAPlace(0)", "refluid run --device cpu"),
        ("print 'a'\nfluid.absent", "change the lines that stop it"),
    ],
)
def test_the_next_step(code, advice, capsys):
    write({"a.py": HEADER + code})
    main(["check", "a.py"])
    assert advice in capsys.readouterr().out


def test_the_pages_that_errors_name_exist():
    assert all(manual_page(name).is_file() for name in ("coverage", "extending", "paddle2"))


@pytest.mark.parametrize(
    ("code", "verdict"),
    [("import paddle.nn", "paddle2"), ("import paddle\ndef f(x): paddle.tanh(x)", "starts")],
)
def test_a_branch_for_the_later_api_does_not_decide_the_verdict(code, verdict):
    write({"a.py": code})
    assert check_path(Path("a.py")).verdict == verdict
