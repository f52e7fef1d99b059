"""`recurrent_group`: a recurrence whose step is a network."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.activation import Base, Linear
from paddle._src.v2.builder import NetworkBuilder
from paddle._src.v2.config_base import Bias, Fields, Layer, layers_in, named, open_steps, whole
from paddle._src.v2.data_type import DataType
from paddle._src.v2.layer.steps import (
    Memory,
    StepNetwork,
    carried,
    mapped,
    placeholder_like,
    supplied_by_loop,
)

__all__ = ["StaticInput", "SubsequenceInput", "memory", "recurrent_group"]


class StaticInput:
    """An input that every step sees whole, sequence or not. `is_seq` has no effect.

    Args:
        input: A layer made before the step, such as an encoder's states.
        size: If given, it must be that layer's size.
    """

    def __init__(self, input: Layer, is_seq: bool = False, size: int | None = None) -> None:
        (self.input,) = layers_in(input, "StaticInput")
        input.require_size(input, size or input.size)


def SubsequenceInput(input: Layer) -> Layer:
    """The input itself: a nested sequence always supplies a sub-sequence at each step."""
    return input


def memory(
    name: str | None,
    size: int,
    memory_name: str | None = None,
    is_seq: bool = False,
    boot_layer: Layer | None = None,
    boot_bias: Bias = None,
    boot_bias_active_type: Base | None = None,
    boot_with_const_id: int | None = None,
) -> Layer:
    """The last step's output of the layer called `name`, which may be made later in the step.

    At the first step it is zeros, unless one of the three `boot` values is given.

    Args:
        name: The layer to remember. With None, call `set_input(layer)` on the result.
        size: That layer's size.
        memory_name: The memory's own name, if `name` is None.
        is_seq: Has no effect: a memory is a sequence if its `boot_layer` is one.
        boot_layer: A layer from outside the step, with the first value of each sample.
        boot_bias: True or a `Param`, to learn the first value.
        boot_bias_active_type: An activation of that learned value.
        boot_with_const_id: The first value of a memory of integers.
    """
    own_name = named(memory_name, "memory")
    if not open_steps:
        raise ValueError("a memory belongs in the step function of a recurrent_group")
    layer = Memory(f"{name}+delay1" if name else own_name, "memory")
    layer.size, layer.target = whole(size, f"the size of {layer.name}"), name
    boots = [boot_layer, boot_bias or None, boot_with_const_id]
    layer.require(boots.count(None) >= 2, "it can start in only one way")
    if boot_layer:
        layer.require(boot_layer.step is not layer.step, "boot_layer must be made before the step")
        layer.require_size(boot_layer, layer.size)
        layer.boot_layer, layer.kind, layer.level = boot_layer, boot_layer.kind, boot_layer.level
    if boot_with_const_id is not None:
        layer.boot_id, layer.kind = boot_with_const_id, DataType.Index
    layer.boot_bias = layer.bias_weight(boot_bias, [1, layer.size], [layer.size])
    layer.activation = boot_bias_active_type or Linear()
    return layer.define(supplied_by_loop)


def recurrent_group(
    step: Callable[..., Any],
    input: Any,
    reverse: bool = False,
    name: str | None = None,
    targetInlink: Layer | None = None,
) -> Any:
    """Run the network that `step` builds at each step of the inputs, and join its outputs.

    `step` is called once, with a row of each sequence, a sub-sequence of each nested one, and any
    other input as it is. `targetInlink` has no effect, since outputs keep their own lengths.

    Args:
        step: A function from those layers to a layer, or to a list of them. See `memory` for state.
        input: Sequences of equal lengths and `StaticInput`s, one or a list.
        reverse: Go from the last step to the first. Outputs stay in the order of the inputs.

    Returns:
        A sequence for each layer that `step` returns.

    >>> def running_sum(row):
    ...     return layer.addto([row, layer.memory("total", 1)], name="total")
    >>> numbers = layer.data("numbers", data_type.dense_vector_sequence(1))
    >>> sums = layer.recurrent_group(running_sum, numbers)
    >>> paddle.infer(sums, paddle.parameters.create(sums), [([[1], [2], [3]],)]).ravel()
    array([1., 3., 6.], dtype=float32)
    """
    body = StepNetwork(named(name, "recurrent_group"))

    def argument(given: Any) -> Any:
        if isinstance(given, Layer):
            given.require(given.level, "it is no sequence: pass it as a StaticInput")
            return body.step_of(given)
        return given.input if isinstance(given, StaticInput) else given

    with body.building():
        arguments = [argument(given) for given in as_list(input)]
        if not body.inputs:
            raise ValueError(f"{body.name} needs a sequence among its inputs")
        body.close(step(*arguments))

    judges = [each for x in body.graph for each in x.evaluators if {*each.needs} <= {*body.graph}]
    exported = list(dict.fromkeys([*body.outputs, *(x for each in judges for x in each.inputs)]))
    group = body.loop_layer("recurrent_group")
    group.define(lambda at: _loop(at, body, exported, bool(reverse)))
    outside = {x: _joined(group, index, x, x in body.outputs) for index, x in enumerate(exported)}
    group.evaluators = [
        replace(each, inputs=[outside[x] for x in each.inputs], needs=[group]) for each in judges
    ]
    outputs = [outside[x] for x in body.outputs]
    return outputs[0] if len(outputs) == 1 else outputs


def _joined(group: Layer, index: int, inner: Layer, is_output: bool) -> Layer:
    """The outputs of an inner layer at all steps."""
    group.require(inner.level < 2, f"{inner.name!r} is nested, so its steps cannot be joined")
    layer = placeholder_like(inner, "group_output", [group], inner.level + 1)
    layer.coeff, prefix = inner.coeff, f"{index}."

    def lower(at: NetworkBuilder) -> Fields:
        fields = at.fields[group].items()
        return {key.removeprefix(prefix): x for key, x in fields if key.startswith(prefix)}

    layer.lower = lower
    return layer.define(lower) if is_output else layer


def _loop(at: NetworkBuilder, body: StepNetwork, exported: list[Layer], reverse: bool) -> Fields:
    """The group's fields are those of each exported layer, after its number and a dot."""

    def in_step_order(x: Variable) -> Variable:
        if not reverse:
            return x
        return emit("v2_reverse_steps", X=x) if x.lod_level > 1 else layers.sequence_reverse(x)

    sequences = {x: mapped(in_step_order, carried(at, whole)) for x, whole in body.inputs.items()}
    statics = {x: carried(at, x) for x in body.statics}
    batch = at.any(next(iter(body.inputs.values())))
    firsts = {each: each.first(at, batch) for each in body.memories}
    loop = layers.DynamicRNN()
    with loop.block():
        known = {x: mapped(loop.step_input, fields) for x, fields in sequences.items()}
        known |= {x: mapped(loop.static_input, fields) for x, fields in statics.items()}
        for each, fields in firsts.items():
            known[each] = mapped(lambda x: loop.memory(x, need_reorder=True), fields)
        inner = at.inside(known)
        inner.add(body.graph)
        for each, target in body.memories.items():
            for key, new in inner.like(known[each], target).items():
                loop.update_memory(known[each][key], new)
        results = {
            f"{index}.{key}": x
            for index, layer in enumerate(exported)
            for key, x in carried(inner, layer).items()
        }
        loop.output(*results.values())
    return dict(zip(results, map(in_step_order, loop.outputs)))
