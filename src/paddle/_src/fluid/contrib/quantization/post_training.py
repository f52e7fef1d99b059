"""Quantizes a saved model by what it computes on sample data."""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddle._src.fluid.contrib.quantization.passes import (
    AddQuantDequantPass,
    QuantizationFreezePass,
    QuantizationTransformPass,
)
from paddle._src.fluid.contrib.quantization.simulation import (
    CONVOLUTIONS,
    OUT_SCALE_TYPES,
    data_inputs,
    read,
    require_among,
    result_of,
    write,
)
from paddle._src.fluid.execution.executor import global_scope, scope_guard
from paddle._src.fluid.framework import Program
from paddle._src.fluid.framework.graph import Graph
from paddle._src.fluid.framework.ir_graph import IrGraph
from paddle._src.fluid.io.models import load_inference_model, save_inference_model
from paddle._src.fluid.reader.loader import DataLoader
from refluid.ir import OpDesc
from refluid.runtime import Scope

_WEIGHTED = QuantizationTransformPass._supported_quantizable_op_type
_WEIGHTLESS = AddQuantDequantPass._supported_quantizable_op_type
_BINS, _LEVELS = 2048, 255


class PostTrainingQuantization:
    """Finds each activation's scale from sample data, and freezes the model with those.

    Args:
        sample_generator, batch_generator: One of them gives the data, as to a `DataLoader`.
        batch_nums: How many batches to use. By default, all.
        algo: "abs_max" takes the greatest magnitude, and "KL" the threshold that loses the least
            information. "min_max" leaves the model in floats, and notes each range on its operator.
        is_full_quantize: Take every type that it can, in the place of `quantizable_op_type`.
        is_use_cache_file: Keep the activations that "KL" needs in `cache_dir`, and not in memory.
    """

    def __init__(
        self,
        executor: Any = None,
        scope: Scope | None = None,
        model_dir: str | None = None,
        model_filename: str | None = None,
        params_filename: str | None = None,
        batch_generator: Callable[[], Any] | None = None,
        sample_generator: Callable[[], Any] | None = None,
        batch_size: int = 10,
        batch_nums: int | None = None,
        algo: str = "KL",
        quantizable_op_type: Sequence[str] = (*CONVOLUTIONS, "mul"),
        is_full_quantize: bool = False,
        activation_bits: int = 8,
        weight_bits: int = 8,
        activation_quantize_type: str = "range_abs_max",
        weight_quantize_type: str = "channel_wise_abs_max",
        is_use_cache_file: bool = False,
        cache_dir: str = "./temp_post_training",
    ) -> None:
        if executor is None or model_dir is None or not (batch_generator or sample_generator):
            raise AssertionError("an executor, a model_dir and one of the generators are needed")
        if batch_size <= 0:
            raise AssertionError(f"batch_size must be positive, not {batch_size}")
        supported = list(dict.fromkeys(_WEIGHTED + _WEIGHTLESS))
        self._types = supported if is_full_quantize else list(quantizable_op_type)
        kinds = ["abs_max", "range_abs_max", "moving_average_abs_max"]
        for what, values, allowed in [
            ("algo", [algo], ["KL", "abs_max", "min_max"]),
            ("activation_quantize_type", [activation_quantize_type], kinds),
            ("weight_quantize_type", [weight_quantize_type], ["abs_max", "channel_wise_abs_max"]),
            ("a quantizable_op_type", self._types, supported),
        ]:
            require_among(what, values, allowed, AssertionError)
        self._executor, self._scope, self._algo = executor, scope or global_scope(), algo
        self._model = model_dir, executor, model_filename, params_filename
        self._batch_generator, self._sample_generator = batch_generator, sample_generator
        self._batch_size, self._batch_nums = batch_size, batch_nums
        self._activation_quantize_type = activation_quantize_type
        self._options: dict[str, Any] = {
            "scope": self._scope,
            "place": executor.place,
            "weight_bits": weight_bits,
            "activation_bits": activation_bits,
            "weight_quantize_type": weight_quantize_type,
        }
        self._cache_dir = cache_dir if is_use_cache_file else None
        self._program: Any = None

    def quantize(self) -> Program:
        """Load the model, run it on the data, and return the quantized program."""
        with scope_guard(self._scope):
            self._program, self._feed_list, self._fetch_list = load_inference_model(*self._model)
        variables = self._program.ir.blocks[0].vars
        watched = {
            name: variables[name]
            for op in self._measured_ops()
            for name in [*(data_inputs(op) if op.type in self._types else ()), result_of(op)]
        }
        activations = [name for name, var in watched.items() if not var.persistable]
        if self._algo == "min_max":
            self._note_ranges(self._ranges(activations))
            return self._program
        if self._algo == "KL":
            thresholds = self._kl_thresholds(activations)
        else:
            thresholds = {name: max(-a, b) for name, (a, b) in self._ranges(activations).items()}
        self._freeze(thresholds)
        for op in self._measured_ops():
            if result_of(op) in thresholds:
                op.attrs["out_threshold"] = thresholds[result_of(op)]
            if op.type in self._types:
                op.attrs["quantization_type"] = f"post_{self._algo.lower()}"
        return self._program

    def save_quantized_model(
        self,
        save_model_path: str,
        model_filename: str | None = None,
        params_filename: str | None = None,
    ) -> None:
        """Save the result of `quantize`, as `save_inference_model` does."""
        if self._program is None:
            raise AssertionError("call quantize before save_quantized_model")
        model = self._feed_list, self._fetch_list, self._executor, self._program
        with scope_guard(self._scope):
            save_inference_model(save_model_path, *model, model_filename, params_filename)

    def _measured_ops(self) -> list[OpDesc]:
        return [
            op for op in self._program.ir.blocks[0].ops if op.type in self._types + OUT_SCALE_TYPES
        ]

    def _samples(self, names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Each variable's value on each batch."""
        feeds = [self._program.global_block().var(name) for name in self._feed_list]
        loader = DataLoader.from_generator(feeds, capacity=2, iterable=True)
        place = self._executor.place
        if self._sample_generator:
            loader.set_sample_generator(self._sample_generator, self._batch_size, True, place)
        elif self._batch_generator:
            loader.set_batch_generator(self._batch_generator, place)
        feed = None
        for feed in itertools.islice(loader(), self._batch_nums or None):
            values = self._executor.run(
                self._program,
                feed,
                [*self._fetch_list, *names],
                scope=self._scope,
                return_numpy=False,
            )
            yield from zip(names, map(np.array, values[len(self._fetch_list) :]))
        if feed is None:
            raise ValueError("the generator gave no whole batch")

    def _ranges(self, names: list[str]) -> dict[str, tuple[float, float]]:
        ranges = dict.fromkeys(names, (np.inf, -np.inf))
        for name, values in self._samples(names):
            low, high = ranges[name]
            ranges[name] = min(low, float(values.min())), max(high, float(values.max()))
        return ranges

    def _kl_thresholds(self, names: list[str]) -> dict[str, float]:
        if self._cache_dir is None:
            batches = defaultdict(list)
            for name, values in self._samples(names):
                batches[name].append(values.ravel())
            return {name: kl_threshold(np.concatenate(batches.pop(name))) for name in names}
        Path(self._cache_dir).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._cache_dir) as folder:
            paths = {name: Path(folder, str(index)) for index, name in enumerate(names)}
            for name, values in self._samples(names):
                with paths[name].open("ab") as file:
                    values.astype("float32").tofile(file)
            return {name: kl_threshold(np.fromfile(paths[name], "float32")) for name in names}

    def _freeze(self, thresholds: dict[str, float]) -> None:
        graph = IrGraph(Graph(self._program.desc), for_test=True)
        scope, place = self._scope, self._executor.place
        QuantizationTransformPass(
            activation_quantize_type=self._activation_quantize_type,
            quantizable_op_type=[each for each in self._types if each in _WEIGHTED],
            **self._options,
        ).apply(graph)
        weightless = [each for each in self._types if each in _WEIGHTLESS]
        AddQuantDequantPass(scope, place, quantizable_op_type=weightless).apply(graph)
        for node in graph.all_op_nodes():
            for scale in node.input("InScale"):
                value = thresholds[node.input("X")[0]]
                write(scope, place, scale, np.full_like(read(scope, scale), value))
        self._program = QuantizationFreezePass(**self._options).apply(graph).to_program()

    def _note_ranges(self, ranges: dict[str, Any]) -> None:
        for op in self._measured_ops():
            if result_of(op) in ranges:
                op.attrs["out_min"], op.attrs["out_max"] = ranges[result_of(op)]
            if op.type not in self._types:
                continue
            op.attrs["quantization_type"] = "post_min_max"
            for name in data_inputs(op):
                if name not in ranges:
                    weight = read(self._scope, name)
                    rows = weight.reshape(len(weight), -1)
                    ranges[name] = rows.min(1).tolist(), rows.max(1).tolist()
                op.attrs[f"{name}.min"], op.attrs[f"{name}.max"] = ranges[name]


def kl_threshold(values: np.ndarray) -> float:
    """The magnitude to clip at so that rounding changes the values' histogram the least.

    Only the top 30% of the range is searched.
    """
    counts, edges = np.histogram(np.abs(values.astype("float32")), _BINS)
    first = int((_BINS - 1) * 0.7)

    def divergence(end: int) -> float:
        clipped = np.append(counts[: end - 1], counts[end - 1 :].sum())
        filled = np.flatnonzero(clipped)
        levels = np.minimum(filled // (end // _LEVELS), _LEVELS - 1)
        rounded = np.bincount(levels, counts[filled])[levels] / np.bincount(levels)[levels]
        p, q = clipped[filled] / values.size, rounded / rounded.sum()
        return float(np.sum(p * np.log(p / q)))

    ends = [end for end in range(first, _BINS) if counts[end - 1]]
    best = min(ends, key=divergence) if ends else np.flatnonzero(counts[: first + 1]).max(initial=0)
    return float(best + 0.5) * float(edges[1] - edges[0])
