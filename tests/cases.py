"""The rows of the tables in `tables/`, and how one is built and run.

This uses only the public API and the syntax of Python 3.7, so a row also runs on Fluid 1.8.5.
"""

import zlib
from collections import namedtuple

import numpy as np

import paddle.fluid as fluid
from paddle.fluid.data_feeder import convert_dtype

Tensor = namedtuple("Tensor", "array lengths")


class Many(tuple):
    """Several tensors in one slot."""


def many(*tensors):
    return Many(map(tensor, tensors))


def tensor(values, dtype=None):
    """Nested lists are float32 or int64 unless `dtype` says otherwise."""
    if isinstance(values, (Tensor, Many)):
        return values
    array = np.array(values, dtype)
    if dtype is None and array.dtype == "float64" and not isinstance(values, np.ndarray):
        array = array.astype("float32")
    return Tensor(array, [])


def ragged(values, lengths, dtype=None):
    """Rows in sequences of these lengths. A list of lists of lengths is nested."""
    nested = lengths and isinstance(lengths[0], list)
    return Tensor(tensor(values, dtype).array, lengths if nested else [lengths])


def sample(*shape, low=-1.0, high=1.0, seed=0):
    """Float32 values that depend only on the arguments."""
    return np.random.RandomState([seed, *shape]).uniform(low, high, shape).astype("float32")


class Case:
    """One behaviour of an operator, or of a layer.

    op, attrs: the operator to append, with `inputs` and `outputs` by slot.
    layer: in their place, a function that takes a variable for each input, by name, and returns a
        variable or a sequence of them for `outputs`. Parameters get values from their names.
    outputs: the expected values, from Fluid 1.8.5 or from a NumPy formula.
    no_grad: the floating inputs and trainable parameters that get no gradient, or True for all.
    zero_grad: those whose gradient is all zeros, or True for all. No other may be.
    detached: the floating outputs that pass no gradient, though they depend on an input with one.
    grads: gradients of the sum of the outputs, where they are not the derivative (ties, kinks).
        Finite differences check the others.
    random: only shapes, types, LoD and which gradients exist are compared.
    """

    def __init__(
        self,
        behaviour,
        *,
        inputs,
        outputs,
        op=None,
        attrs=None,
        layer=None,
        no_grad=(),
        zero_grad=(),
        detached=(),
        grads=None,
        random=False,
    ):
        self.behaviour, self.op, self.attrs, self.layer = behaviour, op, attrs or {}, layer
        self.inputs = {slot: tensor(value) for slot, value in inputs.items()}
        self.outputs = {slot: tensor(value) for slot, value in outputs.items()}
        self.no_grad, self.zero_grad, self.detached = no_grad, zero_grad, detached
        self.grads = {slot: tensor(value) for slot, value in (grads or {}).items()}
        self.random = random

    def __repr__(self):
        return f"{self.op}: {self.behaviour}" if self.op else self.behaviour


def flat(slots):
    """Each tensor of each slot, under the name of its variable."""
    named = {}
    for slot, value in slots.items():
        if isinstance(value, Many):
            named.update({f"{slot}.{index}": each for index, each in enumerate(value)})
        else:
            named[slot] = value
    return named


class Built:
    """A case as a program. `widen` makes it float64, and `free_batch` leaves axis 0 undeclared."""

    def __init__(self, case, widen=False, free_batch=False, scratch=()):
        self.program, self.scope, startup = fluid.Program(), fluid.Scope(), fluid.Program()
        self.feeds = flat(case.inputs)
        for name, (array, lengths) in self.feeds.items():
            if widen and array.dtype == "float32":
                self.feeds[name] = Tensor(array.astype("float64"), lengths)
        with fluid.program_guard(self.program, startup), fluid.unique_name.guard():
            self.inputs = {
                name: _declare(name, fed, free_batch) for name, fed in self.feeds.items()
            }
            inputs = _by_slot(case.inputs, self.inputs)
            self.outputs = _call(case, inputs) if case.layer else _append(case, inputs, scratch)
        fluid.Executor(fluid.CPUPlace()).run(startup, scope=self.scope)
        self.sources = {name: var for name, var in self.inputs.items() if not var.stop_gradient}
        self.parameters = {}
        for parameter in self.program.global_block().all_parameters():
            if parameter.trainable:
                values = sample(*parameter.shape, seed=zlib.crc32(parameter.name.encode())) / 2
                self.sources[parameter.name] = parameter
                self.parameters[parameter.name] = values.astype(convert_dtype(parameter.dtype))
        self._set_parameters({})

    def _set_parameters(self, changed_arrays):
        for name, array in self.parameters.items():
            stored = self.scope.find_var(name).get_tensor()
            stored.set(changed_arrays.get(name, array), fluid.CPUPlace())

    def array(self, name):
        """The value of an input or a parameter."""
        return self.parameters[name] if name in self.parameters else self.feeds[name].array

    def run(self, variables, program=None, **changed_arrays):
        """The values of variables, given by any keys, as Tensors."""
        self._set_parameters(changed_arrays)
        feed = {}
        for name, (array, lengths) in self.feeds.items():
            fed = feed[self.inputs[name].name] = fluid.LoDTensor()
            fed.set(changed_arrays.get(name, array), fluid.CPUPlace())
            fed.set_recursive_sequence_lengths(lengths)
        names = [variable.name for variable in variables.values()]
        results = fluid.Executor(fluid.CPUPlace()).run(
            program or self.program, feed, names, scope=self.scope, return_numpy=False
        )
        tensors = (Tensor(np.array(each), each.recursive_sequence_lengths()) for each in results)
        return dict(zip(variables, tensors))

    def gradients(self, weights):
        """Append the gradients, by input and parameter, of the outputs' weighted sum."""
        targets = [self.outputs[name] for name in weights]
        with fluid.program_guard(self.program):
            seeds = []
            for name, target in zip(weights, targets):
                key = f"weight of {name}"
                self.feeds[key] = Tensor(weights[name], [])
                self.inputs[key] = self.program.global_block().create_var(
                    name=key, shape=target.shape, dtype=target.dtype, stop_gradient=True
                )
                seeds.append(self.inputs[key])
            grads = fluid.gradients(targets, list(self.sources.values()), seeds)
        return {name: grad for name, grad in zip(self.sources, grads) if grad is not None}


def _declare(name, fed, free_batch):
    shape = list(fed.array.shape)
    if free_batch:
        shape[0] = -1
    stop = fed.array.dtype.kind != "f"
    dtype, levels = fed.array.dtype.name, len(fed.lengths)
    return fluid.layers.data(f"in.{name}", shape, False, dtype, levels, stop_gradient=stop)


def _by_slot(slots, variables):
    return {
        slot: [variables[name] for name in flat({slot: value})]
        if isinstance(value, Many)
        else variables[slot]
        for slot, value in slots.items()
    }


def _call(case, inputs):
    results = case.layer(**inputs)
    results = results if isinstance(results, (list, tuple)) else [results]
    assert len(results) == len(flat(case.outputs)), "the layer gives another number of results"
    return dict(zip(flat(case.outputs), results))


def _append(case, inputs, scratch):
    block = fluid.default_main_program().global_block()
    outputs = {
        name: block.create_var(name=f"out.{name}", dtype=expected.array.dtype.name)
        for name, expected in flat(case.outputs).items()
    }
    slots = {slot: block.create_var() for slot in scratch}
    slots.update(_by_slot(case.outputs, outputs))
    block.append_op(type=case.op, inputs=inputs, outputs=slots, attrs=dict(case.attrs))
    return outputs
