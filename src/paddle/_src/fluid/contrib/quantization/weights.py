"""Quantizes only the weights of a saved model, to make its files smaller."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from paddle._src.fluid.contrib.quantization.simulation import (
    CONVOLUTIONS,
    read,
    require_among,
    write,
)
from paddle._src.fluid.execution.executor import Executor, scope_guard
from paddle._src.fluid.io.models import load_inference_model, save_inference_model
from refluid.ops.nn.quantization import max_level
from refluid.runtime import Scope
from refluid.runtime.places import CPUPlace


class WeightQuantization:
    """Takes a model as `load_inference_model` does."""

    _supported_quantizable_op_type: ClassVar = [*CONVOLUTIONS, "mul"]
    _supported_weight_quantize_type: ClassVar = ["channel_wise_abs_max", "abs_max"]

    def __init__(
        self, model_dir: str, model_filename: str | None = None, params_filename: str | None = None
    ) -> None:
        self._model_dir, self._files = model_dir, (model_filename, params_filename)

    def quantize_weight_to_int(
        self,
        save_model_dir: str,
        save_model_filename: str | None = None,
        save_params_filename: str | None = None,
        quantizable_op_type: Sequence[str] = ("conv2d", "mul"),
        weight_bits: int = 8,
        weight_quantize_type: str = "channel_wise_abs_max",
        generate_test_model: bool = False,
        threshold_rate: float = 0.0,
    ) -> None:
        """Save `quantized_model` in a folder, with integer weights that Paddle Lite reads.

        Args:
            weight_bits: 8 or 16.
            generate_test_model: Also save `test_model`, which runs, with those weights as floats.
            threshold_rate: With "abs_max", the fraction of the greatest weights to clip.
        """
        types, kinds = self._supported_quantizable_op_type, self._supported_weight_quantize_type
        require_among("a quantizable_op_type", quantizable_op_type, types, AssertionError)
        require_among("weight_bits", [weight_bits], [8, 16], AssertionError)
        require_among("weight_quantize_type", [weight_quantize_type], kinds, AssertionError)
        scope, place = Scope(), CPUPlace()
        executor = Executor(place)
        with scope_guard(scope):
            program, feeds, fetches = load_inference_model(self._model_dir, executor, *self._files)
        quantized: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for block, op in program.ir.walk():
            for name in op.input_names if op.type in quantizable_op_type else ():
                if not program.ir.find_var(name, block.idx).persistable:
                    continue
                if name not in quantized:
                    axis = None if weight_quantize_type == "abs_max" else -(op.type == "mul")
                    quantized[name] = _quantize(
                        read(scope, name), weight_bits, axis, threshold_rate
                    )
                op.attrs["quantization_type"] = f"post_weight_{weight_quantize_type}"
                op.attrs["quantize_weight_bits"] = weight_bits
                op.attrs[f"{name}_quant_scale"] = quantized[name][1].ravel().tolist()
        for folder in ["quantized_model", *["test_model"] * bool(generate_test_model)]:
            for name, (levels, steps) in quantized.items():
                values = (levels * steps).astype("float32") if folder == "test_model" else levels
                write(scope, place, name, values)
            files = save_model_filename, save_params_filename
            with scope_guard(scope):
                path = Path(save_model_dir, folder)
                save_inference_model(path, feeds, fetches, executor, program, *files)


def _quantize(
    weight: np.ndarray, bits: int, axis: int | None, clipped_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """The levels, and the step between two of them: in all, or for each slice along an axis."""
    magnitudes = np.abs(weight)
    others = tuple(
        each for each in range(weight.ndim) if axis is None or each != axis % weight.ndim
    )
    bound = magnitudes.max(others, keepdims=True)
    if axis is None and abs(clipped_share) >= 1e-10:
        counts, edges = np.histogram(magnitudes, 5000, range=(0, bound.item()))
        below = np.searchsorted(np.cumsum(counts) / weight.size, 1 - clipped_share)
        bound = np.full_like(bound, (below + 1) * (edges[1] - edges[0]))
    steps = bound / max_level(bits)
    levels = np.round(weight.clip(-bound, bound) / np.where(steps > 0, steps, 1))
    return levels.astype(f"int{bits}"), steps
