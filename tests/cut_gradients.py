"""Cuts the gradient of each differentiable input of each operator in turn, and expects a failure.

    python tests/cut_gradients.py [pytest's arguments]

A cut zeroes the gradient. For an operator that programs name, a second one lists the input in
`no_grad`, so that its gradient is not even declared.

A first run notes which tests send a gradient to each input. Each cut then runs only those.
"""

import functools
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol
from torch import Tensor

from refluid.core.values import Ragged, TensorArray
from refluid.ops import REGISTRY

USUAL = [str(Path(__file__).with_name("test_tables.py")), "-k", "test_gradients"]
# Their derivative is zero, so a cut changes nothing.
STEP_FUNCTIONS = {"ceil", "floor", "round", "sign"}


def map_tensors(function, value):
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Ragged):
        return Ragged(map_tensors(function, value.rows), value.lod)
    if isinstance(value, list | TensorArray):
        return type(value)(map_tensors(function, each) for each in value)
    return value


class Mutations:
    def __init__(self):
        self.tests, self.running, self.cut = defaultdict(dict), None, None
        self.ops = [op for op in REGISTRY.values() if op.type not in STEP_FUNCTIONS]
        for op in self.ops:
            object.__setattr__(op, "function", self._mutable(op))

    def _mutable(self, op):
        function = op.reference

        @functools.wraps(function)
        def mutable(*inputs, **attrs):
            watched = [self._watch(op, slot, value) for slot, value in zip(op.inputs, inputs)]
            return function(*watched, **attrs)

        return mutable

    def _watch(self, op, slot, value):
        key, found = f"{op.type}.{slot.name}", []
        map_tensors(found.append, value)
        if slot.name in op.no_grad or not any(each.requires_grad for each in found):
            return value
        if self.cut is None:
            self.tests[key][self.running] = None
        # The input stays on the tape, so only a test that looks at the numbers can tell.
        return map_tensors(_with_zero_gradient, value) if key == self.cut else value

    def _passes(self, test):
        self.running = test
        return not any(report.failed for report in runtestprotocol(test, log=False))

    def _cuts(self, key):
        """Each cut holds while its name is yielded."""
        self.cut = key
        yield f"{key}(zero)"
        op_type, slot = key.split(".")
        op = REGISTRY[op_type]
        if not op.internal:
            object.__setattr__(op, "no_grad", op.no_grad | {slot})
            yield f"{key}(no_grad)"
            object.__setattr__(op, "no_grad", op.no_grad - {slot})

    def pytest_runtestloop(self, session):
        broken = [test for test in session.items if not self._passes(test)]
        survived = {
            cut: all(self._passes(test) for test in tests if test not in broken)
            for key, tests in sorted(self.tests.items())
            for cut in self._cuts(key)
        }
        survivors = [cut for cut in survived if survived[cut]]
        inputs = (
            f"{op.type}.{slot.name}"
            for op in self.ops
            for slot in op.inputs
            if slot.name not in op.no_grad
        )
        print(f"\n{len(survived) - len(survivors)} of {len(survived)} cuts fail a test")
        print("nms:", *survivors)
        print("never differentiated:", *sorted(set(inputs) - set(self.tests)))
        print("failing without a cut:", *(test.nodeid for test in broken))
        session.testsfailed = len(survivors) + len(broken)
        return True


def _with_zero_gradient(x):
    if x.requires_grad:
        x = x.view_as(x)
        x.register_hook(lambda grad: grad * 0)
    return x


if __name__ == "__main__":
    sys.exit(pytest.main(["-q", *(sys.argv[1:] or USUAL)], plugins=[Mutations()]))
