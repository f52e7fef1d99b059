"""The examples in docstrings run, and docstrings name the arguments that there are."""

import ast
import builtins
import doctest
import importlib
import inspect
import re
from fnmatch import fnmatchcase
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import paddle
import paddle.fluid as fluid
import paddle.v2 as v2

SOURCE = Path(paddle.__file__).parent.parent
TEXTS = {path: path.read_text("utf-8") for path in sorted(SOURCE.glob("paddle/_src/**/*.py"))}
V2 = "activation attr data_type evaluator event inference layer networks optimizer parameters"
FLUID = "backward clip dygraph initializer io layers metrics nets optimizer regularizer"
DOCUMENTED = [
    *(getattr(fluid, name) for name in FLUID.split()),
    *(getattr(v2, name) for name in [*V2.split(), "pooling", "trainer"]),
]
# Names that only refuse, and those that `import *` brings along from the framework.
NOT_OWN = re.compile(r"\.(refusals|block|emit|gradient_ops|operator|variable)$")


def examples():
    in_fluid = {"np": np, "paddle": paddle, "fluid": fluid, "layers": fluid.layers}
    in_v2 = {"np": np, "paddle": v2, "layer": v2.layer}
    in_v2 |= {"networks": v2.networks, "data_type": v2.data_type}
    for path, text in TEXTS.items():
        if ">>> " in text:
            name = ".".join(path.relative_to(SOURCE).with_suffix("").parts)
            module = importlib.import_module(name.removesuffix(".__init__"))
            # Layers such as `range` would hide the builtins that a reader has.
            names = {key: value for key, value in vars(module).items() if key not in vars(builtins)}
            at_hand = in_v2 if name.startswith("paddle._src.v2.") else in_fluid
            found = doctest.DocTestFinder().find(module, globs=names | at_hand)
            yield from (each for each in found if each.examples)


@pytest.mark.parametrize("example", list(examples()), ids=lambda each: each.name)
def test_an_example_prints_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0


def listed_arguments(docstring):
    """The names under "Args:". One that ends in * stands for all that start so."""
    section = docstring.partition("Args:\n")[2].split("\n\n")[0]
    heads = re.findall(r"^ {4}([\w*]+(?:, [\w*]+)*):", section, re.MULTILINE)
    return {name for head in heads for name in head.split(", ")}


def named_arguments(value, module):
    """What a docstring lists, has in code or formulas, or takes from a base or "as in `other`"."""
    names = set()
    for each in value.__mro__ if inspect.isclass(value) else [value]:
        text = inspect.cleandoc(each.__doc__ or "").partition(">>> ")[0]
        formulas = [part for part in text.split("\n\n") if part.startswith("    ")]
        code = " ".join([*re.findall(r"`([^`]+)`", text), *formulas])
        names |= listed_arguments(text) | set(re.findall(r"\w+", code))
        for other in re.findall(r"arguments\s+are\s+as\s+in\s+`([\w.]+)`", text):
            home = fluid if "." in other else module
            names |= named_arguments(attrgetter(other)(home), module)
    return names


def public(module):
    package = "paddle._src.v2." if ".v2." in module.__name__ else "paddle._src."
    for name, value in vars(module).items():
        home = getattr(value, "__module__", "") if callable(value) and name[0] != "_" else ""
        if home.startswith(package) and not NOT_OWN.search(home):
            yield name, value


def arguments_of(value):
    function = value.__init__ if inspect.isclass(value) else value
    if not inspect.isfunction(function):  # A class with a builtin's constructor.
        return []
    parameters = inspect.signature(function).parameters
    return [x for x, each in parameters.items() if x != "self" and each.kind != each.VAR_KEYWORD]


@pytest.mark.parametrize("module", DOCUMENTED, ids=lambda module: module.__name__)
def test_a_docstring_names_each_argument_that_its_module_does_not_explain(module):
    common = listed_arguments(inspect.getdoc(module))
    lacking = {}
    for name, value in public(module):
        known = common | named_arguments(value, module)
        unnamed = [x for x in arguments_of(value) if not any(fnmatchcase(x, y) for y in known)]
        if unnamed or not value.__doc__ or value.__doc__.startswith(f"{name}("):
            lacking[name] = unnamed or "a docstring"
    assert list(public(module))
    assert lacking == {}


def test_the_arguments_that_a_function_lists_exist():
    listed, wrong = 0, []
    for path, text in TEXTS.items():
        for node in ast.walk(ast.parse(text)) if "Args:" in text else ():
            if isinstance(node, ast.FunctionDef):
                taken = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
                for name in listed_arguments(ast.get_docstring(node) or ""):
                    listed += 1
                    if not any(fnmatchcase(each, name) for each in taken):
                        wrong.append((path.name, node.name, name))
    assert listed
    assert wrong == []
