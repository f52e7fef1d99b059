"""The examples in docstrings run, and the arguments that docstrings list exist."""

import ast
import builtins
import doctest
import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import paddle
import paddle.fluid as fluid

SOURCE = Path(paddle.__file__).parent.parent
TEXTS = {path: path.read_text("utf-8") for path in sorted(SOURCE.glob("paddle/_src/**/*.py"))}


def examples():
    at_hand = {"np": np, "paddle": paddle, "fluid": fluid, "layers": fluid.layers}
    for path, text in TEXTS.items():
        if ">>> " in text:
            name = ".".join(path.relative_to(SOURCE).with_suffix("").parts)
            module = importlib.import_module(name.removesuffix(".__init__"))
            # Layers such as `range` would hide the builtins that a reader has.
            names = {key: value for key, value in vars(module).items() if key not in vars(builtins)}
            found = doctest.DocTestFinder().find(module, globs=names | at_hand)
            yield from (each for each in found if each.examples)


@pytest.mark.parametrize("example", list(examples()), ids=lambda each: each.name)
def test_an_example_prints_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0


def test_the_arguments_that_a_function_lists_exist():
    listed = set()
    taken = set()
    for path, text in TEXTS.items():
        for node in ast.walk(ast.parse(text)) if "Args:" in text else ():
            if isinstance(node, ast.FunctionDef):
                section = (ast.get_docstring(node) or "").partition("Args:\n")[2].split("\n\n")[0]
                names = ", ".join(re.findall(r"^ {4}(\w+(?:, \w+)*):", section, re.MULTILINE))
                listed |= {(path.name, node.name, name) for name in re.findall(r"\w+", names)}
                arguments = (each for each in ast.walk(node.args) if isinstance(each, ast.arg))
                taken |= {(path.name, node.name, each.arg) for each in arguments}
    assert listed
    assert listed - taken == set()
