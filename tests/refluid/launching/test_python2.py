import os
import traceback

import numpy as np
import pytest

from refluid.launching.python2.importer import parse


def execute(source):
    namespace = {"np": np}
    exec(compile(parse(source, "old.py"), "old.py", "exec"), namespace)
    return namespace


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        ("print 7 / 2, -7 / 2, 7. / 2, 7L / 2, True / 2", "3 -4 3.5 3 0"),
        ("from __future__ import division\nprint 7 / 2", "3.5"),
        ("print np.array([7]) / 2, np.int32(7) / 2, np.array([7]) / [2.]", "[3] 3 [3.5]"),
        ("a = b = np.array([7, 7]); a /= 2; a[1:] /= 2; print b", "[3 1]"),
        ("a = b = np.array([7.]); a /= 2; print b", "[3.5]"),
        ("a, at = [7, 7], [0, 1]\na[at.pop()] /= 2\nprint a, at", "[7, 3] [0]"),
        ("class A:\n  __n = 7\n  def f(s): s.__n /= 2; return s.__n\nprint A().f()", "3"),
        ("class A:\n  def __div__(s, o): return o\nprint A() / 5", "5"),
        ("print(1 + 6) / 2", "3"),
        ("print(1, 2)", "(1, 2)"),
        ("from __future__ import print_function\nprint(1, 2, sep='-')", "1-2"),
        ("print round(2.5), round(-.5), round(2.675, 2), round(25, -1)", "3.0 -1.0 2.67 30.0"),
        ("print cmp(1, 2), range(2) + map(abs, [-3]), {1: 2}.keys()[0]", "-1 [0, 1, 3] 1"),
        ("a = [1, 2]; a.sort(lambda x, y: cmp(y, x)); print a", "[2, 1]"),
        ("print np.sort([2, 1]), sorted([1, -2], cmp, abs, True)", "[1 2] [-2, 1]"),
        (
            "class A:\n  def next(s): return 1\nprint next(A()), A().next(), iter('a').next()",
            "1 1 a",
        ),
        ("print len('中文'.decode('utf8')), b'a'.decode()", "2 a"),
        ("if 1:\n\tx = 010\n        print x, `'\\d'`", "8 '\\\\d'"),
        ("'Text.'\nexec 'x = 1'\nprint __doc__, x", "Text. 1"),
    ],
)
def test_source_means_what_it_did(source, printed, capsys):
    execute(source)
    assert capsys.readouterr().out == printed + "\n"


def test_line_numbers_survive_added_and_removed_lines():
    source = (
        "from __future__ import (print_function,\n  absolute_import)\n"
        "from urllib import urlopen, quote\n"
        "def f((a, b)):\n"
        "    '''Two\n    lines.'''\n"
        "    return reduce(max, [a,\n"
        "        a / b])\n"
        "f((1, 0))\n"
    )
    with pytest.raises(ZeroDivisionError) as caught:
        execute(source)
    frames = traceback.extract_tb(caught.tb)
    assert [frame.lineno for frame in frames if frame.filename == "old.py"] == [9, 8]


@pytest.mark.parametrize("line", ["x = = 1", "x = '''", "f(a=1, 2)"])
def test_a_syntax_error_has_the_files_line(line):
    with pytest.raises(SyntaxError, match="read as Python 2") as caught:
        parse(f"reduce(max, [1])\n{line}", "old.py")
    assert (caught.value.filename, caught.value.lineno, caught.value.text) == ("old.py", 2, line)


PROJECT = {
    "__init__.py": "",
    "app/__init__.py": "",
    "app/train.py": (
        "import sys; reload(sys); sys.setdefaultencoding('utf-8')\n"
        "sys.path.append('.')\n"
        "import sizes, nets, library, statistics\n"
        "print sizes.N, nets.N, library.N, statistics.median([1, 2])\n"
    ),
    "app/sizes.py": "N = 1 / 2",
    "nets/__init__.py": "import os, deep.a\nfrom b import M\nN = deep.a.M + M",
    "nets/deep/__init__.py": "",
    "nets/deep/a.py": "M = 7 / 2",
    "nets/b.py": "M = 9 / 2",
    "store/library.py": "N = 1 / 2",
    "deps/library-1.dist-info/METADATA": "",
}


@pytest.mark.parametrize("target", [["app/train.py"], ["-m", "app.train"]])
def test_only_the_project_is_translated(run, target, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "deps"), prepend=os.pathsep)
    (tmp_path / "deps").mkdir()
    (tmp_path / "deps/library.py").symlink_to(tmp_path / "store/library.py")
    done = run(PROJECT, "--python2", *target)
    assert (done.stdout, done.stderr) == ("0 7 0.5 1.5\n", "")


def test_the_two_readings_of_a_file_share_no_bytecode(run, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    run({"a.py": "import b", "b.py": "print(1 / 2)"}, "a.py")
    printed = [run({}, *flags, "a.py").stdout for flags in (["--python2"], [])]
    assert printed == ["0\n", "0.5\n"]
