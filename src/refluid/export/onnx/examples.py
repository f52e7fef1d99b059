"""Inputs to trace and check an export with: generated ones, or a user's own."""

import zipfile
from collections.abc import Iterator, Mapping
from itertools import count, takewhile

import numpy as np

from refluid.compiler.graph import Graph, Node, Value
from refluid.errors import FeedError, FormatError
from refluid.formats.paths import StrPath
from refluid.ir import VarSpec
from refluid.runtime import LoDTensor

# Arrays under the names of the ONNX model's inputs.
Example = Mapping[str, np.ndarray]

# The lengths of a batch's sequences, and the size of each free axis after the first.
_BATCHES = [([3, 1, 6], 7), ([5], 64), ([2, 0, 9, 4, 0], 32), ([23, 12], 12), ([0, 0], 5)]


def lengths_name(feed: str, depth: int) -> str:
    """The input for a feed's LoD level, counting outwards from the innermost, which is 0."""
    return f"{feed}_{'outer_' * depth}lengths"


def as_feeds(example: Example, feeds: list[str]) -> list[LoDTensor]:
    """An example as refluid takes it."""
    tensors, unused = [], set(example)
    for feed in feeds:
        if feed not in example:
            raise FeedError(f"the example has no array {feed!r}")
        names = (lengths_name(feed, depth) for depth in count())
        levels = list(takewhile(lambda name: name in example and name not in feeds, names))
        try:
            tensor = LoDTensor(example[name] for name in levels[::-1])
            tensor.set(example[feed])
        except ValueError as error:
            raise FeedError(f"the feed {feed!r} is wrong: {error}") from None
        tensors.append(tensor)
        unused -= {feed, *levels}
    if unused:
        raise FeedError(f"the example has {min(unused)!r}, but the model's inputs are {feeds}")
    return tensors


def read_example(path: StrPath) -> Example:
    """The arrays in a file that `numpy.savez` wrote."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return {name: np.asarray(arrays[name]) for name in arrays}
    except (ValueError, zipfile.BadZipFile) as error:
        raise FormatError(f"{path} is not a file of arrays from numpy.savez: {error}") from None


def generated_examples(graph: Graph) -> Iterator[Example]:
    """Seeded batches of several sizes. Every sequence input has the same lengths."""
    random = np.random.default_rng(0)
    for lengths, dynamic_size in _BATCHES:
        example = {}
        for name, value in graph.feeds.items():
            rows = len(lengths)
            for depth in reversed(range(value.spec.lod_level)):
                level = np.resize(np.array(lengths, np.int64), rows)
                example[lengths_name(name, depth)], rows = level, int(level.sum())
            shape = _shape(value.spec, rows, dynamic_size)
            values: np.ndarray
            if shape[1:] == [3] and "ImInfo" in _slots(graph, value):
                values = np.tile([_image_side(graph, dynamic_size)] * 2 + [1], (shape[0], 1))
            elif value.spec.dtype.is_floating:
                values = random.random(shape)
            elif "ImgSize" in _slots(graph, value):
                values = random.integers(200, 600, shape)
            else:
                limit = min(_limits(graph, value, dynamic_size), default=2)
                values = random.integers(limit, size=shape)
                # Some models take their number of steps from the greatest length.
                values.flat[:1] = limit - 1
            example[name] = values.astype(value.spec.dtype.numpy)
        yield example


def _shape(spec: VarSpec, rows: int, dynamic_size: int) -> list[int]:
    first, *rest = spec.shape or (-1,)
    sizes = [dynamic_size if size < 0 else size for size in rest]
    return [rows if first < 0 or spec.lod_level else first, *sizes]


def _slots(graph: Graph, feed: Value) -> set[str]:
    """The slots that an input fills. Those of a detector need the size of an image."""
    inputs = (pair for node in graph.walk() for pair in node.slot_inputs())
    return {slot.name for slot, value in inputs if value is feed}


def _image_side(graph: Graph, dynamic_size: int) -> int:
    shapes = (_shape(feed.spec, 1, dynamic_size) for feed in graph.feeds.values())
    return next((shape[-1] for shape in shapes if len(shape) == 4), dynamic_size)


def _limits(graph: Graph, feed: Value, dynamic_size: int) -> Iterator[int]:
    """The bounds that operators put on an integer input, or on integers made from it."""
    derived = {feed}
    for node in graph.walk():
        for slot, value in node.slot_inputs():
            if value not in derived:
                continue
            if (limit := _limit(node, slot.name, dynamic_size)) > 0:
                yield limit
            elif node.type != "shape":
                derived.update(out for out in node.results() if not out.spec.dtype.is_floating)


def _limit(node: Node, slot: str, dynamic_size: int) -> int:
    def steps(declared: int) -> int:
        return (declared if declared > 0 else dynamic_size) + 1

    if node.type.startswith("lookup_table") or (node.type, slot) == ("gather", "Index"):
        return next(iter(node.inputs[0].spec.shape), 0)
    if node.type.startswith("one_hot"):
        return node.attrs["depth"]
    if node.type == "v2_densify":
        return node.attrs["width"]
    if node.type == "sequence_mask":
        return steps(node.attrs["maxlen"])
    if node.type in ("crf_decoding", "sequence_unpad") and slot == "Length":
        return steps(node.inputs[0].spec.shape[1])
    return 0
