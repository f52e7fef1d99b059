"""Evaluators that print or write what each batch gave, and report no metric."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable, as_list, default_main_program
from paddle._src.v2.builder import NetworkBuilder
from paddle._src.v2.config_base import Layer, layers_in
from paddle._src.v2.evaluator.base import add_evaluator, array
from paddle._src.v2.evaluator.rows import row_errors, scores_and_labels
from refluid.core.values import Ragged

__all__ = [
    "classification_error_printer",
    "gradient_printer",
    "maxframe_printer",
    "maxid_printer",
    "seqtext_printer",
    "value_printer",
]


def _no_metrics(tallies: Sequence[Any]) -> dict[str, Any]:
    return {}


def _matrix(rows: np.ndarray) -> str:
    return "\n".join(" ".join(f"{value:g}" for value in row.ravel()) for row in rows)


def _largest(values: np.ndarray, count: int | None) -> str:
    best = np.argsort(-values, kind="stable")[: count or 1]
    return "".join(f"{index} : {values[index]:g}, " for index in best)


def _starts(x: Ragged) -> Sequence[int]:
    """The offsets of the outermost sequences in the rows. Without any, each row is one."""
    offsets = np.arange(len(x.lod[0].offsets) if x.lod else len(x.rows) + 1)
    for level in x.lod:
        offsets = level.offsets[offsets]
    return offsets.tolist()


def _add_printer(
    kind: str, name: str | None, input: Any, title: str, text: Callable[[Ragged], str]
) -> None:
    inputs = layers_in(input, kind)

    def read(at: NetworkBuilder, *inputs: Layer) -> list[Variable]:
        return [at.ids(x) if "id" in at.fields[x] else at.numbers(x) for x in inputs]

    def tally(*fetched: Ragged) -> None:
        for layer, values in zip(inputs, fetched):
            print(f"layer={layer.name} {title}:\n{text(values)}")

    add_evaluator(kind, name, inputs, read, tally, _no_metrics)


def value_printer(input: Any, name: str | None = None) -> None:
    """Print the rows of one layer, or of several."""
    _add_printer("value_printer", name, input, "value", lambda x: _matrix(array(x)))


def maxid_printer(input: Any, num_results: int | None = None, name: str | None = None) -> None:
    """Print the `num_results` largest values of each row, by default one, with their columns."""

    def text(x: Ragged) -> str:
        return "\n".join(_largest(row, num_results) for row in array(x))

    _add_printer("maxid_printer", name, input, "row max id vector", text)


def maxframe_printer(input: Any, num_results: int | None = None, name: str | None = None) -> None:
    """Print the `num_results` largest numbers of each sequence, or the one, with their steps."""
    for layer in layers_in(input, "maxframe_printer"):
        layer.require_sequence(layer)
        layer.require_size(layer, 1)

    def text(x: Ragged) -> str:
        frames = np.split(array(x).ravel(), _starts(x)[1:-1])
        return "\n".join(
            f"{_largest(each, num_results)}total {len(each)} frames" for each in frames
        )

    _add_printer("maxframe_printer", name, input, "sequence max frames", text)


def gradient_printer(input: Any, name: str | None = None) -> None:
    """Print, in training, the gradient of each layer that gets one, before its activation."""
    inputs, found = layers_in(input, "gradient_printer"), list[Layer]()

    def gradient(at: NetworkBuilder, layer: Layer) -> Variable | None:
        fields, block = at.fields[layer], default_main_program().global_block()
        x = fields.get(f"before_{layer.activation!r}") or fields.get("value")
        return block.var(f"{x.name}@GRAD") if x and block.has_var(f"{x.name}@GRAD") else None

    def read(at: NetworkBuilder, *inputs: Layer) -> list[Variable]:
        gradients = {x: grad for x in inputs if (grad := gradient(at, x))}
        if at.training:
            found[:] = gradients
        return list(gradients.values())

    def tally(*gradients: Ragged) -> None:
        for layer, values in zip(found, gradients):
            print(f"layer={layer.name} grad matrix:\n{_matrix(array(values))}")

    add_evaluator("gradient_printer", name, inputs, read, tally, _no_metrics, reads_gradients=True)


def classification_error_printer(
    input: Layer, label: Layer, threshold: float = 0.5, name: str | None = None
) -> None:
    """Print each row's `classification_error`, and where the sequences start.

    `threshold` is as there.
    """

    def tally(scores: Ragged, labels: Ragged) -> None:
        errors = row_errors(label, scores, labels, 1, threshold)
        print(f"Printer=Classification Error:\n{_matrix(errors.astype(float))}")
        if input.level:
            print("Printer=sequence pos vector:\n" + " ".join(map(str, _starts(scores))))

    kind = "classification_error_printer"
    add_evaluator(kind, name, [input, label], scores_and_labels, tally, _no_metrics)


def seqtext_printer(
    input: Layer,
    result_file: str,
    id_input: Layer | None = None,
    dict_file: str | None = None,
    delimited: bool | None = None,
    name: str | None = None,
) -> None:
    """Write each sequence of integers to a file, which the first batch empties.

    A line starts with the sample's `id_input`, or its place in the batch. Integers become the
    lines of `dict_file`, if there is one, each after a space unless `delimited` is False. A
    sub-sequence has a line of its own, as has a beam search's result, after its rank and score.

    Args:
        result_file: The path of that file.
    """
    words = Path(dict_file).read_text("utf-8").splitlines() if dict_file else None
    space, mode = " " if delimited is None or delimited else "", "w"

    def read(at: NetworkBuilder, *_: Layer) -> list[Variable]:
        scores = at.fields[input].get("prob") if input.layer_type == "beam_search" else None
        return [at.ids(id_input or input), at.ids(input), *as_list(scores)]

    def spelled(ids: np.ndarray) -> str:
        if words and (wrong := ids[(ids < 0) | (ids >= len(words))]).size:
            raise ValueError(f"{dict_file} has {len(words)} words, and none for {wrong[0]}")
        return "\t" + "".join(space + (words[id] if words else str(id)) for id in ids)

    def results(ids: np.ndarray, scores: np.ndarray) -> Iterator[str]:
        for rank, score in enumerate(scores):
            if len(ids):
                yield f"{rank}\t{score:g}{spelled(ids[1 : ids[0] + 1])}\n"
                ids = ids[ids[0] + 2 :]

    def tally(samples: Ragged, x: Ragged, scores: Ragged | None = None) -> None:
        nonlocal mode
        ids = array(x).ravel()
        with open(result_file, mode, encoding="utf-8") as file:
            mode = "a"
            for index, (start, end) in enumerate(pairwise(_starts(x))):
                if scores is not None:
                    text = "\n" + "".join(results(ids[start:end], array(scores)[index]))
                elif len(x.lod) > 1:
                    first, last = x.lod[0].offsets[index : index + 2]
                    parts = pairwise(x.lod[1].offsets[first : last + 1])
                    text = "".join(f"{spelled(ids[a:b])}\n" for a, b in parts)
                else:
                    text = spelled(ids[start:end])
                file.write(f"{array(samples)[index, 0] if id_input else index}{text}\n")

    add_evaluator("seqtext_printer", name, [input, id_input], read, tally, _no_metrics)
