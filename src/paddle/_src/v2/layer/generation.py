"""`beam_search`: a recurrence that feeds on its own best words."""

from collections.abc import Callable
from functools import partial
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.attr import Param
from paddle._src.v2.builder import NetworkBuilder
from paddle._src.v2.config_base import Fields, Layer, named, whole
from paddle._src.v2.data_type import DataType
from paddle._src.v2.layer.basic import embedding
from paddle._src.v2.layer.groups import StaticInput
from paddle._src.v2.layer.steps import StepNetwork, carried, mapped, supplied_by_loop
from refluid.errors import Unsupported

__all__ = ["GeneratedInput", "beam_search"]


class GeneratedInput:
    """The previous word, out of `size`, as its row of the parameter `embedding_name`.

    That table is [size, `embedding_size`]. Name the one that the decoder was trained with.
    """

    def __init__(self, size: int, embedding_name: str, embedding_size: int) -> None:
        self.size = size
        self.embedding_name = embedding_name
        self.embedding_size = embedding_size


def beam_search(
    step: Callable[..., Any],
    input: Any,
    bos_id: int,
    eos_id: int,
    beam_size: int,
    max_length: int = 500,
    name: str | None = None,
    num_results_per_sample: int | None = None,
) -> Layer:
    """The likeliest sequences of words, when `step` gives the probabilities of the next one.

    The field 'id' has each result's length, its words and -1, and 'prob' a row of log
    probabilities for each sample. With one result a sample, there is only 'id', with the words.

    Args:
        step: A function from the layers of `input`, in order, to probabilities over the words. It
            keeps state with `memory`, as in `recurrent_group`.
        input: One `GeneratedInput`, and any number of `StaticInput`s.
        bos_id, eos_id: The word that the first step is given, and the word that ends a result.
        beam_size: How many paths each sample keeps after each step.
        max_length: The most words in a result.
        num_results_per_sample: By default `beam_size`.
    """
    body, inputs = StepNetwork(named(name, "beam_search")), as_list(input)
    generated = [each for each in inputs if isinstance(each, GeneratedInput)]
    if len(generated) != 1 or any(isinstance(each, Layer) for each in inputs):
        raise ValueError(f"{body.name} takes one GeneratedInput, and other layers as StaticInput")
    (source,) = generated
    with body.building():
        word = Layer("__beam_search_predict__", "generated_word", size=source.size)
        word.kind = DataType.Index
        attr = Param(name=source.embedding_name)
        row = embedding(word.define(supplied_by_loop), source.embedding_size, param_attr=attr)
        given = [each.input if isinstance(each, StaticInput) else each for each in inputs]
        body.close(step(*(row if each is source else each for each in given)))
    if len(body.outputs) > 1:
        raise Unsupported(f"{body.name}: the step may return only the next word's probabilities")

    layer = body.loop_layer("beam_search")
    layer.parents += [each.input for each in inputs if isinstance(each, StaticInput)]
    layer.size, layer.kind, layer.level = source.size, DataType.Index, 1
    layer.require_size(body.outputs[0], source.size)
    count = whole(num_results_per_sample or beam_size, "num_results_per_sample")
    limits = {
        "beam_size": whole(beam_size, "beam_size"),
        "max_length": max_length,
        "eos_id": eos_id,
    }

    def lower(at: NetworkBuilder) -> Fields:
        batch = at.any(layer.parents[0]) if layer.parents else None
        state = emit("v2_beam_start", X=batch, bos_id=bos_id)
        _search(at, body, word, state, limits)
        ids, scores = emit("v2_beam_results", Paths=state[0], Floors=state[1], count=count)
        return {"id": ids, "prob": scores} if count > 1 else {"id": ids}

    return layer.define(lower)


def _picked(index: Variable, x: Variable) -> Variable:
    return emit("v2_pick", X=x, Index=index)


def _search(
    at: NetworkBuilder,
    body: StepNetwork,
    word: Layer,
    state: tuple[Variable, ...],
    limits: dict[str, int],
) -> None:
    """The loop, which overwrites `state` and copies of the memories."""
    paths, floors, words, samples = state
    statics = {x: carried(at, x) for x in body.statics}
    memories = {each: mapped(layers.assign, each.first(at, samples)) for each in body.memories}
    running = layers.fill_constant([1], "bool", True)
    with layers.While(running).block():
        known = {x: mapped(partial(_picked, samples), fields) for x, fields in statics.items()}
        inner = at.inside(dict([*known.items(), *memories.items(), (word, {"id": words})]))
        inner.add(body.graph)
        probs = inner.rows(body.outputs[0])
        *new_state, parents, still_running = emit(
            "v2_beam_step", Probs=probs, Paths=paths, Floors=floors, **limits
        )
        updates = [*zip(new_state, state), (still_running, running)]
        for each, target in body.memories.items():
            for key, new in inner.like(memories[each], target).items():
                updates.append((_picked(parents, new), memories[each][key]))
        for new, old in updates:
            layers.assign(new, old)
