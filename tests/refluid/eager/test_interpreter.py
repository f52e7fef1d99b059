"""The rows of the tables, an operator at a time through `bind` and the eager interpreter."""

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from cases import Built, Tensor, flat
from refluid.core.interpreter import bind, interpreting
from refluid.core.sparse import SparseRows
from refluid.core.values import TensorArray
from refluid.eager import EagerInterpreter, EagerTensor
from refluid.ir import LoD, VarType
from refluid.ops import lookup
from test_tables import ROWS, assert_same

wrap = EagerTensor.wrap


@pytest.fixture
def eager():
    with interpreting(EagerInterpreter()):
        yield


class Variables(dict):
    """A program's values by name, and a loop over its operators."""

    def __init__(self, built):
        self.program, self.scope = built.program.ir, built.scope
        self.specs = {var.name: var.spec for var in self.program.all_vars()}
        for name, (array, lengths) in built.feeds.items():
            rows = torch.tensor(array, requires_grad=array.dtype.kind == "f")
            self[built.inputs[name].name] = wrap(rows, LoD.from_lengths(lengths))

    def __missing__(self, name):
        if self.specs[name].kind is VarType.LOD_TENSOR_ARRAY:
            return wrap(TensorArray(declared=self.specs[name]))
        variable = self.scope.find_variable(name)
        return wrap(*variable.value) if variable else wrap(None)

    def bound(self, op, desc):
        inputs = []
        for slot in op.inputs:
            names = (desc.outputs if slot.previous else desc.inputs).get(slot.name)
            values = names and [self[name] for name in names]
            inputs.append((values if slot.many else values[0]) if values else None)
        return bind(op, *inputs, **desc.attrs)

    def run(self, block=0):
        for desc in self.program.blocks[block].ops:
            op = lookup(desc.type)
            if desc.type == "recurrent":
                self.recur(desc)
            elif desc.sub_block:
                while self.bound(op, desc):
                    self.run(desc.sub_block)
                    if desc.type != "while":
                        break
            else:
                results = self.bound(op, desc)
                results = dict(
                    zip((s.name for s in op.outputs), results if op.outputs[1:] else [results])
                )
                for slot, other in op.on_demand.items():
                    results[slot] = bind(other, self[desc.inputs["X"][0]])
                for slot, given in results.items():
                    self.update(
                        zip(desc.outputs.get(slot, ()), given if type(given) is list else [given])
                    )

    def recur(self, desc):
        attrs, outputs = desc.attrs, desc.outputs["outputs"]
        wholes = {name: self[name] for name in desc.inputs["inputs"]}
        states = [self[name] for name in desc.inputs.get("initial_states", ())]
        steps = {}
        for step in range(len(next(iter(wholes.values())).rows))[
            :: -1 if attrs.get("reverse") else 1
        ]:
            self.update({name: wrap(torch.atleast_1d(x.rows[step])) for name, x in wholes.items()})
            self.update(zip(attrs["ex_states"], states))
            self.run(desc.sub_block)
            states = [self[name] for name in attrs["states"]]
            steps[step] = [self[name].rows for name in outputs]
        stacked = map(torch.stack, zip(*(steps[step] for step in sorted(steps))))
        self.update(wholes | dict(zip(outputs, map(wrap, stacked))))


@pytest.mark.parametrize("case", ROWS)
def test_a_row_gives_its_values(case):
    built = Built(case)
    variables = Variables(built)
    with interpreting(EagerInterpreter()):
        variables.run()
    names = {name: var.name for name, var in built.outputs.items()}
    names |= {f"fed {name}": var.name for name, var in built.inputs.items()}
    values = {key: variables[name] for key, name in names.items()}
    got = {key: Tensor(x.rows.numpy(force=True), x.lod.lengths()) for key, x in values.items()}
    assert_same(got, flat(case.outputs), values=not case.random)
    assert_same(got, {f"fed {name}": fed for name, fed in built.feeds.items()})


def test_no_gradient_reaches_an_input_that_is_declared_to_have_none(eager):
    x, factor = (wrap(torch.tensor([value], requires_grad=True)) for value in (2.0, 3.0))
    label = wrap(torch.tensor([[0.5]], requires_grad=True))
    loss = bind(lookup("cross_entropy"), wrap((x.rows * factor.rows)[None]), label, soft_label=True)
    loss.rows.backward()
    assert (x.rows.grad.item(), label.rows.grad) == (-0.25, None)


def test_an_update_overwrites_only_what_it_is_offered(eager):
    param, grad, rate = (wrap(torch.tensor([value])) for value in (1.0, 2.0, 0.25))
    assert (bind(lookup("sgd"), param, grad, rate).rows, param.rows) == (0.5, 1)
    bind(lookup("sgd"), param, grad, rate, out={"ParamOut": param})
    assert param.rows == 0.5
    assert bind(lookup("square"), grad, out={"Out": param}) is param
    assert param.rows == 4


def test_sparse_rows_are_made_dense_only_for_operators_that_need_that(eager):
    rows = wrap(SparseRows(torch.tensor([1, 1]), torch.tensor([[1.0], [2.0]]), 2))
    assert isinstance(bind(lookup("scale"), rows, scale=2).rows, SparseRows)
    np.testing.assert_array_equal(bind(lookup("square"), rows).rows, [[0], [9]])


def test_a_thread_returns_to_building_programs():
    with interpreting(EagerInterpreter()):
        pass
    assert isinstance(fluid.layers.relu(fluid.data("x", [1])), fluid.Variable)
