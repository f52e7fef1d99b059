"""Exports an inference model to ONNX, and checks the result."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx

from refluid import __version__
from refluid.compiler import CPU
from refluid.compiler.codegen.errors import refuse_unset_reads
from refluid.compiler.graph import Graph
from refluid.compiler.lowering.operators import lower
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.core.primitive import Tag
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, FeedError, Unsupported, require
from refluid.export.onnx.converters import CONVERTERS
from refluid.export.onnx.examples import Example, as_feeds, generated_examples
from refluid.export.onnx.tracing import Tracer
from refluid.export.onnx.translation import BUILT_IN, Translation
from refluid.export.onnx.verification import verify_outputs
from refluid.ir import VarType
from refluid.ir.pruning import prune
from refluid.ops import REGISTRY
from refluid.runtime.feeds import fed_value
from refluid.runtime.inference_model import InferenceModel
from refluid.runtime.predictor import Predictor

OPSET = 18
_IR_VERSION = 8
# Protobuf's limit, less room for the nodes.
_MAX_WEIGHT_BYTES = 2**31 - 2**25

Run = tuple[Example, list[Ragged]]


@dataclass(frozen=True)
class Exported:
    data: bytes
    inputs: list[str]
    outputs: list[str]
    # How many batches ONNX Runtime agreed on, and how closely.
    batches: int
    difference: float


def to_onnx(model: InferenceModel, examples: Sequence[Example] = ()) -> Exported:
    """The model as ONNX, checked on the examples, or on generated inputs if there are none."""
    require(model.fetches, "the program names no outputs: save it with save_inference_model")
    for name in (*model.feeds, *model.fetches):
        is_array = model.program.blocks[0].vars[name].spec.kind is VarType.LOD_TENSOR_ARRAY
        require(not is_array, f"{name!r} is a tensor array, which cannot be an input or an output")
    program = prune(model.program, model.fetches, model.feeds)
    for name in model.feeds:
        program.blocks[0].vars.setdefault(name, model.program.blocks[0].vars[name])
    model = InferenceModel(program, model.feeds, model.fetches, model.tensors)
    if sum(array.nbytes for array, _ in model.tensors.values()) > _MAX_WEIGHT_BYTES:
        raise Unsupported("the weights exceed the 2 GB that one ONNX file holds")
    _refuse_missing_operators(model, examples)
    translation, runs = _translate(model, examples)
    _refuse(translation.refused)
    graph = translation.finished()
    data = onnx.helper.make_model(
        graph,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="refluid",
        producer_version=__version__,
    ).SerializeToString()
    inputs, outputs = ([port.name for port in ports] for ports in (graph.input, graph.output))
    expected = [(example, _arrays(results, translation.output_levels)) for example, results in runs]
    difference = verify_outputs(data, outputs, expected)
    return Exported(data, inputs, outputs, len(runs), difference)


def _refuse_missing_operators(model: InferenceModel, examples: Sequence[Example]) -> None:
    known = {*CONVERTERS, *BUILT_IN}
    missing = [op.type for _, op in model.program.walk() if op.type not in known]
    # A run shows the refused cases of other operators too. But nothing should be printed or called
    # for generated inputs, and in a loop one missing operator drags others along.
    has_effects = any(kind not in REGISTRY or Tag.EFFECT in REGISTRY[kind].tags for kind in missing)
    if missing and len(model.program.blocks) == 1 and not has_effects:
        with suppress(EnforceNotMet):
            refused = _translate(model, examples)[0].refused
            missing += (case for case in refused if case.partition(" ")[0] in known)
    _refuse(missing)


def _refuse(cases: list[str]) -> None:
    if cases:
        counted = sorted(Counter(cases).items())
        listed = ", ".join(f"{case} ({n} times)" if n > 1 else case for case, n in counted)
        raise Unsupported(f"these operators cannot be exported to ONNX: {listed}")


def _translate(model: InferenceModel, examples: Sequence[Example]) -> tuple[Translation, list[Run]]:
    graph = _inference_graph(model)
    predictor = Predictor(model)
    tracer = Tracer(graph, [predictor.scope.variable(name).value for name in graph.state])
    declared = model.program.blocks[0].vars
    runs, errors = [], []
    # A model may turn some generated batches down. It may need larger images, for one.
    for example in examples or generated_examples(graph):
        feeds = as_feeds(example, model.feeds)
        try:
            tracer.run([fed_value(declared[n], x, CPU) for n, x in zip(model.feeds, feeds)])
            runs.append((example, predictor(feeds)))
        except EnforceNotMet as error:
            errors.append(str(error).partition("\n")[0])
    if errors and examples:
        raise FeedError(f"the model does not run on the example: {errors[0]}")
    if not runs:
        raise FeedError(f"the model takes no generated input ({errors[0]}): give it an --example")
    tracer.infer_untaken_copies(graph.nodes)
    weights = {name: array for name, (array, _) in model.tensors.items()}
    return Translation(graph, weights, tracer, _output_names(model)), runs


def _output_names(model: InferenceModel) -> list[str]:
    """The names of the targets, which `save_inference_model` hides behind a scale by 1 each."""
    scales = (op for op in model.program.blocks[0].ops if op.type == "scale")
    targets = {name: op.inputs["X"][0] for op in scales for name in op.output_names}
    names: list[str] = []
    for fetch in model.fetches:
        name = fetch
        while name.startswith("save_infer_model/scale_") and name in targets:
            name = targets.pop(name)
        names.append(fetch if name in (*names, *model.feeds) else name)
    return names


def _inference_graph(model: InferenceModel) -> Graph:
    """The program's own operators. No rewrite runs, so none brings in a fused one."""
    graph = lower(model.program, model.feeds, model.fetches)
    graph.writes = {name: value for name, value in graph.writes.items() if name in graph.state}
    remove_dead_code(graph)
    refuse_unset_reads(graph, model.program)
    return graph


def _arrays(results: Sequence[Ragged], levels: Sequence[tuple[int, int]]) -> list[np.ndarray]:
    """refluid's results as the ONNX model's outputs."""
    lengths = (results[position][1][-1 - depth].lengths for position, depth in levels)
    return [*(value.numpy() for value, _ in results), *lengths]
