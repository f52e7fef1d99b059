"""Checks that every row of every table in `tables/` must pass."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import Built, flat
from gradient_checks import check_gradients
from refluid.compiler import PASS_NAMES
from refluid.core.dispatch import reference_mode
from refluid.core.shapes import shapes_fit
from refluid.formats.program import encode_program
from refluid.runtime import settings
from type_checks import check_types

TABLES = sorted(path.stem for path in Path(__file__).with_name("tables").glob("*.py"))
ROWS = [
    pytest.param(case, id=f"{table}/{case}")
    for table in TABLES
    for case in importlib.import_module(f"tables.{table}").CASES
]
pytestmark = [pytest.mark.parametrize("case", ROWS), pytest.mark.usefixtures("device")]


def assert_same(got, want, values=True):
    for name, (array, lengths) in want.items():
        assert (got[name].array.shape, got[name].array.dtype) == (array.shape, array.dtype), name
        assert got[name].lengths == lengths, name
        if values:
            np.testing.assert_allclose(got[name].array, array, rtol=2e-4, atol=1e-5, err_msg=name)


def test_values_and_lod(case):
    built = Built(case)
    got = built.run(built.outputs | {f"fed {name}": var for name, var in built.inputs.items()})
    assert_same(got, flat(case.outputs), values=not case.random)
    assert_same(got, {f"fed {name}": fed for name, fed in built.feeds.items()})


def test_references_without_passes_after_a_save_and_load(case):
    built = Built(case)
    loaded = fluid.Program.parse_from_string(encode_program(built.program.ir))
    with reference_mode(), settings.changed(disabled_passes=PASS_NAMES):
        assert_same(built.run(built.outputs, loaded), flat(case.outputs), values=not case.random)


def test_inferred_types_are_true(case):
    for free_batch in (False, True) if case.op else (False,):
        built = Built(case, free_batch=free_batch)
        with settings.changed(hooks=(check_types,)):
            built.run(built.outputs)


def test_declared_shape_and_type_fit_the_result(case):
    for free_batch in (False, True) if case.op else (False,):
        built = Built(case, free_batch=free_batch)
        for name, (array, lengths) in flat(case.outputs).items():
            declared = built.outputs[name]
            assert declared.dtype.numpy == array.dtype, name
            # Like the original, some operators declare the rows of their input for ragged results.
            first = int(any([lengths, *(fed.lengths for fed in built.feeds.values())]))
            assert shapes_fit(declared.shape[first:], array.shape[first:]), (name, declared.shape)


def test_gradients(case):
    check_gradients(case)
