import json

import pytest

WHO = """
import multiprocessing, os, sys
def square(x): return x * x
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(square, [3]), os.path.relpath(sys.path[0]), *sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("target", "first_on_path"), [(["a/b.py"], "a"), (["-m", "a.b"], ".")], ids=["script", "module"]
)
def test_a_program_starts_as_under_python(run, target, first_on_path):
    done = run({"a/b.py": WHO}, *target, "-m", "--device", "x")
    assert (done.stdout, done.stderr) == (f"9 {first_on_path} -m --device x\n", "")


def test_a_folder_runs_its_main(run):
    assert run({"app/__main__.py": "print(__name__)"}, "app").stdout == "__main__\n"


def test_a_missing_module_is_one_line(run):
    done = run({}, "-m", "absent")
    assert (done.returncode, done.stderr) == (1, "ImportError: No module named absent\n")


def test_a_traceback_starts_in_the_script(run):
    done = run({"a.py": "1 / 0"}, "a.py")
    assert done.returncode == 1 and done.stderr.count("File ") == 1
    assert "--python2" not in done.stderr


@pytest.mark.parametrize("script", ["old.py", "new.py"])
def test_a_syntax_error_names_the_flag(run, script):
    done = run({"old.py": "print 1", "new.py": "import old"}, script)
    assert 'old.py", line 1' in done.stderr and "refluid run --python2" in done.stderr


def notebook(*sources):
    cells = [{"cell_type": "code", "source": text.splitlines(True)} for text in sources]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "# Title"}, *cells]})


def test_a_notebook_runs_in_its_folder_with_its_magics(run):
    cells = notebook(
        "%%time\n%load_ext autoreload\nimport os, sizes\n%env WHO=me\nn = (7\n% sizes.N)",
        'for i in range(1):\n    !echo {n} $n $WHO "it\'s"\n%cd data\n%time n += 1',
        "",
        "n;",
        "n, os.listdir()",
    )
    done = run({"a/n.ipynb": cells, "a/sizes.py": "N = 4", "a/data/x": ""}, "a/n.ipynb")
    assert (done.stdout, done.stderr) == ("3 3 me it's\n(4, ['x'])\n", "")


def test_a_notebook_stops_at_an_error_and_names_the_cell(run):
    done = run({"n.ipynb": notebook("x = 0", "y = 1\ny / x", "print('on')")}, "n.ipynb")
    assert (done.returncode, done.stdout) == (1, "")
    assert 'n.ipynb, cell 2", line 2' in done.stderr and "y / x" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [(notebook("print(1)", "%%bash\nls"), "cell 2: %%bash needs IPython"), ("[]", "not a Jupyter")],
)
def test_a_notebook_that_cannot_run_does_not_start(run, text, message):
    done = run({"n.ipynb": text}, "n.ipynb")
    assert (done.returncode, done.stdout) == (1, "") and message in done.stderr


def test_future_imports_last_through_a_python_2_notebook(run):
    future = "from __future__ import division, print_function"
    cells = notebook("!echo a\nprint 1 / 2", future, "!echo b\nprint(1 / 2, 3)", "\n\n[][0]")
    done = run({"n.ipynb": cells}, "--python2", "n.ipynb")
    assert done.stdout == "a\n0\nb\n0.5 3\n" and 'cell 4", line 3' in done.stderr


ON_A_GPU = """
import numpy as np, paddle.fluid as fluid
assert fluid.is_compiled_with_cuda() and fluid.cuda_places() == [fluid.CUDAPlace(0)]
total = fluid.layers.reduce_sum(fluid.data("x", [None, 1]))
program = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel()
print(*fluid.Executor(fluid.CUDAPlace(3)).run(program, {"x": np.ones((4, 1), "f")}, [total]))
with fluid.dygraph.guard(fluid.CUDAPlace(0)):
    print(fluid.dygraph.to_variable(np.ones(1, "f")).rows.device)
"""


def test_device_cpu_stands_for_one_gpu(run, monkeypatch):
    monkeypatch.setenv("CPU_NUM", "2")
    done = run({"a.py": ON_A_GPU}, "--device", "cpu", "a.py")
    assert done.stdout == "[4.]\ncpu\n", done.stderr
